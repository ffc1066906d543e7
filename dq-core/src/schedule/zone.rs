//! From wall-clock readings to instants, through a zone's clock changes. All times are in whole seconds.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::calendar::Calendar;

/// Walks from one clock change to the next. Between two of them, a reading is the instant plus a fixed offset.
pub(super) fn next_after(calendar: &Calendar, zone: &TimeZone, after: SystemTime) -> Option<SystemTime> {
    let after = match after.duration_since(UNIX_EPOCH) {
        Ok(elapsed) => i64::try_from(elapsed.as_secs()).ok()?,
        Err(_) => -1,
    };
    let mut offset = offset_at(zone, after)?;
    let passed = if calendar.is_fixed_time { highest_reading(zone, after)? } else { after + offset };
    let mut reading = calendar.next_after(passed)?;
    let mut next = reading - offset;

    for change in zone.following(Timestamp::from_second(after).ok()?) {
        let changed_at = change.timestamp().as_second();
        if next < changed_at {
            break;
        }
        offset = change.offset().seconds().into();
        if !calendar.is_fixed_time {
            reading = calendar.next_after(changed_at - 1 + offset)?;
        }
        // A fixed time that the clock skipped fires at the end of the gap.
        next = changed_at.max(reading - offset);
    }
    UNIX_EPOCH.checked_add(Duration::from_secs(next.try_into().ok()?))
}

/// The latest reading that the clock has shown up to `instant`: ahead of its present one just after it went back.
fn highest_reading(zone: &TimeZone, instant: i64) -> Option<i64> {
    let reading_at = |instant| Some(instant + offset_at(zone, instant)?);
    let last_change = zone.preceding(Timestamp::from_second(instant + 1).ok()?).next();
    let before_change = last_change.and_then(|change| reading_at(change.timestamp().as_second() - 1));
    reading_at(instant).max(before_change)
}

fn offset_at(zone: &TimeZone, instant: i64) -> Option<i64> {
    Some(zone.to_offset(Timestamp::from_second(instant).ok()?).seconds().into())
}
