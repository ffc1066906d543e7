//! What a handler answers.

use std::time::Duration;

use crate::policy::Ending;

/// What a handler returns. Any error is a failure, and [`ResultExt`](crate::ResultExt) can say which kind.
pub type HandlerResult<O = Outcome> = anyhow::Result<O>;

/// What a handler that did not fail wants for its message. `()` converts to [`done`](Self::done).
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "it has no effect unless the handler returns it"]
pub struct Outcome(Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Done,
    Finish,
    Renew(Option<Duration>),
}

impl Outcome {
    /// Acknowledges this delivery. Later segments and occurrences still come.
    pub const fn done() -> Self {
        Self(Kind::Done)
    }

    /// Acknowledges this delivery, and drops any later segments and occurrences.
    pub const fn finish() -> Self {
        Self(Kind::Finish)
    }

    /// Not ready yet: deliver it again after the route's `renew_after`. This uses a renewal, not a retry.
    pub const fn renew() -> Self {
        Self(Kind::Renew(None))
    }

    /// As [`renew`](Self::renew), after `delay`.
    pub const fn renew_after(delay: Duration) -> Self {
        Self(Kind::Renew(Some(delay)))
    }

    pub(crate) fn ending(&self) -> Ending {
        match self.0 {
            Kind::Done => Ending::Done,
            Kind::Finish => Ending::Finish,
            Kind::Renew(delay) => Ending::Renew(delay),
        }
    }
}

impl From<()> for Outcome {
    fn from((): ()) -> Self {
        Self::done()
    }
}

/// What a final handler wants for its message. `()` converts to [`Park`](Self::Park).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Final {
    /// Keep a copy until it is replayed or discarded.
    Park,
    /// Keep nothing.
    Discard,
}

impl From<()> for Final {
    fn from((): ()) -> Self {
        Self::Park
    }
}
