//! The kinds of server under test.

use std::time::Duration;

use dq_core::Store;
use dq_postgres::PostgresStore;
use dq_redis::RedisStore;
use tokio::time::{Instant, sleep};

use super::{PATIENCE, STORE_TIMEOUT};

/// A kind of server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Backend {
    /// Redis, with `appendfsync always`.
    Redis,
    /// Postgres, with `fsync` on.
    Postgres,
}

impl Backend {
    /// Its name on the command line.
    pub fn name(self) -> &'static str {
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
                Box::new(builder.response_timeout(STORE_TIMEOUT).connect().await?)
            }
            Self::Postgres => {
                let builder =
                    PostgresStore::builder(format!("postgres://postgres@127.0.0.1:{port}/postgres"));
                Box::new(builder.response_timeout(STORE_TIMEOUT).connect().await?)
            }
        })
    }
}
