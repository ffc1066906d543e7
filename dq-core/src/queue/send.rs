//! Sending one message.

use std::fmt::{self, Display};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use futures::future::BoxFuture;

use super::draft::{Draft, Due, Write};
use super::{Queue, Receipt};
use crate::client::Operation;
use crate::message::{Direction, Model, Segments};
use crate::store::{Remove, Sealed, Shelf, WriteThrough, Writer};
use crate::{AnyTopic, Codec, Group, Headers, Id, Priority, Result, Store, Topic, panics};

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
    /// again debounces. The replacement is a new message, and may start while the old one's handler still runs.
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

    async fn run(self) -> Result<Receipt> {
        let draft = self.draft?;
        let mut operation = self.queue.outboxes().begin(&draft.topic, draft.id.as_ref()).await?;
        match draft.into_write(&self.queue).await? {
            Write::Put(put) => {
                let receipt = Receipt::of_put(put.id.clone(), operation.put(put).await?)?;
                receipt.count(&operation.outbox.meter);
                Ok(receipt)
            }
            Write::Nothing(receipt, remove) => {
                Box::pin(remove_outdated(&mut operation, receipt, remove)).await
            }
        }
    }
}

pub(super) async fn remove_outdated(
    operation: &mut Operation,
    receipt: Receipt,
    remove: Option<Remove>,
) -> Result<Receipt> {
    match remove {
        Some(remove) => Ok(receipt.after_removal(operation.remove(Shelf::Live, remove).await?)),
        None => Ok(receipt),
    }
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
        let receipt = match draft.into_write(&self.queue).await? {
            Write::Put(put) => Receipt::of_put(put.id.clone(), writer.put(&topic, &put).await?.value)?,
            Write::Nothing(receipt, Some(remove)) => {
                receipt.after_removal(writer.remove(&topic, &remove).await?.value)
            }
            Write::Nothing(receipt, None) => receipt,
        };
        receipt.count(&self.queue.outboxes().open(&topic).meter);
        Ok(receipt)
    }
}

impl fmt::Debug for SendBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = self.draft.as_ref().map(|draft| (&draft.topic, &draft.id));
        f.debug_tuple("SendBuilder").field(&address).finish_non_exhaustive()
    }
}
