//! The error that every fallible call returns.

use crate::store::StoreError;

/// A cause from a codec or a driver.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The result of a call to dq.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call to dq failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument or a setting was refused, and nothing was stored.
    #[error("invalid {what}: {why}")]
    #[non_exhaustive]
    Invalid {
        /// The name of the argument, setting or builder method, such as `topic`, `lease` or `response_timeout`.
        what: &'static str,
        /// What is wrong with it, with the limit that it broke.
        why: String,
    },
    /// The topic's codec could not encode the payload, and nothing was stored.
    #[error("cannot encode the payload: {0}")]
    Encode(#[source] BoxError),
    /// A stored message could not be read.
    #[error("cannot decode the message: {0}")]
    Decode(#[source] BoxError),
    /// The store failed or did not answer in time.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// An acknowledgement changed nothing, because the delivery no longer holds its message.
    #[error("the lease was lost: the message timed out, was replaced or cancelled, or has another holder")]
    LeaseLost,
}

impl Error {
    /// An [`Error::Invalid`].
    pub fn invalid(what: &'static str, why: impl Into<String>) -> Self {
        Self::Invalid { what, why: why.into() }
    }

    /// Says which topic an invalid setting belongs to.
    pub(crate) fn about(self, topic: &crate::TopicName) -> Self {
        match self {
            Self::Invalid { what, why } => Self::invalid(what, format!("{why} (topic {topic:?})")),
            other => other,
        }
    }

    /// Whether the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Store(error) if error.is_transient())
    }
}
