//! What a store may offer beyond the required calls.

use std::time::Duration;

use super::{NodeId, Timestamp};

/// A [`Hint::Due`] for a time further away than this may be left out, since workers look more often than that.
pub const HINT_HORIZON: Duration = Duration::from_secs(10);

/// A reason for a worker to look sooner than it would.
///
/// Hints may be lost or repeated; polling is the truth. A store that declares [`Capabilities::hints`] sends them to
/// every watcher of the topic, in every process, and only once the change can be seen by a claim. A stream never
/// ends while its store lives, and holds a bounded number of hints for a watcher that does not read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Hint {
    /// Anything may have changed. Sent first, as soon as the watcher is subscribed, again after every gap in
    /// which hints may have been lost, and when the topic is resumed.
    LookNow,
    /// A record falls due at this time. Sent once by each call that puts records or makes them wait, with the
    /// earliest of their due times, even if that is past.
    ///
    /// It may be left out if the time is beyond [`HINT_HORIZON`]. A store that runs calls one at a time and ignores
    /// [marks](super::Claim::mark) may also leave it out when a record without a lease is due no later. Any other may
    /// do so if, once the call's records can be seen, it finds one that is due strictly earlier and not yet.
    Due(Timestamp),
    /// Records await this node. Sent by each call that assigns records, once for each of their nodes.
    Assigned(NodeId),
}

/// What a store can do beyond the required calls. dq-core relies on nothing that is not declared here.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// [`Store::watch`](super::Store::watch) sends [`Hint`]s.
    pub hints: bool,
    /// Nothing is ever missed, so workers make no safety polls and no timed heartbeats. The store leaves out and
    /// loses no hint, also sends [`Hint::Due`] for the end of an assignment, ignores marks, counts the ends of
    /// leases in [`Claimed::next`](super::Claimed::next), and loses no node.
    pub lossless: bool,
    /// The store's clock follows `tokio::time::Instant`, so it works on paused time.
    pub tokio_clock: bool,
}

impl Capabilities {
    /// Declares [`hints`](Self::hints).
    #[must_use]
    pub const fn with_hints(self) -> Self {
        Self { hints: true, ..self }
    }

    /// Declares [`lossless`](Self::lossless), and so [`hints`](Self::hints).
    #[must_use]
    pub const fn with_lossless(self) -> Self {
        Self { hints: true, lossless: true, ..self }
    }

    /// Declares [`tokio_clock`](Self::tokio_clock).
    #[must_use]
    pub const fn with_tokio_clock(self) -> Self {
        Self { tokio_clock: true, ..self }
    }
}
