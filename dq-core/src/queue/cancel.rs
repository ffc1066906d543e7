//! Taking a message back.

use std::fmt::Display;

use super::Queue;
use super::access::{Access, await_or_write_through};
use crate::store::{Remove, Removed, Writer};
use crate::{AnyTopic, Id, Result, TopicName};

impl Queue {
    /// Removes a message, with any segments and occurrences that it has left.
    ///
    /// ```
    /// use std::time::Duration;
    /// use dq_memory::{Cancelled, MemoryStore, Queue, Topic};
    ///
    /// const EXPIRE: Topic<u64> = Topic::new("orders.expire");
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> dq_memory::Result<()> {
    /// let queue = Queue::new(MemoryStore::new());
    /// queue.send(&EXPIRE, &17).id(17).after(Duration::from_mins(30)).await?;
    /// assert_eq!(queue.cancel(&EXPIRE, 17).await?, Cancelled::Removed);
    /// assert_eq!(queue.cancel(&EXPIRE, 17).await?, Cancelled::NotFound);
    /// # Ok(()) }
    /// ```
    pub fn cancel(&self, topic: &impl AnyTopic, id: impl Display) -> CancelBuilder {
        CancelBuilder { queue: self.clone(), address: address(topic, id) }
    }
}

pub(super) fn address(topic: &impl AnyTopic, id: impl Display) -> Result<(TopicName, Id)> {
    Ok((topic.topic_name()?, Id::new(id)?))
}

/// A cancel that happens when this is awaited, which gives [`Cancelled`].
#[derive(Debug)]
#[must_use = "nothing is cancelled until this is awaited"]
pub struct CancelBuilder {
    queue: Queue,
    address: Result<(TopicName, Id)>,
}

/// What a cancel found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cancelled {
    /// The message was removed, and will not be delivered again.
    Removed,
    /// The message was removed, but a worker had already taken it. Its handler is not stopped.
    RemovedWhileRunning,
    /// There is no message with this id.
    NotFound,
}

impl Cancelled {
    /// Whether there was a message to remove.
    pub fn was_found(self) -> bool {
        self != Self::NotFound
    }

    fn of(removed: Removed) -> Self {
        match removed {
            Removed::Deleted { was_running: false } => Self::Removed,
            Removed::Deleted { was_running: true } => Self::RemovedWhileRunning,
            Removed::Absent | Removed::Busy => Self::NotFound,
        }
    }
}

impl CancelBuilder {
    fn queue(&self) -> &Queue {
        &self.queue
    }

    async fn run(self, writer: Option<&mut dyn Writer>) -> Result<Cancelled> {
        let (topic, id) = self.address?;
        let mut access = Access::begin(&self.queue, (&topic, Some(&id)), writer).await?;
        Ok(Cancelled::of(access.remove(Remove::cancel(id)).await?))
    }
}

await_or_write_through!(CancelBuilder => Cancelled);
