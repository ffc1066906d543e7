//! What a store with [`Capabilities::history`](super::Capabilities::history) keeps of ended attempts.

use std::time::Duration;

use bytes::Bytes;

use super::{Group, Id, Timestamp};

/// How much history a topic keeps. The default is [`OFF`](Self::OFF).
///
/// While it is on, a store appends to the topic's history, in the same atomic step and in the order given:
///
/// - the [entries](super::Settlement::entries) of each settlement that applies;
/// - for each [cancel](super::Remove::is_cancel) that deletes a live record, an entry with its id and group and no data;
/// - those of [`HistoryUpdate::Add`].
///
/// Entries decide nothing. They cost calls that read or claim records nothing, and a store that has no room for them
/// drops them and carries out the rest of the call.
///
/// # Trimming
///
/// An entry is *surplus* once `age` has passed since its time, or once `limit` later ones exist. A store deletes only
/// surplus entries, oldest first, and a bounded number in any call. Calls that append also delete, at least as fast as
/// they append, though they may let up to about [`MAX_BATCH`](super::MAX_BATCH) gather first. [`HistoryUpdate::Trim`]
/// deletes the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retention {
    /// How long an entry is kept, in whole milliseconds: up to a century.
    pub age: Duration,
    /// How many entries are kept: up to [`MAX_LIMIT`](Self::MAX_LIMIT).
    pub limit: u64,
}

impl Retention {
    /// Nothing is appended, and every entry is surplus. A store may delete them all at once.
    pub const OFF: Self = Self { age: Duration::ZERO, limit: 0 };
    /// The highest limit.
    pub const MAX_LIMIT: u64 = 1_000_000_000;

    /// A retention from its parts, which is [`OFF`](Self::OFF) if either is zero. The age is rounded up.
    pub fn new(age: Duration, limit: u64) -> Self {
        match (Timestamp::MIN + age).round_up().since(Timestamp::MIN) {
            age if age.is_zero() || limit == 0 => Self::OFF,
            age => Self { age, limit },
        }
    }

    /// Whether entries are kept.
    pub fn is_on(self) -> bool {
        self != Self::OFF
    }
}

/// An entry to append to a topic's history.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NewEntry {
    /// The id that it is found by, which need not be a record's.
    pub id: Id,
    /// Its message's group.
    pub group: Option<Group>,
    /// Opaque bytes: at most 2 KiB, and none for a cancel.
    pub data: Bytes,
}

impl NewEntry {
    /// An entry from its parts.
    pub fn new(id: Id, group: Option<Group>, data: Bytes) -> Self {
        Self { id, group, data }
    }
}

/// An entry of a topic's history.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredEntry {
    /// The store's time when it was appended, rounded down to a millisecond.
    pub at: Timestamp,
    /// What was appended.
    pub entry: NewEntry,
}

impl StoredEntry {
    /// An entry that was appended at `at`.
    pub fn new(at: Timestamp, entry: NewEntry) -> Self {
        Self { at: Timestamp::from_millis(at.as_millis()), entry }
    }
}

/// A change to a topic's history, or none.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HistoryUpdate {
    /// Change nothing.
    Read,
    /// Replace the retention. While that is on, the topic is [listed](super::Store::topics).
    Declare(Retention),
    /// Delete some surplus entries: up to about [`MAX_BATCH`](super::MAX_BATCH).
    Trim,
    /// Append up to [`MAX_BATCH`](super::MAX_BATCH) entries, for attempts that no settlement ended.
    Add(Vec<NewEntry>),
}

/// How a topic's history stands.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct HistoryState {
    /// The last declaration.
    pub retention: Retention,
    /// After a trim: when the oldest entry becomes surplus, which is not after now if it is already, or `None` if there
    /// is no entry. It means nothing after another update.
    pub next_trim: Option<Timestamp>,
}

impl HistoryState {
    /// A state from its parts.
    pub fn new(retention: Retention, next_trim: Option<Timestamp>) -> Self {
        Self { retention, next_trim }
    }
}
