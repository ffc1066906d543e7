//! A calendar time that moves with tokio's clock.

use std::time::SystemTime;

use dq_core::store::Timestamp;
use tokio::time::Instant;

#[derive(Clone, Copy)]
pub(crate) struct Clock {
    start: Timestamp,
    started: Instant,
}

impl Clock {
    /// Starts on a whole millisecond, or rounding due times up would make every delay on paused time one too long.
    /// It rounds down, so that it is never ahead of the clock that `time` came from.
    pub(crate) fn starting_at(time: SystemTime) -> Self {
        Self { start: Timestamp::from_millis(Timestamp::from(time).as_millis()), started: Instant::now() }
    }

    pub(crate) fn now(self) -> Timestamp {
        self.start + self.started.elapsed()
    }
}
