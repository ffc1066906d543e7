//! Pages and counts.

use std::convert::Infallible;
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use super::{MAX_BATCH, MAX_BATCH_BYTES, Timestamp};

/// Where a listing continues. Only the store that made it can read it. A store refuses one that it cannot read.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(transparent)]
pub struct Cursor(String);

impl Cursor {
    /// A cursor from its text.
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// The cursor as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl FromStr for Cursor {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self::new(text))
    }
}

/// Which page to read. The default is the first hundred items.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PageRequest {
    /// The previous page's [`next`](Page::next), or `None` for the first page.
    pub after: Option<Cursor>,
    /// The most items to return: 1 to 1,000.
    pub limit: usize,
    /// Add no further record once the bodies and states on the page add up to this. The first is added regardless.
    pub max_bytes: usize,
    /// For a store's author: which live records dq-core will keep. It sets this itself, from a filter.
    pub wanted: Wanted,
}

/// Which live records a listing needs. A store may leave others out where its indexes make that quick, or ignore this.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wanted {
    /// Every record.
    #[default]
    All,
    /// Those with a due time in this range of whole milliseconds.
    DueIn(RangeInclusive<Timestamp>),
    /// Those with a lease.
    Leased,
}

impl PageRequest {
    /// The first page, of up to `limit` items. The limit is kept within 1 to 1,000.
    pub fn first(limit: usize) -> Self {
        Self {
            after: None,
            limit: limit.clamp(1, MAX_BATCH),
            max_bytes: MAX_BATCH_BYTES,
            wanted: Wanted::All,
        }
    }

    /// The page that follows `cursor`.
    #[must_use]
    pub fn after(self, cursor: Cursor) -> Self {
        Self { after: Some(cursor), ..self }
    }

    /// Sets the byte limit.
    #[must_use]
    pub fn with_max_bytes(self, max_bytes: usize) -> Self {
        Self { max_bytes, ..self }
    }
}

impl Default for PageRequest {
    fn default() -> Self {
        Self::first(100)
    }
}

/// Part of a listing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page<T> {
    /// The items. A page may be short, even empty, without being the last.
    pub items: Vec<T>,
    /// Where the listing continues, or `None` at its end.
    pub next: Option<Cursor>,
}

impl<T> Page<T> {
    /// A page from its parts.
    pub fn new(items: Vec<T>, next: Option<Cursor>) -> Self {
        Self { items, next }
    }
}

/// How far to count.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StatsRequest {
    /// A store for which counting is linear may stop each count here and answer [`Count::AtLeast`].
    pub cap: u64,
    /// The ends of the spans for [`Stats::ahead`], from now: whole milliseconds, rising, and at most
    /// [`MAX_SPANS`](Self::MAX_SPANS).
    pub ahead: Vec<Duration>,
    /// Whether to fill in the fields of [`Stats`] from `latest_due` on.
    pub details: bool,
}

impl StatsRequest {
    /// The most spans in one request.
    pub const MAX_SPANS: usize = 120;

    /// Counts exactly below `cap`, which may be zero.
    pub fn new(cap: u64) -> Self {
        Self { cap, ahead: Vec::new(), details: false }
    }

    /// Sets the spans.
    #[must_use]
    pub fn with_ahead(self, ahead: Vec<Duration>) -> Self {
        Self { ahead, ..self }
    }

    /// Asks for [`details`](Self::details).
    #[must_use]
    pub fn with_details(self) -> Self {
        Self { details: true, ..self }
    }
}

impl Default for StatsRequest {
    fn default() -> Self {
        Self::new(100_000)
    }
}

/// How many records a topic has. Each live record is in exactly one of the first three counts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Records with no lease that are due later.
    pub waiting: Count,
    /// Records that are due and have no live lease.
    pub due: Count,
    /// Records with a live lease or assignment.
    pub running: Count,
    /// Records on the parked shelf.
    pub parked: Count,
    /// The earliest due time among the records counted as `due`. A store may look at only the first
    /// [`MAX_BATCH`] ended leases for it.
    pub oldest_due: Option<Timestamp>,
    /// Whether the topic is paused.
    pub paused: bool,
    /// For each span of [`StatsRequest::ahead`], the records counted as `waiting` that are due after the previous end
    /// and no later than this one. Where counting is linear, the cap is for all spans together, earliest first, and the
    /// span in which it is reached and all later ones are [`Count::AtLeast`].
    ///
    /// A store may leave this empty. dq-core then counts by listing.
    pub ahead: Vec<Count>,
    /// A [detail](StatsRequest::details): the latest due time among the records counted as `waiting`, or any time up to now if there
    /// is none. A bulk cancel spares what is later sent beyond it. A store may leave it out.
    pub latest_due: Option<Timestamp>,
    /// A detail: when the topic's [throttle](super::Throttle::Topic) ends, if that is after now.
    pub throttled_until: Option<Timestamp>,
    /// A detail: when the topic's total rate next allows a record, rounded up, if that is after now.
    pub rate_allows_at: Option<Timestamp>,
}

/// A number of messages. It is displayed as `12`, or as `100000+` where counting stopped early.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Count {
    /// There are this many.
    Exactly(u64),
    /// Counting stopped here.
    AtLeast(u64),
}

impl Count {
    /// The number, exact or not.
    pub fn get(self) -> u64 {
        match self {
            Self::Exactly(count) | Self::AtLeast(count) => count,
        }
    }

    /// Whether counting went to the end.
    pub fn is_exact(self) -> bool {
        matches!(self, Self::Exactly(_))
    }
}

impl Default for Count {
    fn default() -> Self {
        Self::Exactly(0)
    }
}

impl PartialEq<u64> for Count {
    fn eq(&self, other: &u64) -> bool {
        *self == Self::Exactly(*other)
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exactly(count) => count.fmt(f),
            Self::AtLeast(count) => f.pad(&format!("{count}+")),
        }
    }
}
