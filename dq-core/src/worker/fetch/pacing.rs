//! Resting between claims, when another at once would only burden the store.

use std::time::Duration;

use tokio::time::Instant;

use crate::backend::Delays;
use crate::store::Timestamp;

/// Keeps a scheduler that always says "now", or a store that always says "more", from spinning.
const AFTER_AN_EMPTY_CLAIM: Duration = Duration::from_millis(5);
const AFTER_ERRORS: Delays = Delays::new(Duration::from_millis(20), Duration::from_secs(1));
const AFTER_LOST_RACES: Delays = Delays::new(Duration::from_millis(1), Duration::from_millis(32));
/// Races that are lost further apart than this do not add up.
const LOSING_STREAK: Duration = Duration::from_millis(100);
/// A message that has been due for this long shows that no other worker is keeping up.
const NEGLECTED: Duration = Duration::from_millis(5);
const LONGEST_HAND_OFF_REST: Duration = Duration::from_micros(1500);

/// How a claim for due messages went.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct ClaimReport {
    /// The store's time, and the claim's [`next`](crate::store::Claimed::next).
    pub now: Timestamp,
    pub next: Option<Timestamp>,
    pub taken: usize,
    /// The earliest due time among those taken that other workers could have taken too.
    pub oldest: Option<Timestamp>,
    pub round_trip: Duration,
    /// Other workers may be claiming, and calls are worth saving. It is a random number in `0.0..1.0`, for jitter.
    pub rivalry: Option<f64>,
    /// Some of its messages are likely to go to other nodes, and calls are worth saving.
    pub hands_off: bool,
    /// The latest result did not reach the store.
    pub settlements_fail: bool,
}

impl ClaimReport {
    pub(super) fn has_more(&self) -> bool {
        self.next.is_some_and(|next| next <= self.now)
    }

    /// The message that was due at `expected` was gone, and what the claim found instead had only just fallen due.
    fn lost_a_race(&self, expected: Option<Timestamp>) -> bool {
        let Some(expected) = expected.filter(|&due| due <= self.now) else { return false };
        let is_fresh = |due| due > expected && self.now.since(due) < NEGLECTED;
        self.oldest.is_none_or(is_fresh) && !self.has_more()
    }
}

pub(super) struct Pacing {
    /// No claim for due messages leaves before this.
    pub rest_until: Instant,
    /// No claim at all leaves before this.
    pub retry_at: Instant,
    race: Race,
    after_errors: Delays,
    after_lost_races: Delays,
}

/// How this worker fares against others that claim the same messages.
#[derive(Clone, Copy, PartialEq)]
enum Race {
    Winning,
    /// It lost the last race, and runs the next without a rest.
    SecondTry,
    /// Another worker keeps winning, so this one claims less often.
    Resting,
}

impl Pacing {
    pub(super) fn new(now: Instant) -> Self {
        let (after_errors, after_lost_races) = (AFTER_ERRORS, AFTER_LOST_RACES);
        Self { rest_until: now, retry_at: now, race: Race::Winning, after_errors, after_lost_races }
    }

    /// Whether the rest is for another worker's sake, so that its end need not be exact.
    pub(super) fn is_resting_for_a_rival(&self) -> bool {
        self.race == Race::Resting
    }

    pub(super) fn claim_failed(&mut self, now: Instant) {
        self.retry_at = now + self.after_errors.advance();
        self.rest_until = self.retry_at;
    }

    pub(super) fn store_answered(&mut self) {
        self.after_errors.reset();
    }

    /// Workers that keep losing races for the same messages rest ever longer, so that ten of them do not make ten
    /// claims for each. The winner never rests, and stays punctual. `expected` is the due time that the claim was for.
    pub(super) fn claimed(&mut self, now: Instant, expected: Option<Timestamp>, report: &ClaimReport) {
        if report.settlements_fail && report.taken > 0 {
            // These messages will probably run twice.
            return self.claim_failed(now);
        }
        if !report.settlements_fail {
            self.store_answered();
        }
        let lost_a_race = report.lost_a_race(expected);
        let was_second_try = std::mem::replace(&mut self.race, Race::Winning) == Race::SecondTry;
        if (report.taken > 0 && !lost_a_race) || now > self.rest_until + LOSING_STREAK {
            self.after_lost_races.reset();
        }
        if lost_a_race {
            let Some(jitter) = report.rivalry else { return };
            // Taking a message may have sent the winner to rest, so this worker runs once more before it rests too.
            if report.taken > 0 && !was_second_try {
                self.race = Race::SecondTry;
            } else {
                self.rest_until = now + self.after_lost_races.advance().mul_f64(0.5 + jitter);
                self.race = Race::Resting;
            }
        } else if report.taken == 0 {
            let until_next = report.next.filter(|&next| next > report.now).map(|next| next.since(report.now));
            self.rest_until = now + until_next.unwrap_or(Duration::MAX).min(AFTER_AN_EMPTY_CLAIM);
        } else if report.hands_off && !report.has_more() {
            // The hand-off and its collection are two more calls. The next messages can share theirs.
            self.rest_until = now + (report.round_trip * 2).min(LONGEST_HAND_OFF_REST);
        }
    }
}
