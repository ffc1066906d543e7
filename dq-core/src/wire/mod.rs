//! The stored bytes, and nothing else.
//!
//! A body, a state, a node's entry and a history's each start with one byte: the oldest format version that can read them.
//! Fields follow, each a tag byte, a length (LEB128) and that many bytes. A reader skips tags that it does not know,
//! and writes those of a state back. In a body, tag 0 ends the fields and the rest is the payload. An empty state is
//! the default one.
//!
//! The version byte is the highest that any field in those bytes needs. So a field that older readers must not skip
//! keeps them away from the messages that have it, and from no others.

mod body;
mod entry;
mod fields;
mod node;
mod state;
#[cfg(test)]
mod tests;

pub use body::Compression;
#[cfg(feature = "json")]
pub(crate) use body::payload_start;
pub(crate) use body::{decode_body, encode_body};
pub(crate) use entry::{decode_entry, encode_entry};
pub(crate) use node::{decode_activity, decode_node, encode_node};
pub(crate) use state::{decode_state, encode_state};

use crate::message::{Envelope, Progress};
use crate::store::Record;

/// The version of bytes that have no field of a later one.
const FIRST_VERSION: u8 = 1;
/// This release reads every version up to this.
const NEWEST_VERSION: u8 = 2;

/// Why stored bytes gave no message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unreadable {
    /// No instance will ever read them.
    #[error("{0}")]
    Damaged(String),
    /// A newer or differently configured instance may.
    #[error("{0}")]
    NotHere(String),
}

/// Reads a record. Its progress is always usable: a state that cannot be read is carried inside a fresh one.
pub(crate) fn open(record: &Record, max_payload: usize) -> (Result<Envelope, Unreadable>, Progress) {
    let (progress, problem) = decode_state(&record.state);
    let envelope = match record.damage.clone().map(Unreadable::Damaged).or(problem) {
        Some(problem) => Err(problem),
        None => decode_body(&record.body, max_payload),
    };
    (envelope, progress)
}
