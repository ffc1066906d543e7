//! The readings of a wall clock that a cron expression matches. The `cron` crate does the search.
//!
//! Its dialect is not ours, so it gets only plain lists of numbers. It mishandles clock changes, so it sees only
//! UTC: a reading is in seconds since the wall clock showed 1970-01-01 00:00.

use chrono::DateTime;

use super::field::{DAY, HOUR, MINUTE, MONTH, SECOND, Values, WEEKDAY};

pub(super) struct Calendar {
    /// A reading matches if it matches any of these.
    alternatives: Vec<cron::Schedule>,
    /// Whether it names times of day, rather than repeating every minute or hour.
    pub(super) is_fixed_time: bool,
}

impl Calendar {
    pub(super) fn new([second, minute, hour, day, month, weekday]: [&str; 6]) -> Result<Self, String> {
        let time = [SECOND.expand(second)?, MINUTE.expand(minute)?, HOUR.expand(hour)?];
        let time = time.map(|values| list(&values, 0)).join(" ");
        let (days, months, weekdays) = (DAY.expand(day)?, MONTH.expand(month)?, WEEKDAY.expand(weekday)?);
        let either_day_counts = !days.is_star && !weekdays.is_star;
        // The crate counts weekdays from Sunday as 1, and wants both day fields to match.
        let (days, months, weekdays) = (list(&days, 0), list(&months, 0), list(&weekdays, 1));
        let expressions = if either_day_counts {
            vec![format!("{time} {days} {months} *"), format!("{time} * {months} {weekdays}")]
        } else {
            vec![format!("{time} {days} {months} {weekdays}")]
        };
        let alternatives = expressions.iter().map(|expression| expression.parse::<cron::Schedule>());
        let calendar = Self {
            alternatives: alternatives.collect::<Result<_, _>>().map_err(|error| error.to_string())?,
            is_fixed_time: ![minute, hour].iter().any(|field| field.starts_with(['*', '?'])),
        };
        match calendar.next_after(0) {
            Some(_) => Ok(calendar),
            None => Err(format!("day of month {day:?} never occurs in month {month:?}")),
        }
    }

    /// The first matching reading strictly after `reading`, from 1970 to 2100.
    pub(super) fn next_after(&self, reading: i64) -> Option<i64> {
        let after = DateTime::from_timestamp(reading.max(-1), 0)?;
        let answers = self.alternatives.iter().filter_map(|schedule| schedule.after(&after).next());
        answers.map(|time| time.timestamp()).min()
    }
}

fn list(values: &Values, shift: usize) -> String {
    values.allowed.iter().map(|value| (value + shift).to_string()).collect::<Vec<_>>().join(",")
}
