//! What a topic's history says of one attempt.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use serde::{Serialize, Serializer};

use super::{DeliveryOutcome, Reason};
use crate::store::{unix_millis, whole_millis};
use crate::{Group, Id, NodeId};

/// An attempt that has ended, or a cancel. See [`Queue::history`](crate::Queue::history).
///
/// It serializes with `at_ms` and `duration_ms`, in milliseconds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HistoryEntry {
    /// Its message's id.
    pub id: Id,
    /// Its message's group.
    pub group: Option<Group>,
    /// When it was entered, on the store's clock. For an attempt that vanished, that is when the next one ended.
    pub at: SystemTime,
    /// Which attempt it was, from 1. A cancel has none.
    pub attempt: Option<u32>,
    /// What became of it.
    pub outcome: DeliveryOutcome,
    /// The worker that had it, unless that vanished.
    pub node: Option<NodeId>,
    /// How long its handler ran, if one did.
    pub duration: Option<Duration>,
    /// Its own error, with its causes, cut to 1 KiB.
    pub error: Option<String>,
    /// Why dq gave up on the message, if it had.
    pub reason: Option<Reason>,
}

impl HistoryEntry {
    /// The store sets the time.
    pub(crate) fn new(id: Id, group: Option<Group>, outcome: DeliveryOutcome) -> Self {
        let (attempt, node, duration, error, reason) = Default::default();
        Self { id, group, at: SystemTime::UNIX_EPOCH, attempt, outcome, node, duration, error, reason }
    }

    /// Entries for the `attempts` that vanished before this one: the last 20, so that a settlement stays small. A
    /// final handler's deliveries all count as the last attempt.
    pub(crate) fn vanished_before(&self, attempts: Range<u32>) -> Vec<Self> {
        let first = attempts.start.max(attempts.end.saturating_sub(20));
        let vanished = |attempt| Self {
            attempt: self.attempt.min(Some(attempt)),
            ..Self::new(self.id.clone(), self.group.clone(), DeliveryOutcome::Vanished)
        };
        (first..attempts.end).map(vanished).collect()
    }
}

impl Serialize for HistoryEntry {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(rename = "HistoryEntry")]
        struct Shape<'a> {
            id: &'a Id,
            group: &'a Option<Group>,
            at_ms: u64,
            attempt: &'a Option<u32>,
            outcome: &'a DeliveryOutcome,
            node: &'a Option<NodeId>,
            duration_ms: Option<u64>,
            error: &'a Option<String>,
            reason: &'a Option<Reason>,
        }

        let Self { id, group, at, attempt, outcome, node, duration, error, reason } = self;
        let (at_ms, duration_ms) = (unix_millis(*at), duration.map(whole_millis));
        Shape { id, group, at_ms, attempt, outcome, node, duration_ms, error, reason }.serialize(to)
    }
}
