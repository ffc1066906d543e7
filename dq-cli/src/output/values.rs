//! How times, durations, payloads, groups and priorities are shown.

use std::fmt::{self, Display};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use dq_core::{Group, Priority};
use serde::ser::{Serialize, SerializeMap, Serializer};

/// A time: Unix milliseconds in JSON, and RFC 3339 in UTC when displayed.
#[derive(Clone, Copy)]
pub(crate) struct Millis(pub SystemTime);

impl Millis {
    fn since_1970(self) -> i64 {
        match self.0.duration_since(UNIX_EPOCH) {
            Ok(after) => after.as_millis() as i64,
            Err(before) => -(before.duration().as_millis() as i64),
        }
    }

    /// Such as `in 29m` or `3h5m ago`.
    pub(crate) fn relative(self, now: SystemTime) -> String {
        match self.0.duration_since(now) {
            Ok(ahead) => roughly(ahead).map(|ahead| format!("in {ahead}")),
            Err(behind) => roughly(behind.duration()).map(|behind| format!("{behind} ago")),
        }
        .unwrap_or_else(|| "now".into())
    }

    /// How long ago, such as `3h5m`.
    pub(crate) fn age(self, now: SystemTime) -> String {
        now.duration_since(self.0).ok().and_then(roughly).unwrap_or_else(|| "0s".into())
    }

    /// The time, and how far off it is.
    pub(crate) fn in_full(self, now: SystemTime) -> String {
        format!("{self} ({})", self.relative(now))
    }
}

/// `None` for less than half a second.
fn roughly(span: Duration) -> Option<String> {
    let seconds = span.saturating_add(Duration::from_millis(500)).as_secs();
    let (days, hours, minutes) = (seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60);
    Some(match (days, hours, minutes) {
        _ if seconds == 0 => return None,
        (0, 0, 0) => format!("{seconds}s"),
        (0, 0, _) => format!("{minutes}m"),
        (0, _, 0) => format!("{hours}h"),
        (0, _, _) => format!("{hours}h{minutes}m"),
        (10.., _, _) | (_, 0, _) => format!("{days}d"),
        _ => format!("{days}d{hours}h"),
    })
}

impl Serialize for Millis {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_i64(self.since_1970())
    }
}

impl Display for Millis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match jiff::Timestamp::from_millisecond(self.since_1970()) {
            Ok(time) if time.subsec_millisecond() == 0 => write!(f, "{time}"),
            Ok(time) => write!(f, "{time:.3}"),
            // jiff's range ends a day before dq's.
            Err(_) => write!(f, "{}", self.since_1970()),
        }
    }
}

/// A duration, displayed exactly, such as `1h 30m`.
#[derive(Clone, Copy)]
pub(crate) struct Span(pub Duration);

impl Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", jiff::SignedDuration::try_from(self.0).unwrap_or(jiff::SignedDuration::MAX))
    }
}

/// Flatten it into an object: it gives `payload`, and also `payload_base64` if it is not UTF-8.
#[derive(Clone)]
pub(crate) struct Payload(pub Vec<u8>);

impl Serialize for Payload {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut fields = to.serialize_map(None)?;
        fields.serialize_entry("payload", &String::from_utf8_lossy(&self.0))?;
        if str::from_utf8(&self.0).is_err() {
            fields.serialize_entry("payload_base64", &BASE64_STANDARD.encode(&self.0))?;
        }
        fields.end()
    }
}

/// Flatten it into an object: it gives `group` and `priority`.
#[derive(serde::Serialize)]
pub(crate) struct Grouping {
    group: Option<Group>,
    priority: Priority,
}

impl Grouping {
    pub(crate) fn new(group: Option<&Group>, priority: Priority) -> Self {
        Self { group: group.cloned(), priority }
    }

    /// The group and the priority, where they are not the default.
    pub(crate) fn shown(&self) -> [Option<String>; 2] {
        let priority = (self.priority != Priority::Normal).then(|| self.priority.to_string());
        [self.group.as_ref().map(Group::to_string), priority]
    }

    /// For two [optional](super::Row::OPTIONAL) columns.
    pub(crate) fn cells(&self) -> [String; 2] {
        self.shown().map(Option::unwrap_or_default)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn relative_times_keep_what_matters() {
        let now = UNIX_EPOCH + Duration::from_hours(24 * 1000);
        for (seconds, shown) in
            [(59, "59s"), (1799, "29m"), (3600, "1h"), (11_100, "3h5m"), (90_000, "1d1h"), (3_000_000, "34d")]
        {
            let span = Duration::from_secs(seconds);
            assert_eq!(Millis(now + span).relative(now), format!("in {shown}"));
            assert_eq!(Millis(now - span).relative(now), format!("{shown} ago"));
        }
        assert_eq!(Millis(now + Duration::from_millis(3)).relative(now), "now");
    }
}
