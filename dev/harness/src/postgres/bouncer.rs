//! PgBouncer in front of a server on this machine.

use std::process::Command;

use super::server::psql;
use crate::daemon::{Daemon, Recipe};
use crate::programs;
use crate::scratch::Scratch;

/// How long a client of [`PgBouncer`] keeps a server connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PoolMode {
    /// Until it disconnects.
    Session,
    /// For one transaction, so that `LISTEN` and session settings don't work.
    Transaction,
}

/// A private PgBouncer, which lets in the user `postgres` with no password.
#[derive(Debug)]
pub struct PgBouncer(Daemon<Bouncer>);

#[derive(Debug)]
struct Bouncer {
    server_port: u16,
    settings: String,
}

impl Recipe for Bouncer {
    fn command(&self, scratch: &Scratch, port: u16) -> Command {
        let Self { server_port, settings } = self;
        let config = format!(
            "[databases]\n\
             * = host=127.0.0.1 port={server_port}\n\
             [pgbouncer]\n\
             listen_addr = 127.0.0.1\n\
             listen_port = {port}\n\
             unix_socket_dir =\n\
             auth_type = trust\n\
             auth_file = users\n\
             max_client_conn = 400\n\
             ignore_startup_parameters = extra_float_digits\n\
             {settings}\n"
        );
        scratch.write("users", "\"postgres\" \"\"\n");
        scratch.write("pgbouncer.ini", &config);
        let mut command = scratch.command(programs::pgbouncer());
        command.arg("pgbouncer.ini");
        command
    }

    fn ready_line(&self) -> &'static str {
        "process up"
    }
}

impl PgBouncer {
    /// Whether the program is 1.21 or later, which has the setting `max_prepared_statements`.
    pub fn supports_prepared_statements() -> bool {
        let text = programs::run(Command::new(programs::pgbouncer()).arg("--version"));
        let version = text.split_whitespace().nth(1).unwrap_or_default().split('.').take(2);
        let version = version.map(|part| part.parse::<u32>().expect("PgBouncer's version is unreadable"));
        version.ge([1, 21])
    }

    /// Starts a pooler for the Postgres on a loopback port.
    pub fn start(server_port: u16, mode: PoolMode) -> Self {
        Self::start_with(server_port, mode, &[])
    }

    /// Starts a pooler with more lines of configuration, such as `["default_pool_size = 2"]`.
    pub fn start_with(server_port: u16, mode: PoolMode, settings: &[&str]) -> Self {
        let mode = match mode {
            PoolMode::Session => "session",
            PoolMode::Transaction => "transaction",
        };
        let settings = format!("pool_mode = {mode}\n{}", settings.join("\n"));
        Self(Daemon::start(Scratch::unprivileged("pgbouncer"), Bouncer { server_port, settings }))
    }

    /// `postgres://postgres@127.0.0.1:PORT/postgres`.
    pub fn url(&self) -> String {
        super::url(self.port())
    }

    /// The port, which stays the same across restarts.
    pub fn port(&self) -> u16 {
        self.0.port
    }

    /// Ends the pooler with `SIGKILL`.
    pub fn kill(&mut self) {
        self.0.process.kill();
    }

    /// Kills the pooler if it runs, and starts it on the same port.
    pub fn restart(&mut self) {
        self.0.restart();
    }

    /// Like [`PostgresServer::psql`](crate::PostgresServer::psql), through the pooler.
    #[track_caller]
    pub fn psql(&self, sql: &str) -> String {
        psql(&self.0.scratch, self.port(), sql)
    }
}
