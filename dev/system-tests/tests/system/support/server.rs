//! A private server of either kind.

use dq_harness::{PostgresServer, RedisServer};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Backend {
    Redis,
    Postgres,
}

pub(crate) enum Server {
    Redis(RedisServer),
    Postgres(PostgresServer),
}

macro_rules! either {
    ($server:expr, $method:ident) => {
        match $server {
            Server::Redis(server) => server.$method(),
            Server::Postgres(server) => server.$method(),
        }
    };
}

impl Server {
    pub(crate) fn start(backend: Backend) -> Self {
        match backend {
            Backend::Redis => Self::Redis(RedisServer::start_with(&["--appendonly", "yes"])),
            Backend::Postgres => {
                let server = PostgresServer::start_with(&["--shared_preload_libraries=pg_stat_statements"]);
                server.psql("CREATE EXTENSION pg_stat_statements");
                Self::Postgres(server)
            }
        }
    }

    pub(crate) fn url(&self) -> String {
        either!(self, url)
    }

    pub(crate) fn port(&self) -> u16 {
        either!(self, port)
    }

    pub(crate) fn kill(&mut self) {
        either!(self, kill);
    }

    pub(crate) fn restart(&mut self) {
        either!(self, restart);
    }

    /// What `action` costs the server: commands on Redis, those in scripts too, and pages touched on Postgres.
    pub(crate) async fn work_for(&self, action: impl Future<Output = ()>) -> u64 {
        let before = self.work();
        action.await;
        self.work() - before
    }

    fn work(&self) -> u64 {
        let total = match self {
            Self::Redis(server) => {
                let info = server.cli(&["INFO", "stats"]);
                info.lines()
                    .find_map(|line| line.strip_prefix("total_commands_processed:"))
                    .unwrap()
                    .to_owned()
            }
            Self::Postgres(server) => server.psql(
                "SELECT sum(shared_blks_hit + shared_blks_read) FROM pg_stat_statements
                 WHERE query NOT LIKE '%pg_stat_statements%'",
            ),
        };
        total.trim().parse().unwrap()
    }
}
