//! Changes that bypass the queue's batching, for a backend that can join the caller's transaction.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Id, NewEntry, Put, PutResult, Record, Remove, Removed, Reply, Store, StoreError, TopicName};
use crate::Result;

/// Somewhere other than the store's own connections to write live records, such as an open transaction.
///
/// The rules are those of [`Store::put`] and [`Store::remove`], except that a writer waits for a locked record
/// instead of answering busy. dq-core sets no deadline and repeats nothing.
#[async_trait]
pub trait Writer: Send {
    /// Writes one record.
    async fn put(&mut self, topic: &TopicName, put: &Put) -> Reply<PutResult>;

    /// Deletes one live record.
    async fn remove(&mut self, topic: &TopicName, remove: &Remove) -> Reply<Removed>;

    /// Reads one live record, as this writer's own changes have left it. A debounce needs this, and so does anything
    /// that changes a series or moves a message.
    async fn get(&mut self, topic: &TopicName, id: &Id) -> Reply<Option<Record>> {
        let _ = (topic, id);
        Err(StoreError::unsupported("reading a message in a transaction"))
    }

    /// Appends to the topic's [history](super::Retention), if it keeps one. The default drops the entries.
    async fn enter(&mut self, topic: &TopicName, entries: &[NewEntry]) -> Result<(), StoreError> {
        let _ = (topic, entries);
        Ok(())
    }

    /// A way to learn later whether what it has written took effect. Without one, an acknowledgement still works, but
    /// its worker counts it as a lost lease.
    fn transaction(&self) -> Option<Arc<dyn Transaction>> {
        None
    }
}

/// The transaction that a [`Writer`] wrote in.
#[async_trait]
pub trait Transaction: Send + Sync {
    /// Whether it has committed, as the store's own connections see it. `None` if the store can no longer tell.
    async fn has_committed(&self) -> Reply<Option<bool>>;
}

/// A change that can be carried out by a [`Writer`]. A backend builds its `in_tx` on this.
///
/// Only dq-core's builders implement it.
#[async_trait]
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be part of a transaction",
    label = "`in_tx` does not go here",
    note = "`in_tx` comes last before `.await`, as in `queue.send(&TOPIC, &payload).id(17).in_tx(&mut tx).await?`",
    note = "it works on `send`, `broadcast`, `cancel`, `repeat`, `reschedule`, `trigger` and `delivery.meta().ack()`"
)]
pub trait WriteThrough: sealed::Sealed + Send {
    /// What awaiting the builder gives.
    type Output;

    /// The store of the queue that made the builder.
    fn store(&self) -> &dyn Store;

    /// Does what awaiting the builder does, through `writer`.
    async fn write_through(self, writer: &mut dyn Writer) -> Result<Self::Output>;
}

pub(super) mod sealed {
    pub trait Sealed {}
}
