//! What an application is told of each delivery.

use std::fmt;
use std::time::Duration;

use super::Meta;
use crate::Reason;
use crate::policy::Effect;

/// How one delivery ended, as [`on_event`](crate::WorkerBuilder::on_event) tells it.
#[derive(Clone, Debug)]
pub struct Event {
    pub(crate) meta: Meta,
    pub(crate) outcome: DeliveryOutcome,
    pub(crate) error: Option<String>,
    pub(crate) reason: Option<Reason>,
    pub(crate) duration: Duration,
}

impl Event {
    /// An event with no error that took no time, for testing a callback.
    pub fn new(meta: Meta, outcome: DeliveryOutcome) -> Self {
        Self { meta, outcome, error: None, reason: None, duration: Duration::ZERO }
    }

    /// Sets the error, for testing a callback.
    #[must_use]
    pub fn with_error(self, error: impl Into<String>) -> Self {
        Self { error: Some(error.into()), ..self }
    }

    /// The delivery.
    pub fn meta(&self) -> &Meta {
        &self.meta
    }

    /// What became of it.
    pub fn outcome(&self) -> DeliveryOutcome {
        self.outcome
    }

    /// This delivery's own error, with its causes.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }

    /// Why dq gave up on the message, if it has.
    pub fn reason(&self) -> Option<Reason> {
        self.reason
    }

    /// How long the handler and its middleware ran. It is zero if none did.
    pub fn duration(&self) -> Duration {
        self.duration
    }
}

/// What became of a delivery. It is displayed in kebab case, as in the metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
}

impl DeliveryOutcome {
    /// `None` for what only passes a message on.
    pub(crate) fn of(effect: Effect) -> Option<Self> {
        Some(match effect {
            Effect::Done => Self::Done,
            Effect::Retried => Self::Retried,
            Effect::Renewed => Self::Renewed,
            Effect::Throttled => Self::Throttled,
            Effect::GivenUp => Self::GivenUp,
            Effect::Parked => Self::Parked,
            Effect::Discarded => Self::Discarded,
            Effect::HandedBack => Self::HandedBack,
            Effect::Undecodable => Self::Undecodable,
            Effect::Deferred | Effect::HandedOff => return None,
        })
    }
}

impl fmt::Display for DeliveryOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match Effect::ALL.into_iter().find(|&effect| Self::of(effect) == Some(*self)) {
            Some(effect) => effect.name(),
            None if *self == Self::LeaseLost => "lease-lost",
            None => "unconfirmed",
        })
    }
}
