//! Sending one message.

use std::fmt::{self, Display};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use futures::future::BoxFuture;

use super::access::Access;
use super::debounce::Debounce;
use super::draft::{Draft, Due, Write};
use super::{Queue, Receipt};
use crate::client::Operation;
use crate::message::{Direction, Model, Segments};
use crate::store::{Sealed, WriteThrough, Writer};
use crate::{AnyTopic, Codec, Error, Group, Headers, Id, Priority, Result, Store, Topic, panics};

impl Queue {
    /// Sends a message, due now unless the builder says otherwise. Nothing is stored until it is awaited.
    ///
    /// ```
    /// use std::time::Duration;
    /// use dq_memory::{MemoryStore, Queue, Sent, Topic};
    ///
    /// const SAVE: Topic<String> = Topic::new("drafts.save");
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> dq_memory::Result<()> {
    /// let queue = Queue::new(MemoryStore::new());
    /// let save = |text: &str| queue.send(&SAVE, &text.into()).id("draft-1").after(Duration::from_secs(5));
    ///
    /// assert_eq!(save("Dear").await?.outcome, Sent::Created);
    /// assert_eq!(save("Dear reader").await?.outcome, Sent::Replaced);
    /// assert_eq!(save("Too late").if_absent().await?.outcome, Sent::Kept);
    /// # Ok(()) }
    /// ```
    pub fn send<T: 'static, C: Codec<T>>(&self, topic: &Topic<T, C>, payload: &T) -> SendBuilder {
        SendBuilder::new(self, topic, payload)
    }
}

/// A message that is stored when this is awaited, which gives a [`Receipt`].
///
/// A send that is dropped half-way is stored whole or not at all. One that fails with a store error
/// [may have been stored](crate::StoreError::may_have_applied); sending it again with the same id is safe.
/// Of `after` and `at` the last call counts, and likewise of `segments` and `segments_before`.
#[must_use = "nothing is sent until this is awaited"]
pub struct SendBuilder {
    pub(super) queue: Queue,
    /// Boxed, since every method and every future of a send moves it.
    pub(super) draft: Result<Box<Draft>>,
}

impl SendBuilder {
    pub(super) fn new<A: AnyTopic>(queue: &Queue, topic: &A, payload: &A::Payload) -> Self {
        let mut draft = Draft::new(queue, topic, payload);
        if let (Ok(draft), Some(propagator)) = (&mut draft, queue.propagator())
            && let Err(panic) = panics::catch(|| propagator.inject(&mut draft.headers))
        {
            draft.headers = Headers::new();
            tracing::error!(topic = %draft.topic, error = ?panic, "the propagator panicked");
        }
        Self { queue: queue.clone(), draft }
    }

    /// Keeps the first error for whoever awaits the builder.
    pub(super) fn edit(mut self, edit: impl FnOnce(&mut Draft) -> Result<()>) -> Self {
        if let Ok(Err(error)) = self.draft.as_deref_mut().map(edit) {
            self.draft = Err(error);
        }
        self
    }

    pub(super) fn set(mut self, set: impl FnOnce(&mut Draft)) -> Self {
        let _ = self.draft.as_deref_mut().map(set);
        self
    }

    /// Names the message, so that it can be cancelled. It replaces a stored message with the same id, so sending
    /// again puts it off. The replacement is a new message, and may start while the old one's handler still runs.
    pub fn id(self, id: impl Display) -> Self {
        self.edit(|draft| Id::new(id).map(|id| draft.id = Some(id)))
    }

    /// Keeps a stored message with the same id instead of replacing it, so sending again dedupes. Once that message
    /// has been handled, its id is free again. Without an [`id`](Self::id) it changes nothing.
    pub fn if_absent(self) -> Self {
        self.set(|draft| draft.if_absent = true)
    }

    /// Makes it due this long after it is stored, by the store's clock.
    pub fn after(self, delay: Duration) -> Self {
        self.set(|draft| draft.due = Some(Due::After(delay)))
    }

    /// Makes it due at this time on the store's clock, up to the year 9999. A past time is due now.
    pub fn at(self, time: impl Into<SystemTime>) -> Self {
        self.set(|draft| draft.due = Some(Due::At(time.into())))
    }

    /// Adds a header.
    pub fn header(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.set(|draft| draft.headers.insert(name, value))
    }

    /// Puts it in a group, such as its tenant or its endpoint. Groups take turns, so that a large one starves no other,
    /// and a route can give each its own [order](crate::HandlerRoute::ordered), concurrency and rate.
    ///
    /// Within a group and a priority, messages are taken by due time, and equal times in the order of their sends.
    ///
    /// ```
    /// use std::sync::{Arc, Mutex};
    /// use dq_memory::{Delivery, MemoryStore, Queue, Topic};
    ///
    /// const MAIL: Topic<String> = Topic::new("mail");
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() -> dq_memory::Result<()> {
    /// let queue = Queue::new(MemoryStore::new());
    /// for (tenant, mail) in [("big", "b1"), ("big", "b2"), ("big", "b3"), ("small", "s1")] {
    ///     queue.send(&MAIL, &mail.into()).group(tenant).await?;
    /// }
    /// let sent = Arc::new(Mutex::new(Vec::new()));
    /// let log = sent.clone();
    /// let route = MAIL.handle(move |mail: Delivery<String>| async move {
    ///     log.lock().unwrap().push(mail.into_payload());
    ///     Ok(())
    /// });
    /// queue.worker().route(route.concurrency(1)).start().await?.idle().await;
    /// assert_eq!(*sent.lock().unwrap(), ["b1", "s1", "b2", "b3"]);
    /// # Ok(()) }
    /// ```
    pub fn group(self, group: impl Display) -> Self {
        self.edit(|draft| Group::new(group).map(|group| draft.group = Some(group)))
    }

    /// Has it start before or after others that are due. That is strict, and never makes a message early.
    pub fn priority(self, priority: Priority) -> Self {
        self.set(|draft| draft.priority = priority)
    }

    /// Delivers it once per offset, counted from the send or from [`after`](Self::after) or [`at`](Self::at).
    ///
    /// Up to 1,000 offsets are sorted, and repeated ones count once. Segments run in order and without drift, all of
    /// them even when overdue, until the last or until a handler answers [`Outcome::finish`](crate::Outcome::finish).
    pub fn segments(self, offsets: impl IntoIterator<Item = Duration>) -> Self {
        self.segmented(Segments::new(Direction::AfterStart, offsets), None)
    }

    /// Delivers it once per lead before `event`, as [`segments`](Self::segments) does.
    ///
    /// Leads that are already past are skipped. If all are, nothing is stored, and the message that had this id is
    /// removed; the [`Receipt`] says so.
    pub fn segments_before(
        self,
        event: impl Into<SystemTime>,
        leads: impl IntoIterator<Item = Duration>,
    ) -> Self {
        self.segmented(Segments::new(Direction::BeforeEvent, leads), Some(event.into()))
    }

    fn segmented(self, segments: Result<Segments>, event: Option<SystemTime>) -> Self {
        self.edit(|draft| {
            segments.map(|segments| (draft.model, draft.event) = (Model::Segmented(segments), event))
        })
    }

    /// It does not start later than `limit` after its planned time: a late first delivery or retry does not happen.
    ///
    /// It is then given up as [`Reason::Expired`](crate::Reason::Expired), or dropped if its route
    /// [says so](crate::Expired). Each segment counts from its own time, and a replay does not expire. If the route has
    /// a limit too, the shorter holds.
    ///
    /// ```
    /// use std::time::Duration;
    /// use dq_memory::{Delivery, MemoryStore, PageRequest, Queue, Reason, Topic};
    ///
    /// const CODE: Topic<u32> = Topic::new("login.code");
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() -> dq_memory::Result<()> {
    /// let queue = Queue::new(MemoryStore::new());
    /// queue.send(&CODE, &271_828).expires_after(Duration::from_mins(5)).await?;
    ///
    /// tokio::time::sleep(Duration::from_mins(6)).await; // no worker meanwhile
    /// queue.worker().route(CODE.handle(|_: Delivery<u32>| async { Ok(()) })).start().await?.idle().await;
    /// assert_eq!(queue.parked(&CODE, &PageRequest::default()).await?.items[0].failure.reason, Reason::Expired);
    /// # Ok(()) }
    /// ```
    pub fn expires_after(self, limit: Duration) -> Self {
        self.edit(|draft| {
            if limit.is_zero() {
                return Err(Error::invalid("expires_after", "it is zero, so the message could never start"));
            }
            let millis = limit.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX);
            draft.expires_after = Some(Duration::from_millis(millis));
            Ok(())
        })
    }

    /// Makes it due `quiet` after the last send of its [`id`](Self::id), and at most `max_wait` after the first.
    ///
    /// The last payload counts. Once the message has started, a send opens a new window; to keep that from starting
    /// beside the old one, give both a [group](Self::group) on an ordered route. It takes a read beside the write,
    /// and cannot go with `after`, `at`, `if_absent` or segments.
    ///
    /// ```
    /// use std::time::Duration;
    /// use dq_memory::{MemoryStore, Queue, Topic};
    ///
    /// const INDEX: Topic<u64> = Topic::new("documents.index");
    /// const SECOND: Duration = Duration::from_secs(1);
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() -> dq_memory::Result<()> {
    /// let queue = Queue::new(MemoryStore::new());
    /// let edited = || queue.send(&INDEX, &17).id(17).debounce(5 * SECOND, 8 * SECOND);
    ///
    /// let first = edited().await?;
    /// tokio::time::sleep(4 * SECOND).await;
    /// assert_eq!(edited().await?.due, first.due + 3 * SECOND);
    /// # Ok(()) }
    /// ```
    pub fn debounce(self, quiet: Duration, max_wait: Duration) -> Self {
        self.edit(|draft| Debounce::new(quiet, max_wait).map(|debounce| draft.debounce = Some(debounce)))
    }

    async fn run(self) -> Result<Receipt> {
        let draft = self.draft?;
        let mut operation = self.queue.outboxes().begin(&draft.topic, draft.id.as_ref()).await?;
        match draft.into_write(&self.queue).await? {
            Write::Put(put) => {
                let receipt = Receipt::of_put(put.id.clone(), operation.put(put).await?)?;
                receipt.count(&operation.outbox.meter);
                Ok(receipt)
            }
            rare => carry_out(rare, &self.queue, operation).await,
        }
    }
}

/// Boxed, so that it does not enlarge every send's future.
pub(super) fn carry_out(write: Write, queue: &Queue, operation: Operation) -> BoxFuture<'_, Result<Receipt>> {
    Box::pin(async move {
        let topic = operation.outbox.topic.clone();
        write.carry_out(queue, &topic, Access::Store(operation)).await
    })
}

impl IntoFuture for SendBuilder {
    type Output = Result<Receipt>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

impl Sealed for SendBuilder {}

#[async_trait]
impl WriteThrough for SendBuilder {
    type Output = Receipt;

    fn store(&self) -> &dyn Store {
        &*self.queue.client().store
    }

    async fn write_through(self, writer: &mut dyn Writer) -> Result<Receipt> {
        let draft = self.draft?;
        let topic = draft.topic.clone();
        let write = draft.into_write(&self.queue).await?;
        write.carry_out(&self.queue, &topic, Access::Transaction(writer, &topic)).await
    }
}

impl fmt::Debug for SendBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = self.draft.as_ref().map(|draft| (&draft.topic, &draft.id));
        f.debug_tuple("SendBuilder").field(&address).finish_non_exhaustive()
    }
}
