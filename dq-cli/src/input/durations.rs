//! Durations with rules of their own, and lists of them.
//!
//! A single duration may have a comma, as in `1,5h` or `1h, 30m`, so a comma does not always divide a list.

use std::time::Duration;

use dq_core::{Backoff, parse_duration};

/// A message's own expiry. The queue checks it too, but only after a schema may have been created.
pub(crate) fn parse_expiry(text: &str) -> Result<Duration, String> {
    match parse_duration(text).map_err(|error| error.to_string())? {
        Duration::ZERO => Err("it is zero, so the message could never start".into()),
        limit => Ok(limit),
    }
}

/// `QUIET,MAX`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Debounce {
    pub quiet: Duration,
    pub max_wait: Duration,
}

impl Debounce {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        match parse_list(text)?[..] {
            [quiet, max_wait] if quiet <= max_wait => Ok(Self { quiet, max_wait }),
            [_, _] => Err("MAX is shorter than QUIET".into()),
            _ => Err("it takes two durations, as in 5s,1m".into()),
        }
    }
}

/// One delay, or a list of steps.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RetryAfter {
    pub backoff: Backoff,
    /// What to tell the user, if the text could also be read as steps.
    pub doubt: Option<String>,
}

impl RetryAfter {
    /// Text that is one duration counts as that.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let Ok(delay) = parse_duration(text) else {
            return Ok(Self { backoff: Backoff::steps(parse_list(text)?), doubt: None });
        };
        let could_be_steps = text.contains(',') && text.split(',').all(|step| parse_duration(step).is_ok());
        let doubt = could_be_steps.then(|| {
            format!(
                "--retry-after {text:?} is one delay of {delay:?}; for steps, give each a unit and use no \
                 spaces, as in 0s,5s"
            )
        });
        Ok(Self { backoff: Backoff::fixed(delay), doubt })
    }
}

pub(crate) fn parse_list(text: &str) -> Result<Vec<Duration>, String> {
    if text.as_bytes().windows(3).any(|three| matches!(three, [b'0'..=b'9', b',', b'0'..=b'9'])) {
        return Err("a comma between digits is ambiguous in a list: give each duration a unit, and write a \
                    fraction with a point, as in 0s,1.5h"
            .into());
    }
    text.split(',').map(|one| parse_duration(one).map_err(|error| error.to_string())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_debounce_is_two_durations() {
        for (text, quiet, max_wait) in
            [("5s,1m", 5, 60), (" 5 S, 1 min ", 5, 60), ("0s,5s", 0, 5), ("1.5m,PT90S", 90, 90)]
        {
            let [quiet, max_wait] = [quiet, max_wait].map(Duration::from_secs);
            assert_eq!(Debounce::parse(text), Ok(Debounce { quiet, max_wait }), "{text}");
        }
    }

    #[test]
    fn a_debounce_is_never_guessed() {
        for (text, reason) in [
            ("1,5h", "ambiguous"),
            ("0,5h", "ambiguous"),
            ("1,5h,2h", "ambiguous"),
            ("1s,1,5h", "ambiguous"),
            ("1h, 30m", "shorter"),
            ("1h, 30m,2h", "two durations"),
            ("5s", "two durations"),
            ("5s,", "not a duration"),
            ("5s,60", "needs a unit"),
        ] {
            let refusal = Debounce::parse(text).unwrap_err();
            assert!(refusal.contains(reason), "{text}: {refusal}");
        }
    }

    #[test]
    fn one_delay_with_a_comma_stays_one() {
        for (text, millis, is_doubted) in
            [("3s", 3000, false), ("1,5s", 1500, false), ("0,5s", 500, true), ("1m, 30s", 90_000, true)]
        {
            let RetryAfter { backoff, doubt } = RetryAfter::parse(text).unwrap();
            let fixed = Backoff::fixed(Duration::from_millis(millis));
            assert_eq!((backoff, doubt.is_some()), (fixed, is_doubted), "{text}");
        }
    }

    #[test]
    fn several_delays_are_steps() {
        for (text, steps) in [
            ("5s,1m,1h", &[5, 60, 3600][..]),
            ("5s, 1m", &[5, 60]),
            ("1m,30s", &[60, 30]),
            ("0s,5s", &[0, 5]),
        ] {
            let backoff = Backoff::steps(steps.iter().copied().map(Duration::from_secs));
            assert_eq!(RetryAfter::parse(text), Ok(RetryAfter { backoff, doubt: None }), "{text}");
        }
        assert!(RetryAfter::parse("0,5s,1m").unwrap_err().contains("ambiguous"));
    }
}
