//! How often messages may start.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::{Error, Result, duration};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_mins(1);
const HOUR: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);
const UNITS: [(&str, Duration); 4] = [("s", SECOND), ("m", MINUTE), ("h", HOUR), ("d", DAY)];

const LONGEST: Duration = Duration::from_hours(24 * 366);
/// The default burst makes up for claims that arrive up to this late.
const DEFAULT_TOLERANCE: Duration = Duration::from_millis(20);

/// A limit on how often messages start: in any span of time, at most the burst plus the rate times that span.
///
/// As text it is a count, a slash and a unit or a duration, and optionally a burst.
///
/// ```
/// use dq_core::Rate;
///
/// assert_eq!("5/s".parse::<Rate>()?, Rate::per_second(5));
/// assert_eq!("100/m burst 10".parse::<Rate>()?, Rate::per_minute(100).burst(10));
/// assert_eq!("3 / 10s".parse::<Rate>()?.to_string(), "3/10s");
/// # Ok::<(), dq_core::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Rate {
    count: u32,
    period: Duration,
    burst: Option<u32>,
}

impl Rate {
    /// `count` messages per `period`, evenly spaced. It is checked where it is used.
    pub const fn new(count: u32, period: Duration) -> Self {
        Self { count, period, burst: None }
    }

    /// `count` messages a second.
    pub const fn per_second(count: u32) -> Self {
        Self::new(count, SECOND)
    }

    /// `count` messages a minute.
    pub const fn per_minute(count: u32) -> Self {
        Self::new(count, MINUTE)
    }

    /// `count` messages an hour.
    pub const fn per_hour(count: u32) -> Self {
        Self::new(count, HOUR)
    }

    /// How many may start at once after a rest. The default is 1, plus what the rate allows in 20 ms.
    #[must_use]
    pub const fn burst(self, burst: u32) -> Self {
        Self { burst: Some(burst), ..self }
    }

    /// For a store's author: what one message costs, in whole microseconds, rounded up.
    pub fn interval(&self) -> Duration {
        let micros = self.period.as_micros().div_ceil(self.count.max(1).into());
        Duration::from_micros(micros.try_into().unwrap_or(u64::MAX))
    }

    /// For a store's author: how far ahead of the present that cost may be booked. See
    /// [`Limits`](crate::store::Limits#rates).
    pub fn tolerance(&self) -> Duration {
        self.burst.map_or(DEFAULT_TOLERANCE, |burst| self.interval().saturating_mul(burst.saturating_sub(1)))
    }

    /// `setting` is the name to blame.
    pub(crate) fn checked(self, setting: &'static str) -> Result<Self> {
        let why = if self.count == 0 {
            "a rate of zero would never start a message; pause instead"
        } else if self.burst == Some(0) {
            "a burst of zero would never start a message; the least is 1"
        } else if !(Duration::from_millis(1)..=LONGEST).contains(&self.period) {
            "the limit of its period is 1 ms to a year"
        } else if !self.period.subsec_nanos().is_multiple_of(1_000_000) {
            "its period must be whole milliseconds"
        } else if self.period.as_micros() < self.count.into() {
            "the limit is 1,000,000 a second"
        } else if self.tolerance() > LONGEST {
            "its burst is more than it allows in a year"
        } else {
            return Ok(self);
        };
        Err(Error::invalid(setting, format!("{self}: {why}")))
    }

    fn read(text: &str) -> Result<Self, String> {
        let number = |what, text: &str| {
            text.trim().parse().map_err(|_| format!("its {what}, {:?}, is not a whole number", text.trim()))
        };
        let text = text.to_ascii_lowercase();
        let (rate, burst) = match text.split_once("burst") {
            Some((rate, burst)) => (rate.trim().trim_end_matches(','), Some(number("burst", burst)?)),
            None => (text.as_str(), None),
        };
        let (count, period) = (rate.split_once('/').or_else(|| rate.split_once(" per ")))
            .ok_or("it needs a unit, as in 5/s or 100/m burst 10")?;
        let period = match period.trim() {
            unit if unit.starts_with(char::is_alphabetic) => duration::read(&format!("1{unit}")),
            period => duration::read(period),
        };
        Ok(Self { count: number("count", count)?, period: period?, burst })
    }
}

impl FromStr for Rate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::read(text).map_err(|why| Error::invalid("rate", format!("{text:?}: {why}")))?.checked("rate")
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let millis = self.period.as_millis();
        let whole_units =
            UNITS.iter().rev().find(|(_, unit)| millis > 0 && millis.is_multiple_of(unit.as_millis()));
        match whole_units.map_or(("ms", millis), |(name, unit)| (name, millis / unit.as_millis())) {
            (unit, 1) => write!(f, "{}/{unit}", self.count)?,
            (unit, length) => write!(f, "{}/{length}{unit}", self.count)?,
        }
        self.burst.map_or(Ok(()), |burst| write!(f, " burst {burst}"))
    }
}

impl fmt::Debug for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl serde::Serialize for Rate {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for Rate {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        /// A bare number is read too, so that its refusal can say what is missing.
        #[derive(serde::Deserialize)]
        #[serde(untagged, expecting = "a rate, such as 5/s")]
        enum Written {
            Text(String),
            Number(f64),
        }
        let text = match Written::deserialize(deserializer)? {
            Written::Text(text) => text,
            Written::Number(number) => number.to_string(),
        };
        text.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_people_write_and_what_it_prints() {
        for (text, printed) in [
            ("5/s", "5/s"),
            (" 5 / Second ", "5/s"),
            ("100 per minute", "100/m"),
            ("100/min, burst 10", "100/m burst 10"),
            ("2/90s", "2/90s"),
            ("7/250ms", "7/250ms"),
            ("1000/24h", "1000/d"),
        ] {
            let rate: Rate = text.parse().unwrap();
            assert_eq!((rate.to_string().as_str(), printed.parse::<Rate>().unwrap()), (printed, rate));
        }
    }

    #[test]
    fn a_refusal_names_the_cause() {
        for (text, cause) in [
            ("5", "needs a unit"),
            ("0/s", "rate of zero"),
            ("5/s burst 0", "burst of zero"),
            ("1.5/s", "not a whole number"),
            ("1,000/s", "not a whole number"),
            ("5/0s", "period"),
            ("2000000/s", "1,000,000 a second"),
            ("1/d burst 9999", "a year"),
        ] {
            let error = text.parse::<Rate>().unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn an_interval_is_never_too_short() {
        assert_eq!(Rate::per_second(3).interval(), Duration::from_micros(333_334));
        assert_eq!(Rate::per_second(5).burst(3).tolerance(), Duration::from_millis(400));
    }
}
