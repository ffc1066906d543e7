//! How a call to a store fails.

use std::fmt;
use std::sync::Arc;

/// Why a call to a store failed, whether to try again, and whether it may have been applied all the same.
///
/// | constructor | transient | may have been applied |
/// | --- | --- | --- |
/// | [`unavailable`](Self::unavailable) | yes | no |
/// | [`interrupted`](Self::interrupted) | yes | yes |
/// | [`refused`](Self::refused), [`unsupported`](Self::unsupported), [`rejected`](Self::rejected) | no | no |
/// | [`broken`](Self::broken) | no | yes |
///
/// The message is shown to people as it is: it should name the cause, and must hold no password or payload.
#[derive(Clone, Debug)]
pub struct StoreError {
    kind: Kind,
    maybe_applied: bool,
    message: Arc<str>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Transient,
    Permanent,
    BadEntry,
}

impl StoreError {
    fn new(kind: Kind, maybe_applied: bool, message: impl fmt::Display) -> Self {
        Self { kind, maybe_applied, message: message.to_string().into(), source: None }
    }

    /// The call did not run, and may work later: no connection, a server that is starting, a deadlock.
    pub fn unavailable(message: impl fmt::Display) -> Self {
        Self::new(Kind::Transient, false, message)
    }

    /// The call was sent and no answer came: a timeout, a connection that broke.
    pub fn interrupted(message: impl fmt::Display) -> Self {
        Self::new(Kind::Transient, true, message)
    }

    /// The call did not run, and will not until someone acts: a wrong password, a full server, a newer layout.
    pub fn refused(message: impl fmt::Display) -> Self {
        Self::new(Kind::Permanent, false, message)
    }

    /// The store does not offer `feature`.
    pub fn unsupported(feature: impl fmt::Display) -> Self {
        Self::refused(format_args!("this store does not support {feature}"))
    }

    pub(crate) fn no_groups() -> Self {
        Self::unsupported("groups, priorities and limits")
    }

    pub(crate) fn no_history() -> Self {
        Self::unsupported("history")
    }

    pub(crate) fn no_put_parked() -> Self {
        Self::unsupported("importing parked messages")
    }

    pub(crate) fn no_purge() -> Self {
        Self::unsupported("purging a topic")
    }

    /// The call did not run because of one of its entries. dq-core splits the batch, so that the others go through.
    pub fn rejected(message: impl fmt::Display) -> Self {
        Self::new(Kind::BadEntry, false, message)
    }

    /// The call went wrong part-way, or its answer made no sense.
    pub fn broken(message: impl fmt::Display) -> Self {
        Self::new(Kind::Permanent, true, message)
    }

    /// Attaches the driver's own error.
    #[must_use]
    pub fn with_source(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { source: Some(Arc::new(source)), ..self }
    }

    /// The error given to [`with_source`](Self::with_source), to downcast to the driver's type.
    pub fn driver_error(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }

    /// Whether the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        self.kind == Kind::Transient
    }

    /// Whether the store may have applied the call, or part of it.
    pub fn may_have_applied(&self) -> bool {
        self.maybe_applied
    }

    pub(crate) fn blames_an_entry(&self) -> bool {
        self.kind == Kind::BadEntry
    }

    /// The same error, after an earlier attempt that may have been applied.
    pub(crate) fn in_doubt(self) -> Self {
        Self { maybe_applied: true, ..self }
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for StoreError {
    /// The first of the driver's causes after those that the message quotes, so that a report shows each once.
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        let causes = std::iter::successors(self.driver_error(), |&cause| cause.source());
        let last_quoted = causes.filter(|cause| self.message.contains(&cause.to_string())).last();
        last_quoted.map_or(self.driver_error(), |cause| cause.source())
    }
}
