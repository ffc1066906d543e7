//! What became of a delivery.

use std::fmt;

/// What became of a delivery. It is displayed and serialized in kebab case, as in the metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum DeliveryOutcome {
    /// It was acknowledged.
    Done,
    /// It failed, and will be tried again.
    Retried,
    /// Its handler asked for a renewal.
    Renewed,
    /// Its handler throttled its group or topic.
    Throttled,
    /// It is on its way to the final handler.
    GivenUp,
    /// It was parked.
    Parked,
    /// It was dropped, as its route or final handler asked.
    Discarded,
    /// Its handler was interrupted, and it is due again.
    HandedBack,
    /// It cannot be decoded here, and waits for a newer instance.
    Undecodable,
    /// Its result changed nothing, because the message had been replaced, cancelled or taken by another worker.
    LeaseLost,
    /// The store did not confirm its result, so it may run again.
    Unconfirmed,
    /// Only in a history: its worker died or stalled, and never settled it.
    Vanished,
    /// Only in a history: the message was cancelled.
    Cancelled,
    /// Only in a history: a newer release entered something that this one does not know.
    Unknown,
}

impl fmt::Display for DeliveryOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Done => "done",
            Self::Retried => "retried",
            Self::Renewed => "renewed",
            Self::Throttled => "throttled",
            Self::GivenUp => "given-up",
            Self::Parked => "parked",
            Self::Discarded => "discarded",
            Self::HandedBack => "handed-back",
            Self::Undecodable => "undecodable",
            Self::LeaseLost => "lease-lost",
            Self::Unconfirmed => "unconfirmed",
            Self::Vanished => "vanished",
            Self::Cancelled => "cancelled",
            Self::Unknown => "unknown",
        })
    }
}
