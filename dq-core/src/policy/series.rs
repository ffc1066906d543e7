//! When a recurring message runs.

use crate::message::Progress;
use crate::store::{Record, Timestamp};
use crate::{Error, Result, Schedule};

/// The occurrence after the one planned for `planned`, whose last delivery began at `started`.
///
/// That delivery covers every tick up to its start. The first tick after it may be past already, and then
/// covers all that were missed meanwhile.
pub(super) fn next_occurrence(
    schedule: &Schedule,
    planned: Timestamp,
    started: Timestamp,
) -> Option<Timestamp> {
    let reached = planned.max(started);
    let next = match schedule.interval() {
        Some(interval) => reached.next_beat(planned, interval)?,
        None => schedule.next_after(reached.into())?.into(),
    };
    Some(next.round_up()).filter(|&next| next < Timestamp::MAX)
}

pub(crate) fn first_occurrence(schedule: &Schedule, now: Timestamp) -> Result<Timestamp> {
    next_occurrence(schedule, now, now)
        .ok_or_else(|| Error::invalid("schedule", format!("{:?} has no next time", schedule.to_string())))
}

/// The due time and progress that a stored series passes on to its new definition, if an occurrence is under way.
pub(crate) fn redefine(
    record: &Record,
    mut progress: Progress,
    now: Timestamp,
) -> Option<(Timestamp, Progress)> {
    let running = record.lease.as_ref().filter(|lease| lease.end > now).zip(record.token());
    if let Some((lease, token)) = running {
        // Replacing clears the lease, so make the record due at the lease's end: no other worker can claim it before.
        progress.count_vanished(record.claims.saturating_sub(1));
        progress.planned.get_or_insert(record.due);
        progress.predecessor = Some(token);
        return Some((lease.end, progress));
    }
    if record.claims > 0 {
        progress.count_vanished(record.claims);
    }
    let was_delivered = progress.predecessor.is_some() || progress.deliveries() > 0;
    let begun = was_delivered || record.due <= now || progress.planned.is_some_and(|planned| planned <= now);
    begun.then_some((record.due, progress))
}
