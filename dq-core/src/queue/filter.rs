//! Saying which messages are meant.

use std::fmt::Display;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use super::scan::Source;
use super::{Message, Queue, Status};
use crate::store::{Shelf, Timestamp, Wanted};
use crate::{Error, Group, MessageModel, Reason, Result};

/// Which messages [`Queue::select`](crate::Queue::select) means. A message must meet every condition.
///
/// Several statuses, models or reasons mean any of them. A filter with no condition is refused, and so is empty text:
/// only [`all`](Self::all) means everything.
///
/// ```
/// use dq_core::{Filter, Reason};
///
/// let timed_out = Filter::new().header("tenant", "eu").reason(Reason::RetriesExhausted).error("timed out");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use = "pass it to `Queue::select`"]
pub struct Filter {
    is_all: bool,
    statuses: Vec<Status>,
    models: Vec<MessageModel>,
    group: Option<String>,
    id_prefix: Option<String>,
    headers: Vec<(String, String)>,
    reasons: Vec<Reason>,
    error: Option<String>,
    due: Option<Range<SystemTime>>,
}

impl Filter {
    /// A filter that still needs a condition.
    pub fn new() -> Self {
        Self::default()
    }

    /// Every message, unless conditions are added.
    pub fn all() -> Self {
        Self { is_all: true, ..Self::default() }
    }

    /// Live messages with this status. A series that was redefined or triggered during its running occurrence may be
    /// missed until that ends.
    pub fn status(mut self, status: Status) -> Self {
        self.statuses.push(status);
        self
    }

    /// Messages that were sent in this way.
    pub fn model(mut self, model: MessageModel) -> Self {
        self.models.push(model);
        self
    }

    /// Messages of this group. Live ones are found without reading others, and come in the group's order.
    pub fn group(self, group: impl Display) -> Self {
        Self { group: Some(group.to_string()), ..self }
    }

    /// Messages whose id starts with this.
    pub fn id_prefix(self, prefix: impl Into<String>) -> Self {
        Self { id_prefix: Some(prefix.into()), ..self }
    }

    /// Messages that have this header, with exactly this value.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Messages that were parked for this reason.
    pub fn reason(mut self, reason: Reason) -> Self {
        self.reasons.push(reason);
        self
    }

    /// Messages whose last error contains this text, in the same case.
    pub fn error(self, text: impl Into<String>) -> Self {
        Self { error: Some(text.into()), ..self }
    }

    /// Live messages that are next due within these times. They are found without reading those before them.
    pub fn due(self, times: Range<SystemTime>) -> Self {
        Self { due: Some(times), ..self }
    }

    /// Checks it for one shelf, and says where its matches are.
    pub(super) async fn source(&self, queue: &Queue, shelf: Shelf) -> Result<Source> {
        let is_empty = |text: &Option<String>| text.as_deref() == Some("");
        let why = match shelf {
            _ if *self == Self::default() => "it has no condition; `Filter::all()` means every message",
            _ if is_empty(&self.id_prefix) => "the id prefix is empty",
            _ if is_empty(&self.error) => "the error text is empty",
            _ if self.headers.iter().any(|(name, _)| name.is_empty()) => "a header's name is empty",
            Shelf::Live if !self.reasons.is_empty() => "only parked messages have a reason",
            Shelf::Parked if !self.statuses.is_empty() => "parked messages have no status",
            Shelf::Parked if self.due.is_some() => "parked messages are not due",
            _ => {
                return Ok(match self.group.as_ref().map(Group::new).transpose()? {
                    _ if shelf != Shelf::Live => Source::Shelf(shelf),
                    None => Source::Live(self.wanted(queue).await?),
                    group => Source::Lines(group),
                });
            }
        };
        Err(Error::invalid("filter", why))
    }

    async fn wanted(&self, queue: &Queue) -> Result<Wanted> {
        /// The time here is an estimate, and the store's goes on.
        const MARGIN: Duration = Duration::from_secs(1);
        let all = Timestamp::MIN..Timestamp::MAX;
        let mut range = self.due.clone().map_or(all.clone(), |due| due.start.into()..due.end.into());
        let is_only = |some: &[Status]| {
            !self.statuses.is_empty() && self.statuses.iter().all(|status| some.contains(status))
        };
        if is_only(&[Status::Running]) {
            return Ok(Wanted::Leased);
        } else if is_only(&[Status::Waiting]) {
            range.start = range.start.max(queue.client().recent_now().await? - MARGIN);
        } else if is_only(&[Status::Due, Status::Running]) {
            range.end = range.end.min(queue.client().recent_now().await? + MARGIN);
        }
        Ok(if range == all {
            Wanted::All
        } else {
            Wanted::DueIn(range.start.round_up()..=range.end.round_up())
        })
    }

    pub(super) fn matches<T>(&self, message: &Message<T>, shelf: Shelf) -> bool {
        fn allows<V: PartialEq>(list: &[V], value: Option<V>) -> bool {
            list.is_empty() || value.is_some_and(|value| list.contains(&value))
        }

        let id = if shelf == Shelf::Parked { message.original_id() } else { message.id() };
        allows(&self.statuses, Some(message.status()))
            && self.due.as_ref().is_none_or(|times| times.contains(&message.due()))
            && allows(&self.models, message.model())
            && allows(&self.reasons, Some(message.failure().reason))
            && self.group.as_deref().is_none_or(|name| message.group().is_some_and(|group| group == name))
            && self.id_prefix.as_ref().is_none_or(|prefix| id.as_str().starts_with(prefix))
            && self.headers.iter().all(|(name, value)| message.headers().get(name) == Some(value))
            && self
                .error
                .as_ref()
                .is_none_or(|text| message.last_error().is_some_and(|error| error.contains(text)))
    }
}
