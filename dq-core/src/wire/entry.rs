//! The data of an entry in a topic's history.

use std::time::Duration;

use super::Unreadable;
use super::fields::{Reader, Writer};
use super::state::REASONS;
use crate::store::{NewEntry, StoredEntry};
use crate::{DeliveryOutcome, HistoryEntry, Reason};

/// The outcome, then the attempt.
const OUTCOME: u8 = 1;
const NODE: u8 = 2;
/// In microseconds.
const DURATION: u8 = 3;
const ERROR: u8 = 4;
const REASON: u8 = 5;

const MAX_ERROR_BYTES: usize = 1 << 10;

/// An outcome is stored as its place in this list.
pub(super) const OUTCOMES: [DeliveryOutcome; 13] = [
    DeliveryOutcome::Unknown,
    DeliveryOutcome::Done,
    DeliveryOutcome::Retried,
    DeliveryOutcome::Renewed,
    DeliveryOutcome::Throttled,
    DeliveryOutcome::GivenUp,
    DeliveryOutcome::Parked,
    DeliveryOutcome::Discarded,
    DeliveryOutcome::HandedBack,
    DeliveryOutcome::Undecodable,
    DeliveryOutcome::LeaseLost,
    DeliveryOutcome::Unconfirmed,
    DeliveryOutcome::Vanished,
];

pub(super) fn code_of<T: PartialEq>(list: &[T], value: T) -> u64 {
    list.iter().position(|known| *known == value).unwrap_or(0) as u64
}

pub(crate) fn encode_entry(entry: &HistoryEntry) -> NewEntry {
    let mut out = Writer::with_capacity(48);
    out.numbers(OUTCOME, &[code_of(&OUTCOMES, entry.outcome), entry.attempt.unwrap_or(0).into()]);
    entry.node.iter().for_each(|node| out.bytes(NODE, node.as_str()));
    entry.duration.inspect(|time| out.numbers(DURATION, &[time.as_micros().try_into().unwrap_or(u64::MAX)]));
    entry
        .error
        .iter()
        .for_each(|error| out.bytes(ERROR, &error[..error.floor_char_boundary(MAX_ERROR_BYTES)]));
    entry.reason.inspect(|&reason| out.numbers(REASON, &[code_of(&REASONS, reason)]));
    NewEntry::new(entry.id.clone(), entry.group.clone(), out.0.into())
}

/// An entry that cannot be read still tells its id and time.
pub(crate) fn decode_entry(
    StoredEntry { at, entry: NewEntry { id, group, data } }: StoredEntry,
) -> HistoryEntry {
    let outcome = if data.is_empty() { DeliveryOutcome::Cancelled } else { DeliveryOutcome::Unknown };
    let bare = HistoryEntry { at: at.into(), ..HistoryEntry::new(id, group, outcome) };
    read(bare.clone(), &data).unwrap_or(bare)
}

fn read(mut entry: HistoryEntry, data: &[u8]) -> Result<HistoryEntry, Unreadable> {
    let mut reader = Reader::open(data)?;
    while let Some((tag, mut value)) = reader.field()? {
        match tag {
            OUTCOME => {
                entry.outcome = OUTCOMES.get(value.size()?).copied().unwrap_or(DeliveryOutcome::Unknown);
                entry.attempt = Some(value.count()?);
            }
            NODE => entry.node = Some(value.name()?),
            DURATION => entry.duration = Some(Duration::from_micros(value.number()?)),
            ERROR => entry.error = Some(value.text()?.to_owned()),
            REASON => entry.reason = Some(REASONS.get(value.size()?).copied().unwrap_or(Reason::Unknown)),
            _ => {}
        }
    }
    Ok(entry)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Timestamp;
    use crate::{Id, NodeId};

    fn decoded(data: &'static [u8]) -> HistoryEntry {
        decode_entry(StoredEntry::new(Timestamp::MIN, NewEntry::new(Id::trusted("a"), None, data.into())))
    }

    #[test]
    fn the_stored_bytes_stay_as_they_are() {
        const BYTES: &[u8] = b"\x01\x01\x02\x06\x04\x02\x01n\x03\x02\xdc\x0b\x04\x04full\x05\x01\x01";
        let entry = HistoryEntry {
            attempt: Some(4),
            node: Some(NodeId::trusted("n")),
            duration: Some(Duration::from_micros(1500)),
            error: Some("full".into()),
            reason: Some(Reason::RetriesExhausted),
            ..HistoryEntry::new(Id::trusted("a"), None, DeliveryOutcome::Parked)
        };
        assert_eq!((&encode_entry(&entry).data[..], decoded(BYTES)), (BYTES, entry));
    }

    #[test]
    fn what_cannot_be_read_is_unknown_and_nothing_is_a_cancel() {
        for data in [&b"\x09newer"[..], b"\x01\x01\x05cut", b"\x01\x01\x02\x63\x01", b"\x01\x63\x01x"] {
            assert_eq!(decoded(data).outcome, DeliveryOutcome::Unknown, "{data:?}");
        }
        assert_eq!(decoded(b"").outcome, DeliveryOutcome::Cancelled);
    }

    #[test]
    fn the_largest_entry_fits_a_store() {
        let mut entry = decoded(b"\x01\x01\x02\x01\x01");
        (entry.node, entry.error) = (Some(NodeId::trusted(&"n".repeat(200))), Some("€".repeat(5000)));
        let stored = encode_entry(&entry);
        assert!(stored.data.len() <= 2048);
        assert_eq!(decode_entry(StoredEntry::new(Timestamp::MIN, stored)).error, Some("€".repeat(341)));
    }
}
