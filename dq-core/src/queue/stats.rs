//! A topic's counts, as an application sees them.

use std::time::SystemTime;

use serde::{Serialize, Serializer};

use crate::store::{self, Count, Timestamp};

/// How many messages a topic has. Each live message is in exactly one of the first three counts.
///
/// It serializes with plain numbers and Unix milliseconds. `at_least` names the counts that stopped early.
///
/// ```
/// assert_eq!(
///     serde_json::to_string(&dq_core::Stats::default())?,
///     r#"{"waiting":0,"due":0,"running":0,"parked":0,"oldest_due_ms":null,"paused":false,"at_least":[]}"#
/// );
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Messages that are due later.
    pub waiting: Count,
    /// Messages that are due, and that no worker has.
    pub due: Count,
    /// Messages that a worker has, or that have been handed to one.
    pub running: Count,
    /// Messages that dq gave up on.
    pub parked: Count,
    /// When the longest overdue of those counted as `due` fell due.
    pub oldest_due: Option<SystemTime>,
    /// Whether the topic is paused.
    pub paused: bool,
}

impl Stats {
    pub(super) fn of(counted: store::Stats) -> Self {
        let store::Stats { waiting, due, running, parked, oldest_due, paused } = counted;
        Self { waiting, due, running, parked, oldest_due: oldest_due.map(Into::into), paused }
    }
}

impl Serialize for Stats {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(rename = "Stats")]
        struct Shape {
            waiting: u64,
            due: u64,
            running: u64,
            parked: u64,
            oldest_due_ms: Option<u64>,
            paused: bool,
            at_least: Vec<&'static str>,
        }

        let Self { waiting, due, running, parked, oldest_due, paused } = *self;
        let counts = [("waiting", waiting), ("due", due), ("running", running), ("parked", parked)];
        let at_least = counts.iter().filter(|(_, count)| !count.is_exact()).map(|(name, _)| *name).collect();
        let [waiting, due, running, parked] = counts.map(|(_, count)| count.get());
        let oldest_due_ms = oldest_due.map(|time| Timestamp::from(time).as_millis());
        Shape { waiting, due, running, parked, oldest_due_ms, paused, at_least }.serialize(to)
    }
}
