//! The readings of a wall clock that a cron expression matches. The `cron` crate does the search.
//!
//! Its dialect is not ours, so it gets only plain lists of numbers. It mishandles clock changes, so it sees only
//! UTC: a reading is in seconds since the wall clock showed 1970-01-01 00:00.

use chrono::{DateTime, Utc};

use super::field::{DAY, HOUR, MINUTE, MONTH, SECOND, Values, WEEKDAY};
use super::relative::RelativeDay;

pub(super) struct Calendar {
    /// A reading matches if it matches any of these.
    alternatives: Vec<Alternative>,
    /// Whether it names times of day, rather than repeating every minute or hour.
    pub(super) is_fixed_time: bool,
}

struct Alternative {
    schedule: cron::Schedule,
    /// Unless there are none, the date must also be one of these, which the crate doesn't know.
    only_on: Vec<RelativeDay>,
}

impl Alternative {
    fn next_after(&self, mut after: DateTime<Utc>) -> Option<i64> {
        loop {
            let next = self.schedule.after(&after).next()?;
            if self.only_on.is_empty() || self.only_on.iter().any(|day| day.is_on(next.date_naive())) {
                return Some(next.timestamp());
            }
            after = next.date_naive().and_hms_opt(23, 59, 59)?.and_utc();
        }
    }
}

impl Calendar {
    pub(super) fn new([second, minute, hour, day, month, weekday]: [&str; 6]) -> Result<Self, String> {
        let time = [SECOND.expand(second)?, MINUTE.expand(minute)?, HOUR.expand(hour)?];
        let time = time.map(|values| list(&values, 0)).join(" ");
        let (days, months, weekdays) = (DAY.expand(day)?, MONTH.expand(month)?, WEEKDAY.expand(weekday)?);
        let months = list(&months, 0);
        // The crate counts weekdays from Sunday as 1, and wants both day fields to match. So each has its own
        // alternatives, and a star has none unless both are.
        let mut alternatives = Vec::new();
        let mut add = |days: &str, weekdays: &str, only_on| {
            let schedule = format!("{time} {days} {months} {weekdays}").parse::<cron::Schedule>();
            alternatives
                .push(Alternative { schedule: schedule.map_err(|error| error.to_string())?, only_on });
            Ok::<_, String>(())
        };
        if days.is_star && weekdays.is_star {
            add("*", "*", Vec::new())?;
        }
        if !days.is_star && !days.allowed.is_empty() {
            add(&list(&days, 0), "*", Vec::new())?;
        }
        if !weekdays.is_star && !weekdays.allowed.is_empty() {
            add("*", &list(&weekdays, 1), Vec::new())?;
        }
        let restricted = [days, weekdays].into_iter().filter(|field| !field.is_star);
        let relative: Vec<_> = restricted.flat_map(|field| field.relative).collect();
        if !relative.is_empty() {
            add("*", "*", relative)?;
        }
        let calendar = Self {
            alternatives,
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
        self.alternatives.iter().filter_map(|alternative| alternative.next_after(after)).min()
    }
}

fn list(values: &Values, shift: usize) -> String {
    values.allowed.iter().map(|value| (value + shift).to_string()).collect::<Vec<_>>().join(",")
}
