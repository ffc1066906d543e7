//! The payload, which ties a handler's run to a send and to a claim.

use serde::{Deserialize, Serialize};

use crate::history::{HoldId, MessageId};

const MARK: &str = "ticket:";
const DIGITS: usize = 16;

/// The mark, then the message and the hold in hexadecimal digits of a fixed width, then any padding.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Ticket(String);

impl Ticket {
    pub(super) fn new(message: MessageId) -> Self {
        Self(format!("{MARK}{message:0DIGITS$x}{:0DIGITS$x}", 0))
    }

    pub(super) fn padded(self, length: usize) -> Self {
        Self(self.0 + &" ".repeat(length))
    }

    pub(super) fn message(&self) -> MessageId {
        number(&self.0.as_bytes()[MARK.len()..])
    }

    pub(super) fn hold(&self) -> HoldId {
        number(&self.0.as_bytes()[MARK.len() + DIGITS..])
    }

    /// The message in a record's body, and that body with `hold` filled in.
    pub(crate) fn punch(body: &[u8], hold: HoldId) -> (MessageId, Vec<u8>) {
        let mark = body.windows(MARK.len()).position(|window| window == MARK.as_bytes());
        let start = mark.expect("every body holds a ticket") + MARK.len();
        let mut punched = body.to_vec();
        punched[start + DIGITS..][..DIGITS].copy_from_slice(format!("{hold:0DIGITS$x}").as_bytes());
        (number(&body[start..]), punched)
    }
}

fn number(digits: &[u8]) -> u64 {
    u64::from_str_radix(&String::from_utf8_lossy(&digits[..DIGITS]), 16).expect("a ticket holds digits")
}
