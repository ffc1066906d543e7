//! The settings and the calls that a seed stands for.

use std::time::Duration;

use dq_core::store::Capabilities;
use dq_core::{Expired, Limits, Rate, Unacked};

use super::{Backend, STORE_TIMEOUT};
use crate::history::{Setup, Topic};
use crate::workload::{GroupMix, Mix};

/// One seed in three has no groups, priorities or limits. In the others one topic is ordered, and all five limits occur.
pub(super) fn setup(backend: Backend, seed: u64, store: Capabilities) -> Setup {
    let limits = match seed % 3 {
        1 if store.groups => [(Topic::Jobs, ordered(24)), (Topic::Manual, unordered(250))].into(),
        2 if store.groups => [(Topic::Jobs, unordered(500)), (Topic::Manual, ordered(12))].into(),
        _ => [].into(),
    };
    Setup {
        lease: Duration::from_millis(1500),
        timeout: None,
        retries: 2,
        retry_after: Duration::from_millis(100),
        renewals: 2,
        renew_after: Duration::from_millis(100),
        max_deliveries: 20,
        retry_segments: true,
        unacked: Unacked::Park,
        expired: if seed.is_multiple_of(2) { Expired::Discard } else { Expired::Park },
        // Only the backlog after a fault is this late.
        expires_after: [(Topic::Manual, Duration::from_secs(3))].into(),
        heartbeat: Duration::from_millis(500),
        store_timeout: STORE_TIMEOUT,
        has_final_handler: true,
        linger: Duration::from_secs(10),
        sees_every_claim: false,
        commits_may_hang: true,
        // Redis writes every change to disk before it answers.
        restarts_undo_claims: backend == Backend::Postgres,
        // Postgres looks again after 50 ms at a line whose head was locked.
        turn_slack: Duration::from_millis(if backend == Backend::Postgres { 60 } else { 1 }),
        // A call and a stall may each take 300 ms without counting as a fault.
        clock_slack: Duration::from_millis(600),
        limits,
    }
}

// The totals are above the average load, so they hold back the backlog after a fault, and that backlog still drains.

fn ordered(total_concurrency: u32) -> Limits {
    let mut limits = Limits::default();
    (limits.ordered, limits.group_rate) = (true, Some(Rate::per_second(40).burst(3)));
    limits.total_concurrency = Some(total_concurrency);
    limits
}

fn unordered(per_second: u32) -> Limits {
    let mut limits = Limits::default();
    (limits.group_concurrency, limits.total_rate) = (Some(2), Some(Rate::per_second(per_second)));
    limits
}

pub(super) fn mix(setup: &Setup) -> Mix {
    let groups = GroupMix {
        grouped: 60.0,
        prioritised: 15.0,
        batches: 3.0,
        steering: 0.3,
        groups: 32,
        calls_per_group: 100,
    };
    let groups = (!setup.limits.is_empty()).then_some(groups);
    Mix {
        cancels: 6.0,
        reschedules: 4.0,
        series: 0.5,
        parked: 1.0,
        pauses: 0.02,
        bursts: 1.0,
        debounces: 3.0,
        triggers: 0.5,
        expiring: 10.0,
        ids: 40,
        groups,
    }
}
