//! Servers, queues and worker processes for the tests.

mod server;
mod site;
mod worker;

use std::collections::BTreeSet;
use std::time::Duration;

pub(crate) use dq_harness::eventually;
pub(crate) use dq_system_tests::{Event, Run, TASKS, Task, Verdict};

pub(crate) use self::server::{Backend, Server};
pub(crate) use self::site::Site;
pub(crate) use self::worker::{Launch, WorkerProcess};

pub(crate) const HOUR: Duration = Duration::from_hours(1);
/// Outlasts every test, so what waits for it to pass fails the test.
pub(crate) const LONG: Duration = Duration::from_mins(10);
pub(crate) const SHORT_LEASE: Duration = Duration::from_secs(1);
pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// What a busy machine may add to a delay. It is well under the default lease, and under [`LONG`].
pub(crate) const SLACK: Duration = Duration::from_secs(15);

/// `prefix-0`, `prefix-1` and so on.
pub(crate) fn numbered(prefix: &str, count: usize) -> BTreeSet<String> {
    (0..count).map(|number| format!("{prefix}-{number}")).collect()
}

pub(crate) fn ids(runs: &[Run]) -> BTreeSet<String> {
    runs.iter().map(|run| run.id.clone()).collect()
}

#[track_caller]
pub(crate) fn assert_each_ran_once(runs: &[Run], expected: &BTreeSet<String>) {
    assert_eq!(
        Vec::from_iter(ids(runs).symmetric_difference(expected).take(10)),
        [""; 0],
        "missing or unknown"
    );
    assert_eq!(runs.len(), expected.len(), "some ran twice");
}
