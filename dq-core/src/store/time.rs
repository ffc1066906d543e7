//! Time on a store's clock.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Microseconds since 1970 on a store's clock. Conversions and arithmetic stop at 1970 and at the end of 9999.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(u64);

impl Timestamp {
    /// The start of 1970.
    pub const MIN: Self = Self(0);
    /// The last millisecond of the year 9999.
    pub const MAX: Self = Self(253_402_300_799_999_000);

    /// From microseconds since 1970.
    pub const fn from_micros(micros: u64) -> Self {
        if micros > Self::MAX.0 { Self::MAX } else { Self(micros) }
    }

    /// From milliseconds since 1970.
    pub const fn from_millis(millis: u64) -> Self {
        Self::from_micros(millis.saturating_mul(1000))
    }

    /// Microseconds since 1970.
    pub const fn as_micros(self) -> u64 {
        self.0
    }

    /// Whole milliseconds since 1970, rounded down.
    pub const fn as_millis(self) -> u64 {
        self.0 / 1000
    }

    /// The first whole millisecond that is not before this time.
    #[must_use]
    pub const fn round_up(self) -> Self {
        Self::from_millis(self.0.div_ceil(1000))
    }

    /// The first time after this one that is a whole number of periods after `start`.
    pub(crate) fn next_beat(self, start: Self, period: Duration) -> Option<Self> {
        let into_period = self.since(start).as_micros().checked_rem(period.as_micros())?;
        Some(self + period.saturating_sub(Duration::from_micros(into_period.try_into().ok()?)))
    }

    /// How long after `earlier` this is, or zero.
    pub const fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

/// A time as JSON has it: whole milliseconds since 1970.
pub(crate) fn unix_millis(time: SystemTime) -> u64 {
    Timestamp::from(time).as_millis()
}

/// A duration as JSON and stored bytes have it.
pub(crate) fn whole_millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

fn micros_rounded_up(duration: Duration) -> u64 {
    let fraction = u64::from(duration.subsec_nanos().div_ceil(1000));
    duration.as_secs().saturating_mul(1_000_000).saturating_add(fraction)
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self::from_micros(self.0.saturating_add(micros_rounded_up(duration)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(u64::try_from(duration.as_micros()).unwrap_or(u64::MAX)))
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self::MIN + time.duration_since(UNIX_EPOCH).unwrap_or_default()
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        UNIX_EPOCH + Duration::from_micros(time.0)
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:06}", self.0 / 1_000_000, self.0 % 1_000_000)
    }
}

/// When a record falls due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    /// This long after the store's time.
    After(Duration),
    /// At this time.
    At(Timestamp),
}

impl When {
    /// The due time for a call made at `now`: a whole millisecond, rounded up, and at most [`Timestamp::MAX`].
    pub fn resolve(self, now: Timestamp) -> Timestamp {
        match self {
            Self::After(delay) => (now + delay).round_up(),
            Self::At(time) => time.round_up(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn due_times_round_up() {
        let now = Timestamp::from_millis(5);
        assert_eq!(When::After(Duration::from_nanos(1)).resolve(now), Timestamp::from_millis(6));
        assert_eq!(When::After(Duration::ZERO).resolve(now), now);
        let odd = Timestamp::from(UNIX_EPOCH + Duration::from_nanos(7_000_001));
        assert_eq!(When::At(odd).resolve(now), Timestamp::from_millis(8));
    }

    #[test]
    fn extremes_stop_at_the_ends() {
        assert_eq!(Timestamp::from(UNIX_EPOCH - Duration::from_secs(1)), Timestamp::MIN);
        assert_eq!(When::After(Duration::MAX).resolve(Timestamp::MAX), Timestamp::MAX);
        assert_eq!(Timestamp::MAX - Duration::MAX, Timestamp::MIN);
    }
}
