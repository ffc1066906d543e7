//! The settings and the rates of faults that a seed stands for.

use std::time::Duration;

use dq_core::{Expired, Limits, Rate, Unacked};
use dq_testkit::{Call, Fault, Faults, HintFault};
use fastrand::Rng;

use super::link::MOST_LATENESS;
use crate::history::{Setup, Topic};
use crate::workload::{Batching, GroupMix, Habits, Mix, millis, one_of};

/// The most that an ordinary call takes. It is no fault, and excuses nothing.
const MOST_LATENCY: Duration = Duration::from_millis(8);
pub(super) const LATENCY: Fault = Fault::Jitter(MOST_LATENCY);

#[derive(Clone, Debug)]
pub(super) struct Scenario {
    pub setup: Setup,
    pub mix: Mix,
    pub workers: usize,
    pub calls: u32,
    /// How long calls and faults go on.
    pub length: Duration,
    pub has_faults: bool,
    /// The store has the limits before any worker starts, so a worker need not declare them.
    pub has_stored_limits: bool,
    has_late_calls: bool,
    has_batches: bool,
    trouble: u64,
}

impl Scenario {
    pub(super) fn draw(seed: u64, random: &mut Rng) -> Self {
        let (lease, store_timeout) = (millis(random, 200..=400), millis(random, 150..=500));
        let has_faults = !seed.is_multiple_of(5);
        // Not in every seed, since the longer `linger` leaves the checker more in doubt.
        let has_late_calls = has_faults && random.bool();
        let has_groups = !seed.is_multiple_of(3);
        let limited = Topic::HANDLED.into_iter().filter(|_| has_groups);
        let has_expiry = random.bool();
        let route_limit =
            |topic| (has_expiry && random.u8(..3) == 0).then(|| (topic, millis(random, 20..=600)));
        let expires_after = Topic::ALL.into_iter().filter_map(route_limit).collect();
        let setup = Setup {
            lease,
            timeout: random.bool().then(|| millis(random, 100..=500)),
            retries: random.u32(..=3),
            retry_after: millis(random, 0..=120),
            renewals: random.u32(..=2),
            renew_after: millis(random, 0..=120),
            max_deliveries: one_of(random, &[1, 2, 3, 4, 20, 20, 20]),
            retry_segments: random.bool(),
            unacked: one_of(random, &[Unacked::Park, Unacked::Retry, Unacked::Discard]),
            expired: one_of(random, &[Expired::Park, Expired::Discard]),
            expires_after,
            heartbeat: millis(random, 200..=500),
            store_timeout,
            has_final_handler: random.bool(),
            linger: store_timeout + if has_late_calls { MOST_LATENESS } else { Duration::ZERO },
            sees_every_claim: true,
            commits_may_hang: false,
            restarts_undo_claims: false,
            turn_slack: Duration::ZERO,
            clock_slack: MOST_LATENCY,
            limits: limited.map(|topic| (topic, draw_limits(random))).collect(),
        };
        let (series, has_batches) = (one_of(random, &[0.0, 12.0, 30.0]), random.bool());
        let mix = Mix {
            cancels: 7.0,
            reschedules: 9.0,
            series,
            parked: 12.0,
            pauses: 2.0,
            bursts: if has_batches { 8.0 } else { 0.0 },
            debounces: one_of(random, &[0.0, 0.0, 6.0, 18.0]),
            triggers: one_of(random, &[0.0, 5.0, 12.0, 12.0_f64]).min(series),
            expiring: if has_expiry { one_of(random, &[0.0, 30.0, 70.0]) } else { 0.0 },
            ids: random.u64(2..=5),
            groups: has_groups.then(|| GroupMix {
                grouped: one_of(random, &[50.0, 80.0, 100.0]),
                prioritised: one_of(random, &[0.0, 20.0, 50.0]),
                batches: one_of(random, &[5.0, 15.0]),
                steering: one_of(random, &[0.0, 6.0]),
                groups: random.u64(1..=4),
                calls_per_group: 1000,
            }),
        };
        Self {
            setup,
            mix,
            workers: random.usize(2..=3),
            calls: 40,
            length: millis(random, 500..=1100),
            has_faults,
            has_stored_limits: random.bool(),
            has_late_calls,
            has_batches,
            trouble: random.u64(1..=3),
        }
    }

    pub(super) fn habits(&self, random: &mut Rng) -> Habits {
        Habits {
            concurrency: one_of(random, &[1, 2, 4, 16]),
            grace: millis(random, 0..=200),
            poll_interval: millis(random, 150..=400),
            trouble: self.trouble,
            slowness: one_of(random, &[2, 6]),
            longest_run: self.setup.lease * 2,
            declares_limits: !self.has_stored_limits || random.bool(),
            batching: (self.has_batches && random.u8(..4) > 0).then(|| Batching {
                max: one_of(random, &[1, 2, 3, 3, 8, 8]),
                // The longest outlasts a lease.
                linger: Duration::from_millis(one_of(random, &[0, 20, 100, 200, 450])),
            }),
        }
    }

    /// The share of one process's calls that arrive late.
    pub(super) fn late_share(&self, random: &mut Rng) -> f64 {
        if self.has_late_calls { one_of(random, &[0.0, 0.02, 0.1, 0.3]) } else { 0.0 }
    }

    /// Each process meets only some kinds of fault, and some meet none: constant faults would excuse every repeat.
    pub(super) fn set_rates(&self, faults: &Faults, random: &mut Rng) {
        if self.has_faults && random.u8(..3) > 0 {
            let delay = millis(random, 20..=500);
            for fault in [
                Fault::Unavailable,
                Fault::Refused,
                Fault::LoseRequest,
                Fault::LoseReply,
                Fault::Hang,
                Fault::HangAfter,
                Fault::Delay(delay),
                Fault::DelayReply(delay),
                Fault::Busy,
            ] {
                let often = if matches!(fault, Fault::LoseReply | Fault::Busy) { 0.25 } else { 0.05 };
                faults.set_rate(Call::ALL, fault, one_of(random, &[0.0, 0.0, 0.0, 0.01, often]));
            }
        }
        if self.has_faults {
            faults.set_hint_rate(HintFault::Lose, one_of(random, &[0.0, 0.0, 0.3, 1.0]));
            faults.set_hint_rate(HintFault::Repeat, one_of(random, &[0.0, 0.2]));
        }
        faults.set_rate(Call::ALL, LATENCY, one_of(random, &[0.0, 0.5, 1.0]));
    }
}

/// Any mixture of limits, or none. They are low enough to hold messages back in most seeds.
fn draw_limits(random: &mut Rng) -> Limits {
    let mut rate = |per_second| {
        let rate = Rate::per_second(random.u32(per_second));
        (random.u8(..3) == 0).then(|| one_of(random, &[rate, rate.burst(1), rate.burst(3)]))
    };
    let mut limits = Limits::default();
    (limits.group_rate, limits.total_rate) = (rate(5..=40), rate(15..=80));
    limits.ordered = random.bool();
    limits.group_concurrency = one_of(random, &[None, Some(1), Some(2)]).filter(|_| !limits.ordered);
    limits.total_concurrency = one_of(random, &[None, None, None, Some(1), Some(2), Some(4)]);
    limits
}
