//! Sends and cancels that bypass the queue's batching, for a backend that can join the caller's transaction.

use async_trait::async_trait;

use super::{Put, PutResult, Remove, Removed, Reply, Store, TopicName};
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
}

/// A send, broadcast or cancel that can be carried out by a [`Writer`]. A backend builds its `in_tx` on this.
///
/// Only dq-core's builders implement it.
#[async_trait]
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
