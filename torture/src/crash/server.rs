//! The server under test.

use std::time::Duration;

use dq_core::Store;
use dq_harness::{PostgresServer, RedisServer};
use dq_postgres::PostgresStore;
use dq_redis::RedisStore;
use tokio::time::{Instant, sleep};

use super::{PATIENCE, SETUP};

/// A kind of server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Backend {
    /// Redis, with `appendfsync always`.
    Redis,
    /// Postgres, with `fsync` on.
    Postgres,
}

impl Backend {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Redis => "redis",
            Self::Postgres => "postgres",
        }
    }

    /// Connects to a loopback port, and waits out any fault that is in the way.
    pub(super) async fn connect(self, port: u16) -> anyhow::Result<Box<dyn Store>> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.connect_once(port).await {
                Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(100)).await,
                connected => return connected,
            }
        }
    }

    async fn connect_once(self, port: u16) -> anyhow::Result<Box<dyn Store>> {
        Ok(match self {
            Self::Redis => {
                let builder = RedisStore::builder(format!("redis://127.0.0.1:{port}"));
                Box::new(builder.response_timeout(SETUP.store_timeout).connect().await?)
            }
            Self::Postgres => {
                let builder =
                    PostgresStore::builder(format!("postgres://postgres@127.0.0.1:{port}/postgres"));
                Box::new(builder.response_timeout(SETUP.store_timeout).connect().await?)
            }
        })
    }
}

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
