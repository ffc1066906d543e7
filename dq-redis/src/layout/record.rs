//! The bytes of a record. Numbers are big-endian.
//!
//! | bytes | field |
//! | --- | --- |
//! | 6 | the due time, in milliseconds |
//! | 1 | `0xF8`; plus 4 in the long form; plus the put's outcome: 0 created, 1 replaced, 2 replaced while running |
//! | 8 | the stamp |
//! | 4, 4, n | in the long form only: the revision, the state's length and the state |
//! | the rest | the body |
//!
//! The short form, for revision 0 and no state, is what most waiting messages have. No text holds a byte from
//! `0xF8` up, so a value that was overwritten by hand is seen to be damaged.

use dq_core::store::{Bytes, Id, Put, Record, Stamp, Timestamp, When};

const SHORT: u8 = 0xF8;
const LONG: u8 = 0xFC;

/// Appends the record that `put` creates. The script adds the due time of a put with a delay.
pub(crate) fn pack(put: &Put, out: &mut Vec<u8>) {
    if let When::At(time) = put.due {
        out.extend_from_slice(&time.round_up().as_millis().to_be_bytes()[2..]);
    }
    out.push(if put.state.is_empty() { SHORT } else { LONG });
    out.extend_from_slice(&put.stamp.0.to_be_bytes());
    if !put.state.is_empty() {
        // Redis takes no value of 4 GiB, so the length is never cut.
        let length = u32::try_from(put.state.len()).unwrap_or(u32::MAX);
        out.extend_from_slice(&0u32.to_be_bytes());
        out.extend_from_slice(&length.to_be_bytes());
        out.extend_from_slice(&put.state);
    }
    out.extend_from_slice(&put.body);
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
    record.revision = header.revision;
    record
}

struct Header {
    due: Timestamp,
    stamp: Stamp,
    revision: u32,
    state_start: usize,
    body_start: usize,
}

impl Header {
    fn read(stored: &[u8]) -> Option<Self> {
        let (&[a, b, c, d, e, f, kind], rest) = stored.split_first_chunk()?;
        let (stamp, mut rest) = rest.split_first_chunk()?;
        if kind < SHORT || kind % 4 == 3 {
            return None;
        }
        let (mut revision, mut state_length) = (0, 0);
        if kind >= LONG {
            let (revision_bytes, tail) = rest.split_first_chunk()?;
            let (length_bytes, tail) = tail.split_first_chunk()?;
            revision = u32::from_be_bytes(*revision_bytes);
            state_length = usize::try_from(u32::from_be_bytes(*length_bytes)).ok()?;
            rest = tail;
        }
        let state_start = stored.len() - rest.len();
        (state_length <= rest.len()).then(|| Self {
            due: Timestamp::from_millis(u64::from_be_bytes([0, 0, a, b, c, d, e, f])),
            stamp: Stamp(u64::from_be_bytes(*stamp)),
            revision,
            state_start,
            body_start: state_start + state_length,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_cut_anywhere_before_its_body_is_damaged_and_keeps_its_bytes() {
        let (id, due) = (Id::new("a").unwrap(), Timestamp::MAX);
        let put =
            Put::new(id.clone(), Stamp(u64::MAX), When::At(due), "body".into()).with_state("state".into());
        let mut stored = Vec::new();
        pack(&put, &mut stored);

        let whole = unpack(id.clone(), Some(stored.clone()), Timestamp::MIN);
        assert_eq!(whole, Record::new(id.clone(), put.stamp, due, put.body, put.state));
        for length in 0..stored.len() - "body".len() {
            let cut = unpack(id.clone(), Some(stored[..length].to_vec()), Timestamp::MIN);
            assert!(cut.damage.is_some() && cut.body == stored[..length], "cut at {length}");
        }
    }
}
