//! Exponential back-off between attempts.

use std::time::Duration;

/// The delays between attempts at something that keeps failing, such as a connection. They double up to a limit.
///
/// ```
/// use std::time::Duration;
/// use dq_core::backend::Delays;
///
/// let mut delays = Delays::new(Duration::from_millis(50), Duration::from_millis(150));
/// assert_eq!([(); 4].map(|()| delays.advance().as_millis()), [50, 100, 150, 150]);
/// delays.reset();
/// assert_eq!(delays.advance().as_millis(), 50);
/// ```
#[derive(Clone, Debug)]
pub struct Delays {
    first: Duration,
    longest: Duration,
    next: Duration,
}

impl Delays {
    /// Delays that start at `first` and stop growing at `longest`.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, next: first }
    }

    /// Gives the delay before the next attempt, and doubles the one after it.
    pub fn advance(&mut self) -> Duration {
        let delay = self.next.min(self.longest);
        self.next = delay.saturating_mul(2);
        delay
    }

    /// Starts again from the first delay, as after a success.
    pub fn reset(&mut self) {
        self.next = self.first;
    }
}
