//! What a send reports.

use std::ops::Deref;
use std::time::SystemTime;
use std::{fmt, slice, vec};

use serde::{Serialize, Serializer};

use crate::store::{PutResult, StoreError, unix_millis};
use crate::{Id, Result};

/// What became of a send, a broadcast or a `repeat`. It serializes as `dq send --json` prints it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Receipt {
    /// The message's id: the one given, or a fresh one.
    pub id: Id,
    /// When the stored message is next due, on the store's clock.
    pub due: SystemTime,
    /// What the send did.
    pub outcome: Sent,
    /// Whether a handler was running the message that this send replaced or removed. It is not stopped.
    pub was_running: bool,
}

impl Serialize for Receipt {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(rename = "Receipt")]
        struct Shape<'a> {
            id: &'a Id,
            due_ms: u64,
            outcome: Sent,
            was_running: bool,
        }

        let Self { ref id, due, outcome, was_running } = *self;
        Shape { id, due_ms: unix_millis(due), outcome, was_running }.serialize(to)
    }
}

/// What a send did. It is displayed and serialized in kebab case, such as `created`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Sent {
    /// It stored a message under an id that was free.
    Created,
    /// It stored a message in place of another with the same id.
    Replaced,
    /// It left the stored message as it is: for `if_absent`, or for a `repeat` that changes nothing.
    Kept,
    /// It stored nothing, because every lead of `segments_before` was past, or a series had no occurrence left. The
    /// due time is that of the last lead, or the series' end.
    Past,
    /// As [`Past`](Self::Past), and it removed the message that had this id.
    PastAndRemoved,
}

impl Receipt {
    pub(super) fn of_put(id: Id, result: PutResult) -> Result<Self> {
        let (due, outcome, was_running) = match result {
            PutResult::Created { due } => (due, Sent::Created, false),
            PutResult::Replaced { due, was_running } => (due, Sent::Replaced, was_running),
            PutResult::Kept { due } => (due, Sent::Kept, false),
            PutResult::Changed | PutResult::Busy => {
                return Err(
                    StoreError::broken(format_args!("the store answered a send with {result:?}")).into()
                );
            }
        };
        Ok(Self { id, due: due.into(), outcome, was_running })
    }

    pub(super) fn count(&self, meter: &crate::telemetry::SendMeter) {
        if matches!(self.outcome, Sent::Created | Sent::Replaced) {
            meter.sent();
        }
    }
}

impl fmt::Display for Sent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Created => "created",
            Self::Replaced => "replaced",
            Self::Kept => "kept",
            Self::Past => "past",
            Self::PastAndRemoved => "past-and-removed",
        })
    }
}

/// What became of a [`send_all`](crate::Queue::send_all): one result per message, in order. It derefs to a slice.
#[derive(Debug)]
#[must_use = "some of the sends may have failed; look at each, or call `into_result`"]
pub struct Receipts(pub(super) Vec<Result<Receipt>>);

impl Receipts {
    /// Every receipt, or the first error. The messages that did not fail are stored either way.
    pub fn into_result(self) -> Result<Vec<Receipt>> {
        self.into_iter().collect()
    }
}

impl Deref for Receipts {
    type Target = [Result<Receipt>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl IntoIterator for Receipts {
    type Item = Result<Receipt>;
    type IntoIter = vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a> IntoIterator for &'a Receipts {
    type Item = &'a Result<Receipt>;
    type IntoIter = slice::Iter<'a, Result<Receipt>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}
