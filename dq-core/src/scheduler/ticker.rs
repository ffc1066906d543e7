use std::time::{Duration, SystemTime};

use super::ticks::Ticks;
use super::{PollState, Scheduler, Wake};
use crate::store::Timestamp;

/// Takes what is due once per period, counted from the worker's start.
///
/// A tick that comes while the last one's handlers still run is skipped, so slow handlers never pile up.
///
/// ```
/// use std::time::{Duration, SystemTime, UNIX_EPOCH};
/// use dq_core::{PollState, Round, Scheduler, Ticker, Wake};
///
/// let at = |secs| UNIX_EPOCH + Duration::from_secs(secs);
/// let mut ticker = Ticker::every(Duration::from_secs(10)).batch_limit(100);
/// assert_eq!(ticker.next_poll(&PollState::new(at(3))), Wake::at(at(13)).limit(100));
///
/// let slow = PollState::new(at(37)).with_last_round(Round::new(at(13), at(37), 100));
/// assert_eq!(ticker.next_poll(&slow), Wake::at(at(43)).limit(100));
/// ```
#[derive(Clone, Debug)]
pub struct Ticker {
    period: Duration,
    start: Option<Timestamp>,
    ticks: Ticks,
}

impl Ticker {
    /// Ticks every `period`, which is taken as at least 1 ms.
    pub fn every(period: Duration) -> Self {
        Self { period: period.max(Duration::from_millis(1)), start: None, ticks: Ticks::default() }
    }

    /// The most messages that one tick takes. The default, also for 0, is 10,000.
    #[must_use]
    pub fn batch_limit(mut self, limit: usize) -> Self {
        self.ticks.limit = limit;
        self
    }
}

impl Scheduler for Ticker {
    fn next_poll(&mut self, state: &PollState) -> Wake {
        let now = Timestamp::from(state.now());
        // Starting afresh after the clock steps back keeps the next tick within one period.
        let start = *self.start.insert(self.start.map_or(now, |start| start.min(now)));
        let period = self.period;
        self.ticks
            .next(state, |after| Some(SystemTime::from(Timestamp::from(after).next_beat(start, period)?)))
    }
}
