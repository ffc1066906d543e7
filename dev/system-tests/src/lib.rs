//! What the system tests and their worker process share.
//!
//! A test starts `test-worker` with a [`Plan`], writes [`Order`]s to its standard input and reads [`Event`]s from
//! its standard output, each as one line of JSON. A message's [`Task`] says what its handler does.

pub mod ledger;
mod metered;
mod protocol;

use std::sync::Arc;
use std::time::Duration;

use dq_core::{Channel, Store, Topic};
use dq_postgres::PostgresStore;
use dq_redis::RedisStore;

pub use metered::{Metered, Usage};
pub use protocol::{Crash, Event, Order, Plan, Report, Run, Task, Verdict};

/// The topic that every worker handles.
pub const TASKS: Topic<Task> = Topic::new("tasks");
/// The channel that a worker listens to if its plan says so.
pub const NEWS: Channel<Task> = Channel::new("news");
/// The header that a [`Run`] repeats.
pub const NOTE: &str = "note";

/// Connects to Redis or to Postgres, as the URL says.
pub async fn connect(url: &str, namespace: &str, timeout: Duration) -> dq_core::Result<Arc<dyn Store>> {
    Ok(if url.starts_with("postgres") {
        let builder = PostgresStore::builder(url).namespace(namespace);
        Arc::new(builder.connect_timeout(timeout).response_timeout(timeout).connect().await?)
    } else {
        let builder = RedisStore::builder(url).namespace(namespace);
        Arc::new(builder.connect_timeout(timeout).response_timeout(timeout).connect().await?)
    })
}
