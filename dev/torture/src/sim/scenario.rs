//! The settings and the rates of faults that a seed stands for.

use std::time::Duration;

use dq_core::Unacked;
use dq_testkit::{Call, Fault, Faults, HintFault};
use fastrand::Rng;

use super::link::MOST_LATENESS;
use crate::history::Setup;
use crate::workload::{Habits, Mix, millis, one_of};

/// The most that an ordinary call takes. It is no fault, and excuses nothing.
pub(super) const LATENCY: Fault = Fault::Jitter(Duration::from_millis(8));

#[derive(Clone, Debug)]
pub(super) struct Scenario {
    pub setup: Setup,
    pub mix: Mix,
    pub workers: usize,
    pub calls: u32,
    /// How long calls and faults go on.
    pub length: Duration,
    pub has_faults: bool,
    has_late_calls: bool,
    trouble: u64,
}

impl Scenario {
    pub(super) fn draw(seed: u64, random: &mut Rng) -> Self {
        let (lease, store_timeout) = (millis(random, 200..=400), millis(random, 150..=500));
        let has_faults = !seed.is_multiple_of(5);
        // Not in every seed, since the longer `linger` leaves the checker more in doubt.
        let has_late_calls = has_faults && random.bool();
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
            heartbeat: millis(random, 200..=500),
            store_timeout,
            has_final_handler: random.bool(),
            linger: store_timeout + if has_late_calls { MOST_LATENESS } else { Duration::ZERO },
            sees_every_claim: true,
            commits_may_hang: false,
        };
        let mix = Mix {
            cancels: 7.0,
            reschedules: 9.0,
            series: one_of(random, &[0.0, 12.0, 30.0]),
            parked: 12.0,
            pauses: 2.0,
            ids: random.u64(2..=5),
        };
        Self {
            setup,
            mix,
            workers: random.usize(2..=3),
            calls: 40,
            length: millis(random, 500..=1100),
            has_faults,
            has_late_calls,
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
