//! Reading, replaying and discarding parked messages.

use std::fmt::Display;
use std::time::Duration;

use super::cancel::address;
use super::scan::Source;
use super::{Parked, Queue};
use crate::message::Progress;
use crate::store::{Condition, Page, PageRequest, Put, PutResult, Record, Remove, Removed, Shelf, When};
use crate::wire::{Unreadable, decode_state, encode_state};
use crate::{AnyTopic, Codec, Error, Id, Result, TopicName};

/// What a replay did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Replayed {
    /// The message is live again, due now.
    #[non_exhaustive]
    Requeued {
        /// The id that it is stored under.
        id: Id,
    },
    /// Nothing, because a live message has its id. The copy stays parked.
    #[non_exhaustive]
    IdInUse {
        /// That id.
        id: Id,
    },
    /// Nothing, because no parked message has the key.
    NotFound,
}

impl Replayed {
    /// The id under which the message is live again, if it is.
    pub fn requeued(&self) -> Option<&Id> {
        match self {
            Self::Requeued { id } => Some(id),
            Self::IdInUse { .. } | Self::NotFound => None,
        }
    }
}

/// What a discard found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Discarded {
    /// The parked message was deleted.
    Removed,
    /// No parked message has the key.
    NotFound,
}

impl Discarded {
    /// Whether there was a message to delete.
    pub fn was_found(self) -> bool {
        self != Self::NotFound
    }
}

impl Queue {
    /// A page of a topic's parked messages, in the order in which they were parked.
    ///
    /// ```
    /// use dq_memory::{Delivery, HandlerResult, MemoryStore, PageRequest, Queue, Topic};
    ///
    /// const MAIL: Topic<String> = Topic::new("mail");
    ///
    /// async fn deliver(_: Delivery<String>) -> HandlerResult {
    ///     anyhow::bail!("mailbox full")
    /// }
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() -> dq_memory::Result<()> {
    /// let queue = Queue::new(MemoryStore::new());
    /// let worker = queue.worker().route(MAIL.handle(deliver).retries(0)).start().await?;
    /// let sent = queue.send(&MAIL, &"Hello".into()).await?;
    /// worker.idle().await;
    ///
    /// let parked = &queue.parked(&MAIL, &PageRequest::default()).await?.items[0];
    /// assert_eq!(parked.failure.to_string(), "retries-exhausted: mailbox full");
    /// assert_eq!(queue.replay(&MAIL, &parked.key).await?.requeued(), Some(&sent.id));
    /// # Ok(()) }
    /// ```
    pub async fn parked<A: AnyTopic>(
        &self,
        topic: &A,
        page: &PageRequest,
    ) -> Result<Page<Parked<A::Payload>>> {
        let page = self
            .read_page(&topic.topic_name()?, &Source::Shelf(Shelf::Parked), page, A::Codec::decode, |_| true)
            .await?;
        Ok(Page::new(page.items.into_iter().map(Parked::new).collect(), page.next))
    }

    /// The parked message with this key.
    pub async fn get_parked<A: AnyTopic>(
        &self,
        topic: &A,
        key: impl Display,
    ) -> Result<Option<Parked<A::Payload>>> {
        Ok(self.read(topic, Shelf::Parked, Id::new(key)?).await?.map(Parked::new))
    }

    /// Makes a parked message due now, with fresh budgets and no expiry. It never overwrites a live message. In its group it
    /// returns to its old place.
    ///
    /// A segment or an occurrence comes back as a single message, stored under its key so that it leaves the rest of
    /// its segments or series alone. Its handler still sees the original id, segment and planned time.
    ///
    /// A message that a newer release parked in a format of its own stays parked, with an [`Error::Decode`].
    pub async fn replay(&self, topic: &impl AnyTopic, key: impl Display) -> Result<Replayed> {
        let (topic, key) = address(topic, key)?;
        match self.outboxes().begin(&topic, None).await?.get(Shelf::Parked, &key).await?.value {
            Some(copy) => self.replay_copy(&topic, copy).await,
            None => Ok(Replayed::NotFound),
        }
    }

    /// Deletes a parked message.
    pub async fn discard(&self, topic: &impl AnyTopic, key: impl Display) -> Result<Discarded> {
        let (topic, key) = address(topic, key)?;
        let found = self.remove_copy(&topic, Remove::new(key)).await?;
        Ok(if found { Discarded::Removed } else { Discarded::NotFound })
    }

    pub(super) async fn replay_copy(&self, topic: &TopicName, copy: Record) -> Result<Replayed> {
        let (parked, problem) = decode_state(&copy.state);
        // Its id and its reason cannot be read, so it would come back under its key, and still given up on.
        if let (Some(problem @ Unreadable::NotHere(_)), None) = (problem, parked.given_up) {
            return Err(Error::Decode(problem.into()));
        }
        let Progress { segment, unreadable, unknown, detached, planned, origin, .. } = parked;
        let fresh = Progress { segment, unreadable, unknown, replayed: true, ..Progress::default() };
        let (id, progress) = match origin {
            Some(id) if !detached => (id, fresh),
            origin => (copy.id.clone(), Progress { detached, planned, origin, ..fresh }),
        };
        // The copy is deleted only once the message is live. The put reuses its stamp, so a replay that was cut off
        // in between, or that races this one, counts as a repeat of the same put.
        let put = Put::new(id.clone(), copy.stamp, When::After(Duration::ZERO), copy.body.clone())
            .with_grouping(copy.grouping.clone())
            .with_state(encode_state(&progress))
            .with_condition(Condition::IfAbsent);
        if let PutResult::Kept { .. } = self.outboxes().begin(topic, Some(&id)).await?.put(put).await? {
            return Ok(Replayed::IdInUse { id });
        }
        self.remove_copy(topic, Remove::new(copy.id.clone()).with_version(copy.version())).await?;
        Ok(Replayed::Requeued { id })
    }

    pub(super) async fn remove_copy(&self, topic: &TopicName, remove: Remove) -> Result<bool> {
        let mut operation = self.outboxes().begin(topic, Some(&remove.id)).await?;
        Ok(matches!(operation.remove(Shelf::Parked, remove).await?, Removed::Deleted { .. }))
    }
}
