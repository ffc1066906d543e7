//! A record's state.

use bytes::Bytes;

use super::Unreadable;
use super::fields::{END, Field, Reader, Writer, damaged, push_field};
use crate::message::{GivenUp, Progress, Reason, Resume};
use crate::store::{Timestamp, Token};

const PLANNED: u8 = 1;
const SEGMENT: u8 = 2;
const FAILURES: u8 = 3;
const RENEWALS: u8 = 4;
const VANISHED: u8 = 5;
const LAST_ERROR: u8 = 6;
const FAILED_ON: u8 = 7;
const HANDED_OFF: u8 = 8;
/// The reason, then how many final handlers vanished.
const GIVEN_UP: u8 = 9;
const UNDECODABLE_SINCE: u8 = 10;
const ORIGIN: u8 = 11;
const PINNED: u8 = 12;
const DETACHED: u8 = 13;
const PREDECESSOR: u8 = 14;
const UNREADABLE: u8 = 15;
const THROTTLES: u8 = 16;
const DEBOUNCED_SINCE: u8 = 17;
const REPLAYED: u8 = 18;
// These need version 2, since a reader that skipped them would lose a trigger or the series' beat.
/// The due time, then the planned time.
const RESUME: u8 = 19;
const TRIGGER_PENDING: u8 = 20;

/// A reason is stored as its place in this list.
pub(super) const REASONS: [Reason; 10] = [
    Reason::Unknown,
    Reason::RetriesExhausted,
    Reason::RenewalsExhausted,
    Reason::Permanent,
    Reason::LeaseExpired,
    Reason::DeliveriesExhausted,
    Reason::Unacked,
    Reason::Undecodable,
    Reason::Damaged,
    Reason::Expired,
];

pub(crate) fn encode_state(progress: &Progress) -> Bytes {
    let mut out = Writer::with_capacity(32);
    let count = |count: u32| (count > 0).then_some(u64::from(count));
    let numbers = [
        (PLANNED, progress.planned.map(Timestamp::as_millis)),
        (SEGMENT, count(progress.segment)),
        (FAILURES, count(progress.failures)),
        (RENEWALS, count(progress.renewals)),
        (THROTTLES, count(progress.throttles)),
        (VANISHED, count(progress.vanished)),
        (UNDECODABLE_SINCE, progress.undecodable_since.map(Timestamp::as_millis)),
        (DEBOUNCED_SINCE, progress.debounced_since.map(Timestamp::as_millis)),
        (PREDECESSOR, progress.predecessor.map(|token| token.0)),
    ];
    for (tag, number) in numbers {
        number.inspect(|&number| out.numbers(tag, &[number]));
    }
    if let Some(GivenUp { reason, vanished }) = progress.given_up {
        let code = REASONS.iter().position(|&known| known == reason).unwrap_or(0);
        out.numbers(GIVEN_UP, &[progress.newer_reason.unwrap_or(code as u64), vanished.into()]);
    }
    if let Some(Resume { due, planned }) = progress.triggers.resume {
        out.numbers(Field::of_version_2(RESUME), &[due.as_millis(), planned.as_millis()]);
    }
    if progress.triggers.is_pending {
        out.bytes(Field::of_version_2(TRIGGER_PENDING), []);
    }
    let flag = |set: bool| set.then_some(&[][..]);
    let values = [
        (HANDED_OFF, flag(progress.handed_off)),
        (DETACHED, flag(progress.detached)),
        (REPLAYED, flag(progress.replayed)),
        (ORIGIN, progress.origin.as_ref().map(|id| id.as_str().as_bytes())),
        (PINNED, progress.pinned.as_ref().map(|node| node.as_str().as_bytes())),
        (FAILED_ON, progress.failed_on.as_ref().map(|node| node.as_str().as_bytes())),
        (LAST_ERROR, progress.last_error.as_deref().map(str::as_bytes)),
        (UNREADABLE, progress.unreadable.as_deref()),
    ];
    for (tag, value) in values {
        value.inspect(|value| out.bytes(tag, value));
    }
    out.0.extend_from_slice(&progress.unknown);
    if out.0.len() == 1 { Bytes::new() } else { out.0.into() }
}

/// Decodes `state`. If it is unreadable, gives a fresh progress that carries its bytes, and the reason.
pub(crate) fn decode_state(state: &Bytes) -> (Progress, Option<Unreadable>) {
    let outer = match read(state) {
        Ok(progress) => progress,
        Err(problem) => {
            return (Progress { unreadable: Some(state.clone()), ..Progress::default() }, Some(problem));
        }
    };
    match outer.unreadable.as_deref().map(read) {
        None => (outer, None),
        // An older release wrapped it. A parked wrapper stays, because it holds the reason.
        Some(Ok(inner)) => (if outer.given_up.is_some() { outer } else { inner }, None),
        Some(Err(problem)) => (outer, Some(problem)),
    }
}

fn read(state: &[u8]) -> Result<Progress, Unreadable> {
    let mut progress = Progress::default();
    if state.is_empty() {
        return Ok(progress);
    }
    let mut reader = Reader::open(state)?;
    while let Some((tag, mut value)) = reader.field()? {
        match tag {
            END => return Err(damaged("a field has no tag")),
            PLANNED => progress.planned = Some(value.time()?),
            SEGMENT => progress.segment = value.count()?,
            FAILURES => progress.failures = value.count()?,
            RENEWALS => progress.renewals = value.count()?,
            THROTTLES => progress.throttles = value.count()?,
            VANISHED => progress.vanished = value.count()?,
            LAST_ERROR => progress.last_error = Some(value.text()?.to_owned()),
            FAILED_ON => progress.failed_on = Some(value.name()?),
            HANDED_OFF => progress.handed_off = true,
            GIVEN_UP => {
                let code = value.number()?;
                let known = usize::try_from(code).ok().and_then(|place| REASONS.get(place).copied());
                progress.newer_reason = known.is_none().then_some(code);
                let reason = known.unwrap_or(Reason::Unknown);
                progress.given_up = Some(GivenUp { reason, vanished: value.count()? });
            }
            UNDECODABLE_SINCE => progress.undecodable_since = Some(value.time()?),
            ORIGIN => progress.origin = Some(value.name()?),
            PINNED => progress.pinned = Some(value.name()?),
            DETACHED => progress.detached = true,
            PREDECESSOR => progress.predecessor = Some(Token(value.number()?)),
            DEBOUNCED_SINCE => progress.debounced_since = Some(value.time()?),
            REPLAYED => progress.replayed = true,
            RESUME => progress.triggers.resume = Some(Resume { due: value.time()?, planned: value.time()? }),
            TRIGGER_PENDING => progress.triggers.is_pending = true,
            UNREADABLE => progress.unreadable = Some(Bytes::copy_from_slice(value.0)),
            _ => push_field(&mut progress.unknown, tag, value.0),
        }
    }
    Ok(progress)
}
