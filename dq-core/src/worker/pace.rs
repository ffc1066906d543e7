//! Resting between claims, when another at once would only burden the store.

use std::time::Duration;

use tokio::time::Instant;

use super::station::Station;
use crate::store::Timestamp;
use crate::store::client::Pauses;

/// Keeps a scheduler that always says "now", or a store that always says "more", from spinning.
const AFTER_A_POINTLESS_CLAIM: Duration = Duration::from_millis(5);
/// Races lost further apart than this are no sign of a crowd.
const LOSING_STREAK: Duration = Duration::from_millis(100);
/// A message that has been due for this long shows that no other worker is keeping up.
const NEGLECTED: Duration = Duration::from_millis(5);
const LONGEST_HAND_OFF_REST: Duration = Duration::from_micros(1500);

pub(super) struct Pace {
    /// No round begins before this.
    pub resting_until: Instant,
    standing: Standing,
    after_errors: Pauses,
    after_lost_races: Pauses,
}

/// Where this worker stands among those that race for the same messages.
#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Unbeaten,
    /// It lost the last race, and is running the next without a rest.
    Contesting,
    /// Another worker is being punctual in this one's stead.
    GivingWay,
}

/// How a claim for due messages went.
pub(super) struct Lap {
    /// The store's time.
    pub now: Timestamp,
    /// The earliest due time that was known before the claim, and the one after it.
    pub expected: Option<Timestamp>,
    pub next: Option<Timestamp>,
    pub taken: usize,
    /// The earliest due time among those taken that other workers could have taken too.
    pub oldest: Option<Timestamp>,
    pub handed_off: bool,
    /// From sending the claim until its messages were on their way.
    pub took: Duration,
}

impl Lap {
    /// What it came for was gone, and what it found instead had only just fallen due.
    fn lost_a_race(&self) -> bool {
        let Some(expected) = self.expected.filter(|&due| due <= self.now) else { return false };
        let is_fresh = |due| due > expected && self.now.since(due) < NEGLECTED;
        self.oldest.is_none_or(is_fresh) && self.has_caught_up()
    }

    fn has_caught_up(&self) -> bool {
        self.next.is_none_or(|next| next > self.now)
    }
}

impl Pace {
    pub(super) fn new() -> Self {
        Self {
            resting_until: Instant::now(),
            standing: Standing::Unbeaten,
            after_errors: error_pauses(),
            after_lost_races: lost_race_pauses(),
        }
    }

    pub(super) fn is_giving_way(&self) -> bool {
        self.standing == Standing::GivingWay
    }

    pub(super) fn store_failed(&mut self) {
        self.resting_until = Instant::now() + self.after_errors.next();
    }

    pub(super) fn store_answered(&mut self) {
        self.after_errors = error_pauses();
    }

    /// Workers that keep losing races for the same messages rest ever longer, so that ten of them do not make ten
    /// claims for each. The winner never rests, and stays punctual.
    pub(super) fn note(&mut self, station: &Station, lap: &Lap) {
        let (now, lost_a_race) = (Instant::now(), lap.lost_a_race());
        let had_its_chance =
            std::mem::replace(&mut self.standing, Standing::Unbeaten) == Standing::Contesting;
        if (lap.taken > 0 && !lost_a_race) || now > self.resting_until + LOSING_STREAK {
            self.after_lost_races = lost_race_pauses();
        }
        if lost_a_race {
            if !station.peers.may_have_rivals(station) || station.client().capabilities.lossless {
                return;
            }
            // Taking a message may have sent the winner to rest, so it runs once more before it rests too.
            if lap.taken > 0 && !had_its_chance {
                self.standing = Standing::Contesting;
            } else {
                let jitter = 0.5 + station.queue().0.entropy.fraction();
                self.resting_until = now + self.after_lost_races.next().mul_f64(jitter);
                self.standing = Standing::GivingWay;
            }
        } else if lap.taken == 0 {
            let until_next = lap.next.filter(|&next| next > lap.now).map(|next| next.since(lap.now));
            self.resting_until = now + until_next.unwrap_or(Duration::MAX).min(AFTER_A_POINTLESS_CLAIM);
        } else if lap.handed_off && lap.has_caught_up() && !station.client().capabilities.lossless {
            // The hand-off and its collection are two more calls. The next messages can share theirs.
            self.resting_until = now + (lap.took * 2).min(LONGEST_HAND_OFF_REST);
        }
    }
}

fn error_pauses() -> Pauses {
    Pauses::new(Duration::from_millis(20), Duration::from_secs(1))
}

fn lost_race_pauses() -> Pauses {
    Pauses::new(Duration::from_millis(1), Duration::from_millis(32))
}
