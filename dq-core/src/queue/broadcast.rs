//! Sending a message to listeners.

use std::fmt::Display;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use futures::future::BoxFuture;

use super::{Queue, Receipt, SendBuilder};
use crate::message::Model;
use crate::store::{Sealed, WriteThrough, Writer};
use crate::{Channel, Codec, Result, Store};

impl Queue {
    /// Sends a message to every listener of one worker, or of [every worker](BroadcastBuilder::everywhere).
    ///
    /// The listeners run concurrently. There is no retry: one that fails is logged and counted, and the others still
    /// run. The message is removed when all have ended, so after a crash they all run again.
    ///
    /// ```
    /// use dq_memory::{Channel, Delivery, HandlerResult, MemoryStore, Queue};
    ///
    /// const PAID: Channel<u64> = Channel::new("orders.paid");
    ///
    /// async fn send_receipt(order: Delivery<u64>) -> HandlerResult<()> { Ok(println!("receipt for {}", *order)) }
    /// async fn award_points(order: Delivery<u64>) -> HandlerResult<()> { Ok(println!("points for {}", *order)) }
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() -> dq_memory::Result<()> {
    /// let queue = Queue::new(MemoryStore::new());
    /// let worker = queue.worker().route(PAID.listen(send_receipt).listen(award_points)).start().await?;
    /// queue.broadcast(&PAID, &17).await?;
    /// worker.idle().await;
    /// assert_eq!(worker.health().routes[0].done, 1);
    /// # Ok(()) }
    /// ```
    pub fn broadcast<T: 'static, C: Codec<T>>(
        &self,
        channel: &Channel<T, C>,
        payload: &T,
    ) -> BroadcastBuilder {
        BroadcastBuilder(SendBuilder::new(self, channel, payload))
    }
}

/// A broadcast that is stored when this is awaited, which gives a [`Receipt`].
#[derive(Debug)]
#[must_use = "nothing is sent until this is awaited"]
pub struct BroadcastBuilder(SendBuilder);

impl BroadcastBuilder {
    /// See [`SendBuilder::id`].
    pub fn id(self, id: impl Display) -> Self {
        Self(self.0.id(id))
    }

    /// See [`SendBuilder::if_absent`].
    pub fn if_absent(self) -> Self {
        Self(self.0.if_absent())
    }

    /// See [`SendBuilder::after`].
    pub fn after(self, delay: Duration) -> Self {
        Self(self.0.after(delay))
    }

    /// See [`SendBuilder::at`].
    pub fn at(self, time: impl Into<SystemTime>) -> Self {
        Self(self.0.at(time))
    }

    /// See [`SendBuilder::header`].
    pub fn header(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        Self(self.0.header(name, value))
    }

    /// See [`SendBuilder::expires_after`].
    pub fn expires_after(self, limit: Duration) -> Self {
        Self(self.0.expires_after(limit))
    }

    /// Reaches every worker that is live on the channel when it is claimed, rather than one. With no worker, it waits.
    ///
    /// It then becomes one copy per worker. A copy runs on its worker only, and is dropped if that worker goes first. If
    /// the worker that made the copies dies before its own listeners end, every worker gets it again.
    pub fn everywhere(self) -> Self {
        Self(self.0.set(|draft| draft.model = Model::Everywhere))
    }
}

impl IntoFuture for BroadcastBuilder {
    type Output = Result<Receipt>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.0.into_future()
    }
}

impl Sealed for BroadcastBuilder {}

#[async_trait]
impl WriteThrough for BroadcastBuilder {
    type Output = Receipt;

    fn store(&self) -> &dyn Store {
        self.0.store()
    }

    async fn write_through(self, writer: &mut dyn Writer) -> Result<Receipt> {
        self.0.write_through(writer).await
    }
}
