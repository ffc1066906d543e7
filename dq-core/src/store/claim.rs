//! The request and answer of [`Store::claim`](super::Store::claim).

use std::time::Duration;

use super::{MAX_BATCH_BYTES, NodeId, Record, Retention, Timestamp, Token};

/// A worker's request for records.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Claim {
    /// The node that claims. The claim takes its assignments.
    pub node: NodeId,
    /// Random, and different for every claim.
    pub token: Token,
    /// The most records to take.
    pub limit: usize,
    /// Take no further record once the bodies and states taken add up to this. The first is taken regardless.
    pub max_bytes: usize,
    /// How long the leases last.
    pub lease: Duration,
    /// Which records to consider.
    pub scope: Scope,
    /// A low-water mark: the store need not look at records due before it, except for the node's assignments.
    /// Ignoring it is always safe. A claim of zero must ignore it.
    ///
    /// It spares a store the deleted rows that linger at the start of an index. **Invariant:** whatever can be claimed
    /// below a worker's mark is on its way to that worker as a [`Hint`](super::Hint), or is found by its next claim of
    /// zero. Both lower the mark.
    ///
    /// | time | what happens | mark |
    /// | --- | --- | --- |
    /// | 100 | a claim takes all that is due, and answers with [`Claimed::mark`] 100 | 100 |
    /// | 110 | a record is put with the due time 50, and its hint arrives | 50 |
    /// | 111 | a claim looks from 50 on, and takes it | 111 |
    /// | 900 | the lease of a record that was due at 20 ends, which sends no hint | 111 |
    /// | 1000 | a claim of zero looks from the start, and answers with [`Claimed::next`] 20 | 20 |
    pub mark: Timestamp,
    /// The [`Claimed::tiebreak`] that came with the mark, or zero.
    pub tiebreak: u64,
    /// The caller has declared limits. If the topic has no declared ones, the store has lost them, and the claim takes
    /// nothing and answers [`Claimed::lacks_limits`].
    pub expects_limits: bool,
}

impl Claim {
    /// A claim of up to `limit` records, looking from the very start.
    pub fn new(node: NodeId, token: Token, limit: usize, lease: Duration) -> Self {
        Self {
            node,
            token,
            limit,
            max_bytes: MAX_BATCH_BYTES,
            lease,
            scope: Scope::All,
            mark: Timestamp::MIN,
            tiebreak: 0,
            expects_limits: false,
        }
    }

    /// Sets the byte limit.
    #[must_use]
    pub fn with_max_bytes(self, max_bytes: usize) -> Self {
        Self { max_bytes, ..self }
    }

    /// Sets the scope.
    #[must_use]
    pub fn with_scope(self, scope: Scope) -> Self {
        Self { scope, ..self }
    }

    /// Sets the low-water mark, with a tiebreak of zero.
    #[must_use]
    pub fn with_mark(self, mark: Timestamp) -> Self {
        Self { mark, tiebreak: 0, ..self }
    }

    /// Sets the mark's tiebreak.
    #[must_use]
    pub fn with_tiebreak(self, tiebreak: u64) -> Self {
        Self { tiebreak, ..self }
    }

    /// Sets [`expects_limits`](Self::expects_limits).
    #[must_use]
    pub fn with_expects_limits(self, expects_limits: bool) -> Self {
        Self { expects_limits, ..self }
    }

    /// Whether `records` reach its limit of records or of bytes, so that more may wait.
    pub(crate) fn is_filled_by(&self, records: &[Record]) -> bool {
        let bytes: usize = records.iter().map(|record| record.body.len() + record.state.len()).sum();
        records.len() >= self.limit || bytes >= self.max_bytes
    }
}

/// Which records a [`Claim`] considers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope {
    /// The node's assignments, then whatever is due.
    All,
    /// Only the node's assignments. dq-core ignores the answer's `next` and `mark`, and never pairs this with a
    /// limit of zero.
    Assigned,
}

/// What a [`Claim`] took, and when to come back.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Claimed {
    /// The records, in the order taken.
    pub records: Vec<Record>,
    /// When there may be more to take.
    ///
    /// - After a claim that reached its limit of records or bytes: the reply's own time.
    /// - After a claim of zero, while a claim by this node would take something: a time that is not after now, and
    ///   early enough to be the [`Claim::mark`] of a claim that finds all of it. This is how lost hints and ended
    ///   leases are found.
    /// - Otherwise the earliest due time after now, or `None` if there is none. A store may count the ends of live
    ///   leases and assignments as due times here, and a [lossless](super::Capabilities::lossless) one must.
    pub next: Option<Timestamp>,
    /// The [`Claim::mark`] for the caller's next claim: this one passed over nothing between the old mark and the
    /// new that it could have taken, or that a pause held back. It is never after now, and a record that is due
    /// exactly at the mark is still taken. A store that ignores marks leaves it at [`Timestamp::MIN`].
    pub mark: Timestamp,
    /// How far the claim got among the records that are due exactly at the mark, in an order of the store's own. It
    /// lets the mark advance through a backlog that shares one due time. Zero is their start, and is always safe.
    ///
    /// dq-core passes it back as [`Claim::tiebreak`] until a hint names that due time or an earlier one. After a claim
    /// of zero it goes with [`next`](Self::next), not with the mark.
    pub tiebreak: u64,
    /// The topic has declared [limits](super::Limits) or an override of the totals. It matters only with records.
    pub has_limits: bool,
    /// See [`Claim::expects_limits`].
    pub lacks_limits: bool,
    /// The topic's retention. It matters only with records, and after a claim of zero, also on a paused topic.
    pub retention: Retention,
}

impl Claimed {
    /// An answer from a store that ignores marks.
    pub fn new(records: Vec<Record>, next: Option<Timestamp>) -> Self {
        Self { records, next, ..Self::default() }
    }

    /// Sets the low-water mark, with a tiebreak of zero.
    #[must_use]
    pub fn with_mark(self, mark: Timestamp) -> Self {
        Self { mark, tiebreak: 0, ..self }
    }

    /// Sets the mark's tiebreak.
    #[must_use]
    pub fn with_tiebreak(self, tiebreak: u64) -> Self {
        Self { tiebreak, ..self }
    }
}
