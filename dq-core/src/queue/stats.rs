//! A topic's counts, as an application sees them.

use std::time::SystemTime;

use crate::store::{self, Count};

/// How many messages a topic has. Each live message is in exactly one of the first three counts.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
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
