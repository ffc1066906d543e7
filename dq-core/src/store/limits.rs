//! The requests and answers of [`Store::limits`](super::Store::limits) and [`Store::groups`](super::Store::groups).

use super::{Count, Group, Timestamp};
use crate::Rate;

/// What a topic's claims obey, across all workers. The default is no limit at all.
///
/// The group limits apply to each group on its own, over all priorities, and the total ones to all records. A change
/// applies to the records that are stored, and takes no permit away. See [`Grouping`](super::Grouping) for those.
///
/// # Rates
///
/// For each rate a store keeps one time, up to which it is *booked*. A record may be taken while that is at most
/// [`Rate::tolerance`] after now. Taking it moves that time, or now if that is later, on by [`Rate::interval`].
///
/// At 5 a second with a burst of 2, the interval and the tolerance are both 200 ms:
///
/// | ms | a claim takes | booked until |
/// | --- | --- | --- |
/// | 0 | two records | 400 |
/// | 100 | none, and answers "next at 200" | 400 |
/// | 200 | one | 600 |
///
/// A call whose settlements [refund](super::Terms::refund) `n` records moves the time back by `n` intervals, less what
/// has passed since the earliest of their claims. Giving that back too could let more through than the rate allows.
/// When a rate changes, the time is cut to the new interval plus tolerance after now.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Limits {
    /// One message of a group runs at a time, and it keeps its place until it is done or parked.
    pub ordered: bool,
    /// How many messages of one group run at once.
    pub group_concurrency: Option<u32>,
    /// How often messages of one group start.
    pub group_rate: Option<Rate>,
    /// How many messages of the topic run at once.
    pub total_concurrency: Option<u32>,
    /// How often messages of the topic start.
    pub total_rate: Option<Rate>,
}

impl Limits {
    /// Whether it limits nothing.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// An operator's limits for one group or for the totals. Each field that is set beats the declared one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Override {
    /// It never lifts [`Limits::ordered`].
    pub concurrency: Option<u32>,
    /// The rate.
    pub rate: Option<Rate>,
}

impl Override {
    /// An override from its parts.
    pub fn new(concurrency: Option<u32>, rate: Option<Rate>) -> Self {
        Self { concurrency, rate }
    }

    /// This override, with gaps filled from `fallback`.
    #[must_use]
    pub fn or(self, fallback: Self) -> Self {
        Self::new(self.concurrency.or(fallback.concurrency), self.rate.or(fallback.rate))
    }

    /// Whether it overrides nothing.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// A change to a topic's limits, or none. Every one is safe to repeat.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LimitsUpdate {
    /// Change nothing, and answer with this group's override too.
    Read(Option<Group>),
    /// Replace the declared limits whole.
    Declare(Limits),
    /// Set the fields that are given in the override of a group, or else of the totals.
    Override(Option<Group>, Override),
    /// Delete the override of a group, or else of the totals.
    ClearOverride(Option<Group>),
    /// Stop the claims of a group, which need not exist yet. Nothing but a resume ends that.
    Pause(Group),
    /// End a group's pause and its throttle.
    Resume(Group),
}

impl LimitsUpdate {
    /// The group that it names.
    pub fn group(&self) -> Option<&Group> {
        match self {
            Self::Read(group) | Self::Override(group, _) | Self::ClearOverride(group) => group.as_ref(),
            Self::Pause(group) | Self::Resume(group) => Some(group),
            Self::Declare(_) => None,
        }
    }
}

/// A topic's limits as its store holds them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredLimits {
    /// The last declaration.
    pub declared: Limits,
    /// The override of the totals.
    pub total_override: Override,
    /// The override of [the update's group](LimitsUpdate::group).
    pub group_override: Override,
}

impl StoredLimits {
    /// What holds for that group, or for any that has no override. Under `ordered` its concurrency is 1.
    pub fn effective(&self) -> Limits {
        let Self { declared, total_override: total, group_override: group } = self;
        Limits {
            ordered: declared.ordered,
            group_concurrency: declared
                .ordered
                .then_some(1)
                .or(group.concurrency)
                .or(declared.group_concurrency),
            group_rate: group.rate.or(declared.group_rate),
            total_concurrency: total.concurrency.or(declared.total_concurrency),
            total_rate: total.rate.or(declared.total_rate),
        }
    }
}

/// How a group stands. A store lists those that have a live record, a permit, a pause, an override or a throttle.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupState {
    /// Its name.
    pub group: Group,
    /// Records in its lines that are due later. A store may stop counting a group's lines after 1,000 records.
    pub waiting: Count,
    /// Records in its lines that are due.
    pub due: Count,
    /// Its permits.
    pub running: u64,
    /// Whether it is paused.
    pub paused: bool,
    /// The earliest due time among the heads of its lines.
    pub head_due: Option<Timestamp>,
    /// When its throttle ends, if that is after now.
    pub throttled_until: Option<Timestamp>,
    /// When its rate next allows a record, rounded up, if that is after now.
    pub rate_allows_at: Option<Timestamp>,
    /// Its override.
    pub limits: Override,
}

impl GroupState {
    /// A group with nothing in it.
    pub fn new(group: Group) -> Self {
        let (waiting, due, running, paused, head_due, throttled_until, rate_allows_at, limits) =
            Default::default();
        Self { group, waiting, due, running, paused, head_due, throttled_until, rate_allows_at, limits }
    }
}
