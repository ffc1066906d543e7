//! What the examples share: choosing a store.

#[cfg(any(test, doctest))]
mod manual;

use anyhow::bail;
use dq_memory::{MemoryStore, Queue};
use dq_postgres::PostgresStore;
use dq_redis::RedisStore;

/// A queue on the store whose URL is the program's first argument, or in memory if there is none.
pub async fn queue_from_arguments() -> anyhow::Result<Queue> {
    match std::env::args().nth(1) {
        Some(url) => connect(&url, "dq").await,
        None => Ok(Queue::new(MemoryStore::new())),
    }
}

/// A queue on Redis or Postgres. No other code needs to know which.
pub async fn connect(url: &str, namespace: &str) -> anyhow::Result<Queue> {
    Ok(if url.starts_with("postgres") {
        Queue::new(PostgresStore::builder(url).namespace(namespace).connect().await?)
    } else if url.starts_with("redis") || url.starts_with("valkey") {
        Queue::new(RedisStore::builder(url).namespace(namespace).connect().await?)
    } else {
        bail!("expected a redis:// or postgres:// URL, or no argument to run in memory")
    })
}
