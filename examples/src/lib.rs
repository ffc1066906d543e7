//! What the examples share: choosing a store, and serving HTTP on loopback.

#[cfg(any(test, doctest))]
mod manual;

use anyhow::bail;
use dq_memory::{MemoryStore, Queue};
use dq_postgres::PostgresStore;
use dq_redis::RedisStore;
use tokio::net::TcpListener;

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

/// Serves `app` in the background on a free loopback port, and returns its URL.
pub async fn serve(app: axum::Router) -> anyhow::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(url)
}
