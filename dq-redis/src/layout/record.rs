//! The bytes of a record. Numbers are big-endian.
//!
//! | bytes | field |
//! | --- | --- |
//! | 6 | the due time, in milliseconds |
//! | 1 | `0xF8` in the short form, `0xFC` in the long and `0xF5` in the grouped; plus the put's outcome: 0 created, 1 replaced, 2 replaced while running |
//! | 8 | the stamp |
//! | 4, 4 | except in the short form: the revision and the state's length |
//! | 1, 14, 4, 1, n | in the grouped form only: the [priority and place](super::groups), the claims before its present lease, the group's length and the group |
//! | the rest | the state, then the body |
//!
//! The short form, for revision 0 and no state, is what most waiting messages have. No text holds a byte from
//! `0xF5` up, so a value that was overwritten by hand is seen to be damaged.
//!
//! The grouped form occurs only on a topic with groups. A plain record has it too after a permit of its has ended, since its
//! lease is then gone and its claims must be kept.

use dq_core::StoreError;
use dq_core::store::{Bytes, Group, Grouping, Id, Place, Priority, Put, Record, Stamp, Timestamp, When};

const GROUPED: u8 = 0xF5;
const SHORT: u8 = 0xF8;
const LONG: u8 = 0xFC;

const PRIORITIES: [(u8, Priority); 3] = [(1, Priority::High), (2, Priority::Normal), (3, Priority::Low)];

/// Asks the script for a new place. No sequence starts with this byte.
const NO_PLACE: [u8; 14] = [0xFF; 14];

/// Appends the record that `put` creates. The script adds the due time of a put with a delay.
pub(crate) fn pack(put: &Put, out: &mut Vec<u8>) -> Result<(), StoreError> {
    if let When::At(time) = put.due {
        pack_time(time, out);
    }
    let form = match &put.grouping {
        Some(_) => GROUPED,
        None if put.state.is_empty() => SHORT,
        None => LONG,
    };
    out.push(form);
    out.extend_from_slice(&put.stamp.0.to_be_bytes());
    if form != SHORT {
        // Redis takes no value of 4 GiB, so the length is never cut.
        let length = u32::try_from(put.state.len()).unwrap_or(u32::MAX);
        out.extend_from_slice(&0u32.to_be_bytes());
        out.extend_from_slice(&length.to_be_bytes());
        if let Some(grouping) = &put.grouping {
            pack_grouping(grouping, out).ok_or_else(|| StoreError::unsupported("this group or priority"))?;
        }
        out.extend_from_slice(&put.state);
    }
    out.extend_from_slice(&put.body);
    Ok(())
}

fn pack_time(time: Timestamp, out: &mut Vec<u8>) {
    out.extend_from_slice(&time.round_up().as_millis().to_be_bytes()[2..]);
}

fn pack_grouping(grouping: &Grouping, out: &mut Vec<u8>) -> Option<()> {
    out.push(PRIORITIES.iter().find(|(_, priority)| *priority == grouping.priority)?.0);
    match grouping.place {
        Some(place) => {
            pack_time(place.due, out);
            out.extend_from_slice(&place.sequence.to_be_bytes());
        }
        None => out.extend_from_slice(&NO_PLACE),
    }
    let group = grouping.group.as_ref().map_or("", Group::as_str);
    out.extend_from_slice(&0u32.to_be_bytes());
    out.push(group.len().try_into().ok()?);
    out.extend_from_slice(group.as_bytes());
    Some(())
}

/// Reads a record without copying its body. One that is missing or unreadable is damaged, and due at `fallback_due`.
pub(crate) fn unpack(id: Id, stored: Option<Vec<u8>>, fallback_due: Timestamp) -> Record {
    let Some(stored) = stored.map(Bytes::from) else {
        return Record::damaged(id, fallback_due, Bytes::new(), "its record is missing from Redis");
    };
    let Some(header) = Header::read(&stored) else {
        return Record::damaged(id, fallback_due, stored, "its record in Redis is not in dq's format");
    };
    let state = stored.slice(header.state_start..header.body_start);
    let mut record = Record::new(id, header.stamp, header.due, stored.slice(header.body_start..), state);
    (record.revision, record.claims, record.grouping) = (header.revision, header.claims, header.grouping);
    record
}

struct Header {
    due: Timestamp,
    stamp: Stamp,
    revision: u32,
    claims: u32,
    grouping: Option<Box<Grouping>>,
    state_start: usize,
    body_start: usize,
}

impl Header {
    fn read(stored: &[u8]) -> Option<Self> {
        let rest = &mut &*stored;
        let (due, [form], stamp) = (take_time(rest)?, take(rest)?, Stamp(u64::from_be_bytes(take(rest)?)));
        let form = [GROUPED, SHORT, LONG].into_iter().find(|known| form.wrapping_sub(*known) < 3)?;
        let (mut revision, mut state_length, mut claims, mut grouping) = (0, 0, 0, None);
        if form != SHORT {
            revision = u32::from_be_bytes(take(rest)?);
            state_length = usize::try_from(u32::from_be_bytes(take(rest)?)).ok()?;
        }
        if form == GROUPED {
            (grouping, claims) = take_grouping(rest)?;
        }
        let state_start = stored.len() - rest.len();
        (state_length <= rest.len()).then(|| Self {
            due,
            stamp,
            revision,
            claims,
            grouping,
            state_start,
            body_start: state_start + state_length,
        })
    }
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

fn take_time(rest: &mut &[u8]) -> Option<Timestamp> {
    let [a, b, c, d, e, f] = take(rest)?;
    Some(Timestamp::from_millis(u64::from_be_bytes([0, 0, a, b, c, d, e, f])))
}

/// Also gives the claims.
fn take_grouping(rest: &mut &[u8]) -> Option<(Option<Box<Grouping>>, u32)> {
    let [priority] = take(rest)?;
    let (_, priority) = PRIORITIES.into_iter().find(|(byte, _)| *byte == priority)?;
    let place = Place::new(take_time(rest)?, u64::from_be_bytes(take(rest)?));
    let (claims, [length]) = (u32::from_be_bytes(take(rest)?), take(rest)?);
    let group = match str::from_utf8(rest.split_off(..usize::from(length))?).ok()? {
        "" => None,
        name => Some(Group::new(name).ok()?),
    };
    Some((Grouping::new(group, priority).map(|grouping| grouping.with_place(Some(place))), claims))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_cut_anywhere_before_its_body_is_damaged_and_keeps_its_bytes() {
        let (id, due) = (Id::new("a").unwrap(), Timestamp::MAX);
        let grouped = Grouping::new(Some(Group::new("é").unwrap()), Priority::Low)
            .map(|grouping| grouping.with_place(Some(Place::new(due, u64::MAX / 2))));
        for grouping in [None, grouped] {
            let put = Put::new(id.clone(), Stamp(u64::MAX), When::At(due), "body".into())
                .with_state("state".into())
                .with_grouping(grouping);
            let mut stored = Vec::new();
            pack(&put, &mut stored).unwrap();

            let mut whole = Record::new(id.clone(), put.stamp, due, put.body, put.state);
            whole.grouping = put.grouping;
            assert_eq!(unpack(id.clone(), Some(stored.clone()), Timestamp::MIN), whole);
            for length in 0..stored.len() - "body".len() {
                let cut = unpack(id.clone(), Some(stored[..length].to_vec()), Timestamp::MIN);
                assert!(cut.damage.is_some() && cut.body == stored[..length], "cut at {length}");
            }
        }
    }
}
