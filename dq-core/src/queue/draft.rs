//! A message that is being put together, and the checks on it.

use std::time::{Duration, SystemTime};

use bytes::Bytes;

use super::access::Access;
use super::debounce::Debounce;
use super::{Queue, Receipt, Sent};
use crate::message::{Envelope, Model, Progress, Segments};
use crate::store::{Condition, Grouping, Put, Remove, Removed, Timestamp, When};
use crate::wire::{encode_body, encode_state};
use crate::{AnyTopic, Codec, Error, Group, Headers, Id, Priority, Result, TopicName, panics};

/// A due time as the caller gave it.
#[derive(Clone, Copy, Debug)]
pub(super) enum Due {
    After(Duration),
    At(SystemTime),
}

impl Due {
    /// This time, if it is within the limit.
    pub(super) fn checked(self, queue: &Queue) -> Result<When> {
        let setter = match self {
            Self::After(_) => "after",
            Self::At(_) => "at",
        };
        self.plus(Duration::ZERO, setter, queue)
    }

    /// This time plus `offset`, if that is within the limit. Otherwise the error names `setter`.
    fn plus(self, offset: Duration, setter: &'static str, queue: &Queue) -> Result<When> {
        let last = SystemTime::from(Timestamp::MAX);
        let when = match self {
            Self::At(time) => {
                time.checked_add(offset).filter(|&time| time <= last).map(|time| When::At(time.into()))
            }
            Self::After(delay) => {
                delay.checked_add(offset).filter(|&delay| ends_in_time(delay, queue)).map(When::After)
            }
        };
        when.ok_or_else(|| Error::invalid(setter, "the due time is after the year 9999, which is the limit"))
    }
}

fn ends_in_time(delay: Duration, queue: &Queue) -> bool {
    const SURELY: Duration = Duration::from_hours(24 * 366);
    let now = || queue.client().clock.now().unwrap_or_else(|| SystemTime::now().into());
    delay <= SURELY || delay <= Timestamp::MAX.since(now())
}

#[derive(Debug)]
pub(super) struct Draft {
    pub topic: TopicName,
    pub id: Option<Id>,
    pub payload: Vec<u8>,
    pub headers: Headers,
    pub model: Model,
    pub due: Option<Due>,
    /// What the leads of `segments_before` count back from.
    pub event: Option<SystemTime>,
    pub if_absent: bool,
    pub group: Option<Group>,
    pub priority: Priority,
    pub expires_after: Option<Duration>,
    pub debounce: Option<Debounce>,
}

/// What a draft asks of the store.
pub(super) enum Write {
    Put(Put),
    /// The put's due time and state depend on what is stored.
    Debounced(Box<(Put, Debounce)>),
    /// Every lead is past. This is the receipt unless the removal finds a message.
    Nothing(Receipt, Option<Remove>),
}

impl Write {
    pub(super) async fn carry_out(
        self,
        queue: &Queue,
        topic: &TopicName,
        mut access: Access<'_>,
    ) -> Result<Receipt> {
        let receipt = match self {
            Self::Put(put) => Receipt::of_put(put.id.clone(), access.put(put).await?)?,
            Self::Debounced(both) => both.1.send(queue, &mut access, both.0).await?,
            Self::Nothing(receipt, Some(remove)) => receipt.after_removal(access.remove(remove).await?),
            Self::Nothing(receipt, None) => receipt,
        };
        receipt.count(&queue.outboxes().open(topic).meter);
        Ok(receipt)
    }
}

impl Draft {
    pub(super) fn new<A: AnyTopic>(queue: &Queue, topic: &A, payload: &A::Payload) -> Result<Box<Self>> {
        let topic = topic.topic_name()?;
        let payload = panics::in_codec(|| A::Codec::encode(payload)).map_err(Error::Encode)?;
        if payload.len() > queue.max_payload() {
            let why =
                format!("it has {} bytes; the limit (max_payload) is {}", payload.len(), queue.max_payload());
            return Err(Error::invalid("payload", why));
        }
        let (headers, model, group, priority) = Default::default();
        Ok(Box::new(Self {
            topic,
            id: None,
            payload,
            headers,
            model,
            due: None,
            event: None,
            if_absent: false,
            group,
            priority,
            expires_after: None,
            debounce: None,
        }))
    }

    pub(super) fn body(&self, queue: &Queue) -> Result<Bytes> {
        self.headers.check_as("header")?;
        Ok(encode_body(
            &self.model,
            &self.headers,
            self.expires_after,
            &self.payload,
            queue.settings().compression_of(&self.topic),
        ))
    }

    pub(super) fn has_same_body_as(&self, other: &Envelope) -> bool {
        let Envelope { model, headers, expires_after, payload } = other;
        (model, headers, *expires_after, &**payload)
            == (&self.model, &self.headers, self.expires_after, &*self.payload)
    }

    fn check_debounce(&self, debounce: Debounce, queue: &Queue) -> Result<()> {
        let why = if self.id.is_none() {
            "it needs an `id`"
        } else if self.due.is_some() {
            "it cannot go with `after` or `at`"
        } else if self.if_absent {
            "it cannot go with `if_absent`"
        } else if self.model != Model::Single {
            "it cannot go with segments"
        } else {
            return Due::After(debounce.quiet).plus(Duration::ZERO, "debounce", queue).map(drop);
        };
        Err(Error::invalid("debounce", why))
    }

    /// `None` for a plain message, which every store takes.
    pub(super) fn grouping(&self, queue: &Queue) -> Result<Option<Box<Grouping>>> {
        let Some(grouping) = Grouping::new(self.group.clone(), self.priority) else { return Ok(None) };
        queue.client().require_groups()?;
        Ok(Some(grouping))
    }

    pub(super) async fn into_write(mut self: Box<Self>, queue: &Queue) -> Result<Write> {
        let (body, grouping) = (self.body(queue)?, self.grouping(queue)?);
        if let Some(debounce) = self.debounce {
            self.check_debounce(debounce, queue)?;
        }
        let id = self.id.take().unwrap_or_else(|| queue.client().entropy.id());
        let start = self.due.unwrap_or(Due::After(Duration::ZERO));
        let (due, state) = match (&self.model, self.event) {
            (Model::Segmented(leads), Some(event)) => {
                if self.due.is_some() {
                    return Err(Error::invalid("segments_before", "it cannot go with `after` or `at`"));
                }
                let event =
                    Due::At(event).plus(Duration::ZERO, "segments_before", queue)?.resolve(Timestamp::MIN);
                // Boxed, so that a rare call does not enlarge every send's future.
                let now = Box::pin(queue.client().recent_now()).await?;
                match first_lead(leads, event, now) {
                    Ok((segment, due)) => {
                        (When::At(due), encode_state(&Progress { segment, ..Progress::default() }))
                    }
                    Err(last) => {
                        let remove = (!self.if_absent).then(|| Remove::cancel(id.clone()));
                        let receipt =
                            Receipt { id, due: last.into(), outcome: Sent::Past, was_running: false };
                        return Ok(Write::Nothing(receipt, remove));
                    }
                }
            }
            (Model::Segmented(segments), None) => {
                start.checked(queue)?;
                start.plus(segments.offsets().next_back().unwrap_or_default(), "segments", queue)?;
                (start.plus(segments.offsets().next().unwrap_or_default(), "segments", queue)?, Bytes::new())
            }
            _ => (start.checked(queue)?, Bytes::new()),
        };
        let condition = if self.if_absent { Condition::IfAbsent } else { Condition::Always };
        let put = Put::new(id, queue.client().entropy.stamp(), due, body)
            .with_state(state)
            .with_condition(condition)
            .with_grouping(grouping);
        Ok(match self.debounce {
            Some(debounce) => Write::Debounced(Box::new((put, debounce))),
            None => Write::Put(put),
        })
    }
}

/// The index and due time of the first lead that is not past, or else the due time of the last.
fn first_lead(leads: &Segments, event: Timestamp, now: Timestamp) -> Result<(u32, Timestamp), Timestamp> {
    let mut dues = (0..).zip(leads.offsets().map(|lead| event - lead));
    dues.find(|&(_, due)| due >= now).ok_or_else(|| event - leads.offsets().next_back().unwrap_or_default())
}

impl Receipt {
    pub(super) fn after_removal(self, removed: Removed) -> Self {
        match removed {
            Removed::Deleted { was_running } => Self { outcome: Sent::PastAndRemoved, was_running, ..self },
            Removed::Absent | Removed::Busy => self,
        }
    }
}
