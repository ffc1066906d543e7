//! How long a failed message waits.

use std::fmt;
use std::time::Duration;

use crate::{Error, Result};

/// The delay before each retry. A plain `Duration` converts to a fixed one.
///
/// ```
/// use std::time::Duration;
/// use dq_core::Backoff;
///
/// let backoff = Backoff::exponential(Duration::from_secs(1), Duration::from_mins(10));
/// assert_eq!(backoff.longest_delay(1), Duration::from_secs(1));
/// assert_eq!(backoff.longest_delay(4), Duration::from_secs(8));
/// assert_eq!(backoff.longest_delay(1000), Duration::from_mins(10));
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Backoff {
    initial: Duration,
    max: Duration,
    factor: f64,
    jitter: f64,
    steps: Option<Steps>,
}

const MAX_STEPS: usize = 32;

/// A table of delays in nanoseconds. It has no heap, so that a `const fn` can drop a `Backoff`.
#[derive(Clone, PartialEq)]
struct Steps {
    nanos: [u64; MAX_STEPS],
    /// One above the limit if there were too many.
    count: usize,
}

impl Steps {
    fn iter(&self) -> impl Iterator<Item = Duration> {
        self.nanos.iter().take(self.count).copied().map(Duration::from_nanos)
    }
}

impl fmt::Debug for Steps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

impl Backoff {
    /// The same delay every time.
    pub const fn fixed(delay: Duration) -> Self {
        Self { initial: delay, max: delay, factor: 1.0, jitter: 0.0, steps: None }
    }

    /// Doubles from `initial` up to `max`, with a jitter of 0.2.
    pub const fn exponential(initial: Duration, max: Duration) -> Self {
        Self { initial, max, factor: 2.0, jitter: 0.2, steps: None }
    }

    /// A table of 1 to 32 delays, of which the last repeats, with a jitter of 0.2. The route's `retries` still says
    /// how many there are.
    ///
    /// ```
    /// use std::time::Duration;
    /// use dq_core::Backoff;
    ///
    /// let backoff = Backoff::steps([5, 300, 1800].map(Duration::from_secs));
    /// assert_eq!(backoff.longest_delay(2), Duration::from_mins(5));
    /// assert_eq!(backoff.longest_delay(9), Duration::from_mins(30));
    /// ```
    pub fn steps(delays: impl IntoIterator<Item = Duration>) -> Self {
        let mut steps = Steps { nanos: [0; MAX_STEPS], count: 0 };
        for delay in delays.into_iter().take(MAX_STEPS + 1) {
            if let Some(step) = steps.nanos.get_mut(steps.count) {
                *step = delay.as_nanos().try_into().unwrap_or(u64::MAX);
            }
            steps.count += 1;
        }
        Self { jitter: 0.2, steps: Some(steps), ..Self::fixed(Duration::ZERO) }
    }

    /// How much each delay grows: 1 or more.
    #[must_use]
    pub const fn factor(self, factor: f64) -> Self {
        Self { factor, ..self }
    }

    /// The share of each delay, 0 to 1, that may be taken off at random, so that messages which failed together
    /// spread out.
    #[must_use]
    pub const fn jitter(self, jitter: f64) -> Self {
        Self { jitter, ..self }
    }

    /// The delay before retry number `retry`, counted from 1, without jitter.
    pub fn longest_delay(&self, retry: u32) -> Duration {
        if let Some(steps) = &self.steps {
            return steps.iter().take(retry.max(1) as usize).last().unwrap_or_default();
        }
        let growth = self.factor.powf(retry.saturating_sub(1).into());
        scale(self.initial, growth).min(self.max)
    }

    /// `chance` is uniform in `0.0..1.0`.
    pub(crate) fn delay(&self, retry: u32, chance: f64) -> Duration {
        let longest = self.longest_delay(retry);
        longest.saturating_sub(scale(longest, self.jitter * chance))
    }

    pub(crate) fn check(&self) -> Result<()> {
        let why = if !(1.0..=f64::MAX).contains(&self.factor) {
            format!("the factor is {}; it must be 1 or more", self.factor)
        } else if !(0.0..=1.0).contains(&self.jitter) {
            format!("the jitter is {}; it must be 0 to 1", self.jitter)
        } else if self.max < self.initial {
            format!("max ({:?}) is shorter than initial ({:?})", self.max, self.initial)
        } else {
            match self.steps.as_ref().map(|steps| steps.count) {
                Some(0) => "the table of steps is empty".into(),
                Some(count) if count > MAX_STEPS => {
                    format!("there are too many steps; the limit is {MAX_STEPS}")
                }
                Some(_) if self.factor != 1.0 => "a table of steps takes no factor".into(),
                _ => return Ok(()),
            }
        };
        Err(Error::invalid("retry_after", why))
    }
}

fn scale(duration: Duration, by: f64) -> Duration {
    if duration.is_zero() || by == 1.0 {
        return duration;
    }
    Duration::try_from_secs_f64(duration.as_secs_f64() * by).unwrap_or(Duration::MAX)
}

impl From<Duration> for Backoff {
    fn from(delay: Duration) -> Self {
        Self::fixed(delay)
    }
}
