//! What holds back a group or a whole topic for a while: its rate and its throttle.

use std::time::Duration;

use dq_core::Rate;
use dq_core::store::Timestamp;

#[derive(Default)]
pub(crate) struct Gate {
    /// See [`Limits`](dq_core::Limits#rates).
    booked_until: Timestamp,
    pub(crate) throttled_until: Timestamp,
}

impl Gate {
    fn rate_allows_at(&self, rate: Option<Rate>) -> Timestamp {
        rate.map_or(Timestamp::MIN, |rate| self.booked_until - rate.tolerance())
    }

    pub(crate) fn opens_at(&self, rate: Option<Rate>) -> Timestamp {
        self.rate_allows_at(rate).max(self.throttled_until)
    }

    /// By its throttle, and by its rate.
    pub(crate) fn closed_until(&self, rate: Option<Rate>, now: Timestamp) -> [Option<Timestamp>; 2] {
        [self.throttled_until, self.rate_allows_at(rate)].map(|time| (time > now).then(|| time.round_up()))
    }

    /// From then on it is as good as new.
    pub(crate) fn forgotten_at(&self) -> Timestamp {
        self.booked_until.max(self.throttled_until)
    }

    pub(crate) fn book(&mut self, rate: Option<Rate>, now: Timestamp) {
        if let Some(rate) = rate {
            self.booked_until = self.booked_until.max(now) + rate.interval();
        }
    }

    /// Gives back the shares of `count` records, the first of which was claimed `since` ago.
    pub(crate) fn refund(&mut self, rate: Option<Rate>, count: u32, since: Duration) {
        if let Some(rate) = rate {
            self.booked_until =
                self.booked_until - rate.interval().saturating_mul(count).saturating_sub(since);
        }
    }

    pub(crate) fn change_rate(&mut self, rate: Option<Rate>, now: Timestamp) {
        let latest = rate.map_or(Timestamp::MIN, |rate| now + rate.interval() + rate.tolerance());
        self.booked_until = self.booked_until.min(latest);
    }

    pub(crate) fn throttle(&mut self, delay: Duration, now: Timestamp) {
        self.throttled_until = self.throttled_until.max((now + delay).round_up());
    }
}
