//! Why dq gave up on a message.

use std::fmt;
use std::str::FromStr;

use crate::names::parse_choice;

const MAX_ERROR_BYTES: usize = 4 << 10;

/// Why dq gave up on a message: what a final handler is told, and what a parked message keeps.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Failure {
    /// The rule that ended it.
    pub reason: Reason,
    /// The last error, with its causes, cut to 4 KiB.
    pub error: Option<String>,
}

impl Failure {
    /// A failure with no error text, for testing a final handler.
    pub fn new(reason: Reason) -> Self {
        Self { reason, error: None }
    }

    /// Sets the error text.
    #[must_use]
    pub fn with_error(self, error: impl Into<String>) -> Self {
        Self { error: Some(error.into()), ..self }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.error {
            Some(error) => write!(f, "{}: {error}", self.reason),
            None => self.reason.fmt(f),
        }
    }
}

/// The rule by which dq gave up on a message. It is displayed and parsed in kebab case, such as `retries-exhausted`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Reason {
    /// The handler failed, panicked or timed out, and no retry was left.
    RetriesExhausted,
    /// The handler asked for a renewal, and none was left.
    RenewalsExhausted,
    /// The handler's error was marked [permanent](crate::ResultExt::permanent).
    Permanent,
    /// The last delivery that `max_deliveries` allows was never settled: its process died or stalled.
    LeaseExpired,
    /// The last delivery that `max_deliveries` allows asked for a retry or a renewal.
    DeliveriesExhausted,
    /// A manual handler succeeded without using its [`Ack`](crate::Ack).
    Unacked,
    /// No instance could decode the message.
    Undecodable,
    /// The stored bytes are damaged.
    Damaged,
    /// A newer release gave a reason that this one does not know.
    Unknown,
    /// It could not start within its [`expires_after`](crate::SendBuilder::expires_after).
    Expired,
}

impl Reason {
    /// Every reason.
    pub const ALL: &[Self] = &[
        Self::RetriesExhausted,
        Self::RenewalsExhausted,
        Self::Permanent,
        Self::LeaseExpired,
        Self::DeliveriesExhausted,
        Self::Unacked,
        Self::Undecodable,
        Self::Damaged,
        Self::Expired,
        Self::Unknown,
    ];
}

impl FromStr for Reason {
    type Err = crate::Error;

    fn from_str(text: &str) -> crate::Result<Self> {
        parse_choice("reason", Self::ALL, text)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::RetriesExhausted => "retries-exhausted",
            Self::RenewalsExhausted => "renewals-exhausted",
            Self::Permanent => "permanent",
            Self::LeaseExpired => "lease-expired",
            Self::DeliveriesExhausted => "deliveries-exhausted",
            Self::Unacked => "unacked",
            Self::Undecodable => "undecodable",
            Self::Damaged => "damaged",
            Self::Unknown => "unknown",
            Self::Expired => "expired",
        })
    }
}

pub(crate) fn cut_error(mut error: String) -> String {
    error.truncate(error.floor_char_boundary(MAX_ERROR_BYTES));
    error
}

#[cfg(test)]
mod tests {
    #[test]
    fn long_errors_are_cut_between_characters() {
        assert_eq!(super::cut_error("€".repeat(5000)), "€".repeat(1365));
    }
}
