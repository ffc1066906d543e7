//! The text of a lease. Its end is the id's score in the topic's `ends` or [`permits`](super::groups).
//!
//! - A claim's is its token in 16 hex digits, then a space and the number of claims if that is above one.
//! - An assignment's is `@`, the node, a tab, and its end in 15 digits. That text followed by the id is its entry in
//!   `assigned`, where a node's live assignments are therefore neighbours.

use dq_core::store::{Holder, NodeId, Token};

pub(crate) fn token_text(token: Token) -> [u8; 16] {
    std::array::from_fn(|digit| b"0123456789abcdef"[(token.0 >> (60 - 4 * digit) & 0xF) as usize])
}

/// Reads a lease's holder and the record's number of claims.
pub(crate) fn parse(lease: &[u8]) -> Option<(Holder, u32)> {
    let lease = str::from_utf8(lease).ok()?;
    if let Some(assignment) = lease.strip_prefix('@') {
        let (node, _) = assignment.split_once('\t')?;
        return Some((Holder::Assignee(NodeId::new(node).ok()?), 0));
    }
    let (token, claims) = lease.split_once(' ').unwrap_or((lease, "1"));
    Some((Holder::Claim(Token(u64::from_str_radix(token, 16).ok()?)), claims.parse().ok()?))
}
