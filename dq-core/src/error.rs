//! The error that every fallible call returns.

use std::fmt;

use crate::store::StoreError;

/// A cause from a codec or a driver.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The result of a call to dq.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call to dq failed.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// An argument or a setting was refused, and nothing was stored.
    #[non_exhaustive]
    Invalid {
        /// The name of the argument, setting or builder method, such as `topic`, `lease` or `response_timeout`.
        what: &'static str,
        /// What is wrong with it, with the limit that it broke.
        why: String,
    },
    /// The topic's codec could not encode the payload, and nothing was stored.
    Encode(BoxError),
    /// A stored message could not be read.
    Decode(BoxError),
    /// The store failed or did not answer in time.
    Store(StoreError),
    /// An acknowledgement changed nothing, because the delivery no longer holds its message.
    LeaseLost,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid { what, why } => write!(f, "invalid {what}: {why}"),
            Self::Encode(cause) => write!(f, "cannot encode the payload: {cause}"),
            Self::Decode(cause) => write!(f, "cannot decode the message: {cause}"),
            Self::Store(cause) => cause.fmt(f),
            Self::LeaseLost => f.write_str(
                "the lease was lost: the message timed out, was replaced or cancelled, or has another holder",
            ),
        }
    }
}

impl std::error::Error for Error {
    /// The message already quotes the direct cause, so this skips to the next one.
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Encode(cause) | Self::Decode(cause) => cause.source(),
            Self::Store(cause) => cause.source(),
            Self::Invalid { .. } | Self::LeaseLost => None,
        }
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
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
