//! What an import sent, and what it did not.

use std::fmt;

use dq_core::Sent;
use serde::Serialize;

/// Every line up to `last_line` was sent, unless it is blank or listed here. No later one was.
#[derive(Default, Serialize)]
pub(super) struct Report {
    pub sent: u64,
    /// How many of those took the place of a message with the same id.
    replaced: u64,
    /// Parked messages of an export, which `sent` leaves out.
    #[serde(skip_serializing_if = "is_zero")]
    pub parked: u64,
    /// Exports that have begun and not ended.
    #[serde(skip)]
    pub open_exports: i64,
    pub bad_lines: Vec<u64>,
    /// The store failed while these were on their way.
    pub unconfirmed_lines: Vec<u64>,
    pub last_line: u64,
    /// Whether it came to the end of the file, and of any export in it.
    pub complete: bool,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Report {
    pub(super) fn count(&mut self, outcome: Sent) {
        self.sent += 1;
        self.replaced += u64::from(outcome == Sent::Replaced);
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sent {}", self.sent)?;
        if self.replaced > 0 {
            write!(f, ", of which {} replaced a message with the same id", self.replaced)?;
        }
        if self.parked > 0 {
            write!(f, "; parked {}", self.parked)?;
        }
        if !self.bad_lines.is_empty() {
            write!(f, "; not sent: {}", name_lines(&self.bad_lines))?;
        }
        if !self.unconfirmed_lines.is_empty() {
            write!(f, "; may or may not be stored: {}", name_lines(&self.unconfirmed_lines))?;
        }
        if !self.complete && self.last_line > 0 {
            write!(f, "; nothing after line {} was sent", self.last_line)?;
        }
        Ok(())
    }
}

/// Such as `lines 2, 5-9`.
fn name_lines(numbers: &[u64]) -> String {
    let runs = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        alone => alone.iter().map(u64::to_string).collect(),
    });
    format!("line{} {}", if numbers.len() == 1 { "" } else { "s" }, runs.collect::<Vec<_>>().join(", "))
}
