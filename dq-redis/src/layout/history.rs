//! A topic's history. Only `lua/lib/history.lua` and the scripts that use it read and write its keys.
//!
//! | key | holds |
//! | --- | --- |
//! | `history` | while it is on: the age in milliseconds, a space, and the limit |
//! | `entries` | a stream. An entry's id has its time, and its fields are `id`, `group`, `data` and `before`, which names the previous entry with that `id` |
//! | `entries-by-id` | a hash from each `id` to its latest entry |

use std::time::Duration;

use dq_core::StoreError;
use dq_core::store::{Group, NewEntry, Retention};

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

/// Appends an entry to a script's argument: a position, then the id, the group and the data, each after its length. All
/// four numbers have two bytes.
pub(crate) fn pack_entry(position: usize, entry: &NewEntry, out: &mut Vec<u8>) -> Result<(), StoreError> {
    let two_bytes = |number: usize| {
        u16::try_from(number)
            .map(u16::to_be_bytes)
            .map_err(|_| StoreError::rejected("a history's entry is too large"))
    };
    out.extend(two_bytes(position)?);
    for part in
        [entry.id.as_str().as_bytes(), entry.group.as_ref().map_or("", Group::as_str).as_bytes(), &entry.data]
    {
        out.extend(two_bytes(part.len())?);
        out.extend_from_slice(part);
    }
    Ok(())
}
