//! The part of a message that settlements change.

use bytes::Bytes;

use super::{Failure, Reason};
use crate::store::{Timestamp, Token};
use crate::{Id, NodeId};

/// What a record's state holds. A message that nothing has happened to has the default, which takes no bytes.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Progress {
    /// When this delivery was first meant to run, once the due time has moved away from that.
    pub planned: Option<Timestamp>,
    pub segment: u32,
    pub failures: u32,
    pub renewals: u32,
    pub throttles: u32,
    /// Deliveries whose holder never settled.
    pub vanished: u32,
    pub last_error: Option<String>,
    /// The node that the next attempt should avoid.
    pub failed_on: Option<NodeId>,
    /// This delivery has had its one hand-off.
    pub handed_off: bool,
    /// Set once the main handler must not run again.
    pub given_up: Option<GivenUp>,
    pub undecodable_since: Option<Timestamp>,
    /// The id that handlers see, on a copy that is stored under another.
    pub origin: Option<Id>,
    /// The only node that may run this copy of an `everywhere` broadcast.
    pub pinned: Option<NodeId>,
    /// This is one segment, occurrence or copy on its own, whatever the body's model says.
    pub detached: bool,
    /// The claim that was running the series when `repeat` redefined it. The due time is that lease's end.
    pub predecessor: Option<Token>,
    /// When the first send of its debounce window was.
    pub debounced_since: Option<Timestamp>,
    /// It was parked and replayed, so it does not expire.
    pub replayed: bool,
    pub triggers: Triggers,
    /// A state that this release could not read, kept whole for one that can.
    pub unreadable: Option<Bytes>,
    /// The number of a newer release's reason, which `given_up` has as unknown.
    pub newer_reason: Option<u64>,
    /// Encoded fields of newer releases.
    pub unknown: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct GivenUp {
    pub reason: Reason,
    /// Deliveries to the final handler whose holder never settled.
    pub vanished: u32,
}

/// What `trigger` has added to a series.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Triggers {
    /// Set while the present occurrence is a triggered one.
    pub resume: Option<Resume>,
    /// A triggered occurrence follows the present one.
    pub is_pending: bool,
}

/// The scheduled occurrence that a series returns to after a triggered one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Resume {
    pub due: Timestamp,
    /// It differs from `due` if the occurrence was rescheduled.
    pub planned: Timestamp,
}

impl Resume {
    /// With no `time`, the series ends after the triggered occurrence.
    pub(crate) fn at(time: Option<Timestamp>) -> Self {
        let due = time.unwrap_or(Timestamp::MAX);
        Self { due, planned: due }
    }
}

impl Progress {
    /// Whether a handler may have had the present message, segment or occurrence, going by settlements alone.
    pub(crate) fn was_delivered(&self) -> bool {
        self.predecessor.is_some() || self.given_up.is_some() || self.deliveries() > 0
    }

    /// Counts `holders` that never settled, and the `predecessor` if there is one.
    pub(crate) fn count_vanished(&mut self, holders: u32) {
        let holders = holders.saturating_add(self.predecessor.take().is_some().into());
        let count = self.given_up.as_mut().map_or(&mut self.vanished, |given_up| &mut given_up.vanished);
        *count = count.saturating_add(holders);
    }

    /// Whether this message may be what crashed its earlier workers.
    pub(crate) fn is_suspect(&self) -> bool {
        self.given_up.map_or(self.vanished, |given_up| given_up.vanished) >= 2
    }

    /// The attempt that is running or comes next; once given up, the last that ran.
    pub(crate) fn attempt(&self) -> u32 {
        let ended = self.failures.saturating_add(self.vanished);
        match self.given_up.map(|given_up| given_up.reason) {
            Some(Reason::LeaseExpired | Reason::Expired) => ended.max(1),
            _ => ended.saturating_add(1),
        }
    }

    /// Deliveries that are over.
    pub(crate) fn deliveries(&self) -> u32 {
        self.failures
            .saturating_add(self.renewals)
            .saturating_add(self.throttles)
            .saturating_add(self.vanished)
    }

    pub(crate) fn failure(&self) -> Option<Failure> {
        self.given_up.map(|given_up| Failure { reason: given_up.reason, error: self.last_error.clone() })
    }
}
