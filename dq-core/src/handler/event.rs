//! What an application is told of each delivery.

use std::time::Duration;

use super::Meta;
use crate::{DeliveryOutcome, Reason};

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
