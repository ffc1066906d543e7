//! The server under test.

use dq_harness::{PostgresServer, RedisServer};
use dq_torture::crash::Backend;

pub(super) enum Server {
    Redis(RedisServer),
    Postgres(PostgresServer),
}

impl Server {
    pub(super) fn start(backend: Backend) -> Self {
        match backend {
            Backend::Redis => {
                Self::Redis(RedisServer::start_with(&["--appendonly", "yes", "--appendfsync", "always"]))
            }
            Backend::Postgres => {
                Self::Postgres(PostgresServer::start_with(&["-c", "fsync=on", "-c", "max_connections=300"]))
            }
        }
    }

    pub(super) fn port(&self) -> u16 {
        match self {
            Self::Redis(server) => server.port(),
            Self::Postgres(server) => server.port(),
        }
    }

    pub(super) fn kill_and_restart(&mut self) {
        match self {
            Self::Redis(server) => server.restart(),
            Self::Postgres(server) => server.restart(),
        }
    }
}
