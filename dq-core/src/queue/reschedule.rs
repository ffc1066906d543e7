//! Moving a message in time.

use std::fmt::Display;
use std::time::{Duration, SystemTime};

use super::Queue;
use super::access::{Access, await_or_write_through};
use super::cancel::address;
use super::draft::Due;
use crate::message::Model;
use crate::store::{Condition, Put, PutResult, Record, Timestamp, When, Writer};
use crate::wire::{self, encode_state};
use crate::{AnyTopic, Error, Id, Result, TopicName};

impl Queue {
    /// Moves a message's next delivery: to now, unless the builder says otherwise. Its budgets stay as they are, and so
    /// do later segments and occurrences. In its group it takes a new place.
    ///
    /// ```
    /// use std::time::Duration;
    /// use dq_memory::{MemoryStore, Queue, Topic};
    ///
    /// const EXPIRE: Topic<u64> = Topic::new("orders.expire");
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> dq_memory::Result<()> {
    /// let queue = Queue::new(MemoryStore::new());
    /// let sent = queue.send(&EXPIRE, &17).id(17).after(Duration::from_mins(30)).await?;
    /// let later = sent.due + Duration::from_hours(1);
    /// assert_eq!(queue.reschedule(&EXPIRE, 17).at(later).await?.due(), Some(later));
    /// # Ok(()) }
    /// ```
    pub fn reschedule(&self, topic: &impl AnyTopic, id: impl Display) -> RescheduleBuilder {
        RescheduleBuilder {
            queue: self.clone(),
            address: address(topic, id),
            due: Due::After(Duration::ZERO),
        }
    }
}

/// A move that happens when this is awaited, which gives [`Rescheduled`].
#[derive(Debug)]
#[must_use = "nothing is moved until this is awaited"]
pub struct RescheduleBuilder {
    queue: Queue,
    address: Result<(TopicName, Id)>,
    due: Due,
}

/// What a reschedule did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rescheduled {
    /// The message was moved.
    #[non_exhaustive]
    Moved {
        /// When it is now due, on the store's clock.
        due: SystemTime,
    },
    /// Nothing, because a worker has the message.
    Running,
    /// Nothing, because there is no message with this id.
    NotFound,
}

impl Rescheduled {
    /// When the message is now due, if it was moved.
    pub fn due(&self) -> Option<SystemTime> {
        match self {
            Self::Moved { due } => Some(*due),
            Self::Running | Self::NotFound => None,
        }
    }
}

impl RescheduleBuilder {
    /// Makes it due this long from now, by the store's clock.
    pub fn after(self, delay: Duration) -> Self {
        Self { due: Due::After(delay), ..self }
    }

    /// Makes it due at this time. A past time is due now.
    pub fn at(self, time: impl Into<SystemTime>) -> Self {
        Self { due: Due::At(time.into()), ..self }
    }

    fn queue(&self) -> &Queue {
        &self.queue
    }

    async fn run(self, writer: Option<&mut dyn Writer>) -> Result<Rescheduled> {
        let (queue, (topic, id)) = (self.queue, self.address?);
        let due = self.due.checked(&queue)?;
        let mut access = Access::begin(&queue, (&topic, Some(&id)), writer).await?;
        loop {
            let reply = access.get(&id).await?;
            let Some(record) = reply.value else { return Ok(Rescheduled::NotFound) };
            let Some(put) = moved(&queue, &record, reply.now, due)? else { return Ok(Rescheduled::Running) };
            if let PutResult::Replaced { due, .. } = access.put(put).await? {
                return Ok(Rescheduled::Moved { due: due.into() });
            }
        }
    }
}

/// The put that makes a record due at another time, unless it is running.
pub(super) fn moved(queue: &Queue, record: &Record, now: Timestamp, due: When) -> Result<Option<Put>> {
    let (envelope, mut progress) = wire::open(record, queue.max_payload());
    if record.is_running(now) || (progress.predecessor.is_some() && record.due > now) {
        return Ok(None);
    }
    let model = envelope.map_err(|problem| Error::Decode(problem.into()))?.model;
    if matches!(model, Model::Segmented(_) | Model::Recurring(_)) {
        progress.planned.get_or_insert(record.due);
    }
    progress.count_vanished(record.claims);
    progress.handed_off = false;
    let put = Put::new(record.id.clone(), queue.client().entropy.stamp(), due, record.body.clone())
        .with_grouping(record.grouping.clone().map(|grouping| grouping.with_place(None)))
        .with_state(encode_state(&progress))
        .with_condition(Condition::IfUnchanged(record.version()));
    Ok(Some(put))
}

await_or_write_through!(RescheduleBuilder => Rescheduled);
