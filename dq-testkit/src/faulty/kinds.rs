//! What can go wrong, and where.

use std::time::Duration;

use dq_core::store::{Hint, TopicName};

/// A kind of call to a store. Where several are wanted, pass one, an array, or [`Call::ALL`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Call {
    /// [`Store::put`](dq_core::Store::put).
    Put,
    /// [`Store::claim`](dq_core::Store::claim) with a limit above zero.
    Claim,
    /// [`Store::claim`](dq_core::Store::claim) with a limit of zero, which only looks: a worker's safety poll.
    Poll,
    /// [`Store::settle`](dq_core::Store::settle).
    Settle,
    /// [`Store::remove`](dq_core::Store::remove).
    Remove,
    /// [`Store::get`](dq_core::Store::get).
    Get,
    /// [`Store::list`](dq_core::Store::list) and [`Store::lines`](dq_core::Store::lines).
    List,
    /// [`Store::stats`](dq_core::Store::stats).
    Stats,
    /// [`Store::topics`](dq_core::Store::topics).
    Topics,
    /// [`Store::set_paused`](dq_core::Store::set_paused).
    SetPaused,
    /// [`Store::nodes`](dq_core::Store::nodes).
    Nodes,
    /// [`Store::limits`](dq_core::Store::limits).
    Limits,
    /// [`Store::groups`](dq_core::Store::groups) and [`Store::group`](dq_core::Store::group).
    Groups,
    /// [`Store::history`](dq_core::Store::history).
    History,
    /// [`Store::entries`](dq_core::Store::entries).
    Entries,
    /// [`Store::put_parked`](dq_core::Store::put_parked).
    PutParked,
    /// [`Store::purge`](dq_core::Store::purge).
    Purge,
}

impl Call {
    /// Every kind.
    pub const ALL: &[Self] = &[
        Self::Put,
        Self::Claim,
        Self::Poll,
        Self::Settle,
        Self::Remove,
        Self::Get,
        Self::List,
        Self::Stats,
        Self::Topics,
        Self::SetPaused,
        Self::Nodes,
        Self::Limits,
        Self::Groups,
        Self::History,
        Self::Entries,
        Self::PutParked,
        Self::Purge,
    ];
}

impl AsRef<[Self]> for Call {
    fn as_ref(&self) -> &[Self] {
        std::slice::from_ref(self)
    }
}

/// What happens to one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// It is not applied, and fails as [unavailable](dq_core::StoreError::unavailable): no connection.
    Unavailable,
    /// It is not applied, and fails as [refused](dq_core::StoreError::refused): a wrong password, a full server.
    Refused,
    /// It is not applied, and fails as [interrupted](dq_core::StoreError::interrupted), so the caller can't tell.
    LoseRequest,
    /// It is applied, and fails as [interrupted](dq_core::StoreError::interrupted).
    LoseReply,
    /// It is not applied, and never returns.
    Hang,
    /// It is applied, and never returns.
    HangAfter,
    /// It is applied after this long, unless it is dropped first.
    Delay(Duration),
    /// It is applied at once, and returns after this long.
    DelayReply(Duration),
    /// It is delayed on its way there and again on its way back, by random times that add up to at most this.
    Jitter(Duration),
    /// A random part of its records, at least one, is left alone and answered as busy. Only puts, settlements and
    /// removals can be busy; other calls ignore this fault.
    Busy,
}

impl Fault {
    pub(super) fn can_strike(self, call: Call) -> bool {
        self != Self::Busy || matches!(call, Call::Put | Call::Settle | Call::Remove)
    }
}

/// What happens to one hint, on its way to one watcher.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HintFault {
    /// It never arrives.
    Lose,
    /// It arrives twice.
    Repeat,
}

/// A fault that was injected.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Injection {
    /// Into a call.
    #[non_exhaustive]
    Call {
        /// Its kind.
        call: Call,
        /// Which call of that kind it was, from 1.
        number: u64,
        /// Its topic. [`Call::Topics`] has none.
        topic: Option<TopicName>,
        /// What happened to it.
        fault: Fault,
    },
    /// Into a stream of hints.
    #[non_exhaustive]
    Hint {
        /// The hint.
        hint: Hint,
        /// Its topic.
        topic: TopicName,
        /// What happened to it.
        fault: HintFault,
    },
}
