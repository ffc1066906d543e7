//! What a worker tells of its work with each heartbeat.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::{Serialize, Serializer};

use crate::store::{unix_millis, whole_millis};
use crate::{DeliveryOutcome, Id};

/// What a worker had done on one topic by its last heartbeat. See [`Queue::nodes`](crate::Queue::nodes).
///
/// It serializes with times and durations in milliseconds, under names that end in `_ms`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Activity {
    /// The time of that heartbeat, on the store's clock.
    pub at: SystemTime,
    /// Its deliveries since it started, for each outcome that has had any.
    pub totals: BTreeMap<DeliveryOutcome, u64>,
    /// The same within the latest `span`.
    pub recent: BTreeMap<DeliveryOutcome, u64>,
    /// About one heartbeat, and at least a second. It is zero until the worker has run that long.
    pub span: Duration,
    /// How long after their due time it claimed messages in that span, on average.
    pub mean_lateness: Duration,
    /// The greatest of those.
    pub max_lateness: Duration,
    /// The messages that it has had longest, oldest first: up to ten.
    pub running: Vec<RunningMessage>,
}

/// A message that a worker has. It serializes with `since_ms`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RunningMessage {
    /// Its id.
    pub id: Id,
    /// When the worker claimed it, on the store's clock.
    #[serde(rename = "since_ms", serialize_with = "as_millis")]
    pub since: SystemTime,
}

fn as_millis<S: Serializer>(time: &SystemTime, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_u64(unix_millis(*time))
}

impl Activity {
    pub(crate) fn none() -> Self {
        let (totals, recent, span, mean_lateness, max_lateness, running) = Default::default();
        Self { at: SystemTime::UNIX_EPOCH, totals, recent, span, mean_lateness, max_lateness, running }
    }

    /// Deliveries a second that ended with `outcome`, within the latest span.
    pub fn rate(&self, outcome: DeliveryOutcome) -> f64 {
        match self.recent.get(&outcome) {
            Some(&count) if !self.span.is_zero() => count as f64 / self.span.as_secs_f64(),
            _ => 0.0,
        }
    }

    /// The [`rate`](Self::rate) of deliveries that were retried, given up, parked or undecodable.
    pub fn failure_rate(&self) -> f64 {
        use DeliveryOutcome::{GivenUp, Parked, Retried, Undecodable};
        [Retried, GivenUp, Parked, Undecodable].into_iter().map(|outcome| self.rate(outcome)).sum()
    }
}

impl Serialize for Activity {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(rename = "Activity")]
        struct Shape<'a> {
            at_ms: u64,
            totals: &'a BTreeMap<DeliveryOutcome, u64>,
            recent: &'a BTreeMap<DeliveryOutcome, u64>,
            span_ms: u64,
            mean_lateness_ms: f64,
            max_lateness_ms: f64,
            running: &'a [RunningMessage],
        }

        let Self { at, totals, recent, span, mean_lateness, max_lateness, running } = self;
        let [mean_lateness_ms, max_lateness_ms] =
            [mean_lateness, max_lateness].map(|lateness| lateness.as_micros() as f64 / 1000.0);
        let (at_ms, span_ms) = (unix_millis(*at), whole_millis(*span));
        Shape { at_ms, totals, recent, span_ms, mean_lateness_ms, max_lateness_ms, running }.serialize(to)
    }
}
