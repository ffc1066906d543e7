//! What `Ticker` and `Cron` have in common.

use std::time::{Duration, SystemTime};

use super::{PollState, Round, Wake};

pub(crate) fn tick_limit(limit: usize) -> usize {
    if limit == 0 { 10_000 } else { limit }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Ticks {
    pub limit: usize,
    /// The tick that `next` last returned, and the round before it.
    planned: Option<(SystemTime, Option<Round>)>,
}

impl Ticks {
    /// The worker does not ask while a round is running, so ticks that come meanwhile are skipped.
    pub(super) fn next(
        &mut self,
        state: &PollState,
        tick_after: impl Fn(SystemTime) -> Option<SystemTime>,
    ) -> Wake {
        let overdue = self.planned.filter(|&(tick, round)| tick <= state.now && round == state.last_round);
        let tick = match (overdue, state.exact, state.earliest_due) {
            (Some((tick, _)), ..) => Some(tick),
            (None, false, _) => tick_after(state.now),
            // The store hints every due time, so idle ticks can be skipped, which keeps paused-time tests fast.
            (None, true, due) => due.and_then(|due| {
                tick_after(due.checked_sub(Duration::from_micros(1)).unwrap_or(due).max(state.now))
            }),
        };
        self.planned = tick.map(|tick| (tick, state.last_round));
        tick.map_or(Wake::idle(), |tick| Wake::at(tick).limit(tick_limit(self.limit)))
    }
}
