//! A topic's history. Only the scripts that use `lua/lib/retention.lua` read and write its keys.
//!
//! | key | holds |
//! | --- | --- |
//! | `history` | while it is on: the age in milliseconds, a space, and the limit |
//! | `entries` | a hash of chunks. Its field `range` has the numbers of the first entry and of the last |
//! | `entries-by-id` | a hash from each id to the name of the latest chunk that has an entry for it |
//!
//! Entries have consecutive numbers of 7 bytes. A chunk holds up to 16, and its name is the number of its first, a multiple
//! of 16. An entry has its time (6 bytes), the name of the chunk with the previous entry for its id or zero, the length
//! of its content (2 bytes), and that content: the id and the group, each after its length (2 bytes), then the data. All
//! numbers are big-endian.
//!
//! With a command or a field for each entry, a drain would be only half as fast as without a history.

use std::time::Duration;

use dq_core::StoreError;
use dq_core::store::{Group, Id, NewEntry, Retention, StoredEntry, Timestamp};

/// The keys above, in the order in which `lua/lib/retention.lua` names them.
pub(super) const KEYS: [&str; 3] = ["history", "entries", "entries-by-id"];

pub(crate) fn retention_text(retention: Retention) -> String {
    if retention.is_on() {
        format!("{} {}", retention.age.as_millis(), retention.limit)
    } else {
        String::new()
    }
}

/// Text that dq cannot have written counts as off, as it does in the scripts.
pub(crate) fn parse_retention(text: &[u8]) -> Retention {
    let parse = || {
        let (age, limit) = str::from_utf8(text).ok()?.split_once(' ')?;
        Some(Retention::new(Duration::from_millis(age.parse().ok()?), limit.parse().ok()?))
    };
    parse().unwrap_or_default()
}

/// Appends an entry to a script's argument: a position, then the id, and the content with its length, each after its length.
/// All those numbers have two bytes.
pub(crate) fn pack_entry(position: usize, entry: &NewEntry, out: &mut Vec<u8>) -> Result<(), StoreError> {
    let two_bytes = |number: usize| {
        u16::try_from(number)
            .map(u16::to_be_bytes)
            .map_err(|_| StoreError::rejected("a history's entry is too large"))
    };
    let (id, group) =
        (entry.id.as_str().as_bytes(), entry.group.as_ref().map_or("", Group::as_str).as_bytes());
    let (id_length, content_length) = (two_bytes(id.len())?, 4 + id.len() + group.len() + entry.data.len());
    let head: [&[u8]; 5] =
        [&two_bytes(position)?, &id_length, id, &two_bytes(content_length + 2)?, &two_bytes(content_length)?];
    let content: [&[u8]; 5] = [&id_length, id, &two_bytes(group.len())?, group, &entry.data];
    head.into_iter().chain(content).for_each(|part| out.extend_from_slice(part));
    Ok(())
}

/// `None` for bytes that dq cannot have written.
pub(crate) fn unpack_entry(millis: u64, content: &[u8]) -> Option<StoredEntry> {
    fn text(bytes: &[u8]) -> Option<(&str, &[u8])> {
        let (length, rest) = bytes.split_first_chunk()?;
        let (text, rest) = rest.split_at_checked(u16::from_be_bytes(*length).into())?;
        Some((str::from_utf8(text).ok()?, rest))
    }

    let (id, rest) = text(content)?;
    let (group, data) = text(rest)?;
    let entry = NewEntry::new(Id::stored(id).ok()?, Group::new(group).ok(), data.to_vec().into());
    Some(StoredEntry::new(Timestamp::from_millis(millis), entry))
}
