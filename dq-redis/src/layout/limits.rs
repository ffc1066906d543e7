//! The text of limits. A topic's `limits` hash has those of these fields that are set:
//!
//! | field | value |
//! | --- | --- |
//! | `ordered` | `1` |
//! | `group-concurrency`, `total-concurrency`, `override-concurrency` | a number. The override is that of the totals |
//! | `group-rate`, `total-rate`, `override-rate` | the interval and the tolerance in microseconds, then the rate as people write it, with spaces between |
//! | `booked`, `throttled` | until when the total rate is booked, in microseconds, and the topic is throttled |
//! | `sequence` | that of the last place |
//! | `groups-first-high`, `-normal`, `-low` | `1` if the last record of that priority had no group |
//! | `revisit` | how far changed limits have been applied to the groups' states |
//!
//! Arguments and replies have the empty text for a value that is not set.

use dq_core::Rate;
use dq_core::store::{Limits, Override};

pub(crate) fn limits_text(limits: &Limits) -> [String; 5] {
    let [group_concurrency, group_rate] =
        override_text(Override::new(limits.group_concurrency, limits.group_rate));
    let [total_concurrency, total_rate] =
        override_text(Override::new(limits.total_concurrency, limits.total_rate));
    let ordered = if limits.ordered { "1" } else { "" };
    [ordered.to_owned(), group_concurrency, group_rate, total_concurrency, total_rate]
}

pub(crate) fn override_text(values: Override) -> [String; 2] {
    let rate_text =
        |rate: Rate| format!("{} {} {rate}", rate.interval().as_micros(), rate.tolerance().as_micros());
    [values.concurrency.map(|most| most.to_string()), values.rate.map(rate_text)]
        .map(Option::unwrap_or_default)
}

pub(crate) fn parse_limits(text: &[String]) -> Option<Limits> {
    let (ordered, rest) = text.split_first()?;
    let (group, total) = rest.split_at_checked(2)?;
    let (group, total) = (parse_override(group)?, parse_override(total)?);
    let mut limits = Limits::default();
    limits.ordered = !ordered.is_empty();
    (limits.group_concurrency, limits.group_rate) = (group.concurrency, group.rate);
    (limits.total_concurrency, limits.total_rate) = (total.concurrency, total.rate);
    Some(limits)
}

pub(crate) fn parse_override(text: &[String]) -> Option<Override> {
    let [concurrency, rate] = text else { return None };
    let concurrency = if concurrency.is_empty() { None } else { Some(concurrency.parse().ok()?) };
    let rate = if rate.is_empty() { None } else { Some(rate.splitn(3, ' ').nth(2)?.parse().ok()?) };
    Some(Override::new(concurrency, rate))
}
