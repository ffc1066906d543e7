//! Registering a recurring message.

use std::fmt::Display;

use futures::future::BoxFuture;

use super::draft::Draft;
use super::{Queue, Receipt, SendBuilder, Sent};
use crate::message::{Model, Progress};
use crate::policy::{first_occurrence, redefine};
use crate::store::{Condition, Put, PutResult, Shelf, When};
use crate::wire::{self, Unreadable, encode_state};
use crate::{Codec, Error, Id, Priority, Result, Schedule, Topic};

impl Queue {
    /// Delivers `payload` at every time of `schedule`, once across all workers and never overlapping.
    ///
    /// Every instance may call this at every start. If the series `name` is stored with the same schedule, payload,
    /// headers, group and priority, nothing changes. Otherwise it is redefined, and an overdue or running occurrence
    /// is neither lost nor overlapped. Occurrences that were missed collapse into one. [`cancel`](Self::cancel) with the
    /// name, or [`Outcome::finish`](crate::Outcome::finish), ends the series.
    ///
    /// ```
    /// use dq_memory::{MemoryStore, Queue, Sent, Topic};
    ///
    /// const REPORT: Topic<String> = Topic::new("reports");
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> dq_memory::Result<()> {
    /// let queue = Queue::new(MemoryStore::new());
    /// for outcome in [Sent::Created, Sent::Kept] {
    ///     let nightly = queue.repeat(&REPORT, "nightly", "0 3 * * *".parse()?, &"sales".into()).await?;
    ///     assert_eq!(nightly.outcome, outcome);
    /// }
    /// # Ok(()) }
    /// ```
    pub fn repeat<T: 'static, C: Codec<T>>(
        &self,
        topic: &Topic<T, C>,
        name: impl Display,
        schedule: Schedule,
        payload: &T,
    ) -> RepeatBuilder {
        let send = SendBuilder { queue: self.clone(), draft: Draft::new(self, topic, payload) };
        RepeatBuilder {
            send: send.set(|draft| draft.model = Model::Recurring(schedule.clone())),
            id: Id::new(name),
            schedule,
        }
    }
}

/// A series that is registered when this is awaited, which gives a [`Receipt`].
#[derive(Debug)]
#[must_use = "nothing is registered until this is awaited"]
pub struct RepeatBuilder {
    send: SendBuilder,
    id: Result<Id>,
    schedule: Schedule,
}

impl RepeatBuilder {
    /// Adds a header, which every occurrence carries.
    pub fn header(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        Self { send: self.send.header(name, value), ..self }
    }

    /// See [`SendBuilder::group`].
    pub fn group(self, group: impl Display) -> Self {
        Self { send: self.send.group(group), ..self }
    }

    /// See [`SendBuilder::priority`].
    pub fn priority(self, priority: Priority) -> Self {
        Self { send: self.send.priority(priority), ..self }
    }

    async fn run(self) -> Result<Receipt> {
        let (queue, draft, id) = (self.send.queue, self.send.draft?, self.id?);
        let (body, grouping) = (draft.body(&queue)?, draft.grouping(&queue)?);
        let mut operation = queue.outboxes().begin(&draft.topic, Some(&id)).await?;
        loop {
            let reply = operation.get(Shelf::Live, &id).await?;
            let (mut condition, mut under_way, mut grouping) = (Condition::IfAbsent, None, grouping.clone());
            if let Some(record) = &reply.value {
                condition = Condition::IfUnchanged(record.version());
                let is_same_line =
                    (record.group(), record.priority()) == (draft.group.as_ref(), draft.priority);
                match wire::open(record, queue.max_payload()) {
                    (Ok(old), _)
                        if is_same_line
                            && (&old.model, &old.headers, &*old.payload)
                                == (&draft.model, &draft.headers, &*draft.payload) =>
                    {
                        return Ok(Receipt {
                            id,
                            due: record.due.into(),
                            outcome: Sent::Kept,
                            was_running: false,
                        });
                    }
                    (Ok(old), progress) if matches!(old.model, Model::Recurring(_)) => {
                        under_way = redefine(record, progress, reply.now);
                        if let Some((due, _)) = under_way
                            && is_same_line
                            && queue.client().keeps_its_place(&draft.topic, record, When::At(due)).await?
                        {
                            grouping.clone_from(&record.grouping);
                        }
                    }
                    (Ok(_), _) => {}
                    (Err(Unreadable::Damaged(_)), _) => condition = Condition::Always,
                    (Err(problem), _) => return Err(Error::Decode(problem.into())),
                }
            }
            let first = first_occurrence(&self.schedule, reply.now)?;
            let (due, progress) = under_way.unwrap_or((first, Progress::default()));
            let put = Put::new(id.clone(), queue.client().entropy.stamp(), When::At(due), body.clone())
                .with_grouping(grouping);
            let result =
                operation.put(put.with_state(encode_state(&progress)).with_condition(condition)).await?;
            if !matches!(result, PutResult::Kept { .. } | PutResult::Changed) {
                return Receipt::of_put(id, result).inspect(|receipt| receipt.count(&operation.outbox.meter));
            }
        }
    }
}

impl IntoFuture for RepeatBuilder {
    type Output = Result<Receipt>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}
