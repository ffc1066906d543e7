//! The messages that a filter matches.

use std::fmt;
use std::time::SystemTime;

use super::draft::Due;
use super::sweep::Operation;
use super::{Filter, Message, Parked, Queue, Summary, SweepBuilder};
use crate::message::Decoder;
use crate::store::{MAX_BATCH, Shelf, Timestamp};
use crate::{AnyTopic, Codec, Error, Page, PageRequest, Result, TopicName};

impl Queue {
    /// The messages of a topic that match `filter`, to list, count or change.
    ///
    /// ```
    /// use std::time::Duration;
    /// use dq_memory::{Filter, MemoryStore, Queue, Topic};
    ///
    /// const MAIL: Topic<u32> = Topic::new("mail");
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> dq_memory::Result<()> {
    /// let queue = Queue::new(MemoryStore::new());
    /// for (number, tenant) in [(1, "acme"), (2, "zeta"), (3, "acme")] {
    ///     queue.send(&MAIL, &number).group(tenant).after(Duration::from_hours(1)).await?;
    /// }
    /// let of_acme = queue.select(&MAIL, Filter::new().group("acme"));
    /// assert_eq!(of_acme.count().await?, 2);
    /// assert_eq!(of_acme.cancel().await?.done, 2);
    /// assert_eq!(queue.stats(&MAIL).await?.waiting, 1);
    /// # Ok(()) }
    /// ```
    pub fn select<A: AnyTopic>(&self, topic: &A, filter: Filter) -> Selection<A::Payload> {
        let topic = topic.topic_name().map_err(|error| match error {
            Error::Invalid { why, .. } => why,
            other => other.to_string(),
        });
        Selection { queue: self.clone(), topic, filter, decode: A::Codec::decode }
    }
}

/// What a [`Filter`] matches in one topic. Each method reads the store anew, in pages, and holds one page in memory.
#[must_use = "it does nothing by itself"]
pub struct Selection<T> {
    queue: Queue,
    /// Or what is wrong with its name, for each method to report.
    topic: Result<TopicName, String>,
    filter: Filter,
    decode: Decoder<T>,
}

impl<T> Selection<T> {
    /// The live messages that match, among those of one page. So a page may be empty without being the last.
    pub async fn list(&self, page: &PageRequest) -> Result<Page<Message<T>>> {
        self.page(Shelf::Live, page).await
    }

    /// The same for parked messages.
    pub async fn parked(&self, page: &PageRequest) -> Result<Page<Parked<T>>> {
        let page = self.page(Shelf::Parked, page).await?;
        Ok(Page::new(page.items.into_iter().map(Parked::new).collect(), page.next))
    }

    /// How many live messages match.
    pub async fn count(&self) -> Result<u64> {
        Ok(self.cancel().dry_run().await?.done)
    }

    /// How many parked messages match.
    pub async fn count_parked(&self) -> Result<u64> {
        Ok(self.discard().dry_run().await?.done)
    }

    /// The parked messages that match, counted by reason and error.
    pub async fn summary(&self) -> Result<Summary> {
        let (mut summary, mut request) = (Summary::default(), Some(PageRequest::first(MAX_BATCH)));
        while let Some(current) = request {
            let page = self.page(Shelf::Parked, &current).await?;
            page.items.iter().for_each(|message| summary.add(&message.failure()));
            request = page.next.map(|cursor| current.after(cursor));
        }
        Ok(summary)
    }

    /// [Cancels](Queue::cancel) the live messages that matched when it began, and still do when it comes to them.
    ///
    /// One that is sent meanwhile may be cancelled too, unless it is due later than all that were there. Workers can
    /// start a message before its turn comes; [pause](Queue::pause) them to rule that out.
    pub fn cancel(&self) -> SweepBuilder {
        self.sweep(Operation::Cancel)
    }

    /// [Moves](Queue::reschedule) the live messages that match to one time, in the order of their listing.
    ///
    /// It skips those that are running. If `time` has passed, it leaves those that are due already in their places.
    pub fn reschedule(&self, time: impl Into<SystemTime>) -> SweepBuilder {
        let time = time.into();
        let topic = Due::At(time).checked(&self.queue).and(self.topic());
        let operation = Operation::Reschedule(Timestamp::from(time).round_up());
        SweepBuilder::new(self.queue.clone(), topic, operation, self.filter.clone())
    }

    /// [Replays](Queue::replay) the matching messages that were parked when it began.
    pub fn replay(&self) -> SweepBuilder {
        self.sweep(Operation::Replay)
    }

    /// [Discards](Queue::discard) the matching messages that were parked when it began.
    pub fn discard(&self) -> SweepBuilder {
        self.sweep(Operation::Discard)
    }

    fn sweep(&self, operation: Operation) -> SweepBuilder {
        SweepBuilder::new(self.queue.clone(), self.topic(), operation, self.filter.clone())
    }

    fn topic(&self) -> Result<TopicName> {
        self.topic.clone().map_err(|why| Error::invalid("topic", why))
    }

    async fn page(&self, shelf: Shelf, page: &PageRequest) -> Result<Page<Message<T>>> {
        let (topic, source) = (self.topic()?, self.filter.source(&self.queue, shelf).await?);
        self.queue.read_page(&topic, &source, page, self.decode, |one| self.filter.matches(one, shelf)).await
    }
}

impl<T> fmt::Debug for Selection<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Selection")
            .field("topic", &self.topic)
            .field("filter", &self.filter)
            .finish_non_exhaustive()
    }
}
