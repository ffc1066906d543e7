//! Days that are named by their place in the month, as in Spring: `L`, `L-2`, `LW`, `15W`, `FRIL` and `SAT#1`.

use chrono::{Datelike, NaiveDate};

use super::field::{DAY, WEEKDAY, number};

const SUNDAY: usize = 0;
const SATURDAY: usize = 6;

/// Weekdays count from Sunday as 0.
#[derive(Clone, Copy)]
pub(super) enum RelativeDay {
    BeforeLast(usize),
    LastWorkday,
    WorkdayNearest(usize),
    Last { weekday: usize },
    Nth { weekday: usize, nth: usize },
}

impl RelativeDay {
    /// `None` if `item`, which is in upper case, is an ordinary one.
    pub(super) fn of_month(item: &str) -> Option<Result<Self, String>> {
        Some(match item {
            "L" => Ok(Self::BeforeLast(0)),
            "LW" => Ok(Self::LastWorkday),
            _ => match item.strip_prefix("L-") {
                Some(days) => count(days, "L-", 30).map(Self::BeforeLast),
                None => DAY.single(item.strip_suffix('W')?).map(Self::WorkdayNearest),
            },
        })
    }

    /// As [`of_month`](Self::of_month), for the day of week.
    pub(super) fn of_week(item: &str) -> Option<Result<Self, String>> {
        Some(match item.split_once('#') {
            Some((weekday, nth)) => WEEKDAY
                .single(weekday)
                .and_then(|weekday| Ok(Self::Nth { weekday, nth: count(nth, "#", 5)? })),
            None if item == "L" => Err("L needs a weekday before it, as in FRIL for the last Friday".into()),
            None => WEEKDAY.single(item.strip_suffix('L')?).map(|weekday| Self::Last { weekday }),
        })
    }

    pub(super) fn is_on(self, date: NaiveDate) -> bool {
        let (day, last) = (date.day() as usize, usize::from(date.num_days_in_month()));
        let its_weekday = date.weekday().num_days_from_sunday() as usize;
        // It stays in the month.
        let workday_nearest = |target: usize| match (its_weekday + 35 + target - day) % 7 {
            SATURDAY if target == 1 => 3,
            SATURDAY => target - 1,
            SUNDAY if target == last => target - 2,
            SUNDAY => target + 1,
            _ => target,
        };
        match self {
            Self::BeforeLast(days) => day + days == last,
            Self::LastWorkday => day == workday_nearest(last),
            Self::WorkdayNearest(target) => target <= last && day == workday_nearest(target),
            Self::Last { weekday } => weekday == its_weekday && day + 7 > last,
            Self::Nth { weekday, nth } => weekday == its_weekday && day.div_ceil(7) == nth,
        }
    }
}

fn count(text: &str, after: &str, max: usize) -> Result<usize, String> {
    let count = number(text).filter(|count| (1..=max).contains(count));
    count.ok_or_else(|| format!("{text:?} after {after} is not a number from 1 to {max}"))
}
