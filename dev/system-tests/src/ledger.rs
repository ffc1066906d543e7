//! What the ledger test and its worker process share.
//!
//! The test starts `ledger-worker` with a [`Plan`], writes [`Order`]s to it and reads [`Report`]s from it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use dq_core::Topic;
use serde::{Deserialize, Serialize};

/// The lease of every route.
pub const LEASE: Duration = Duration::from_secs(1);
/// The handlers' `idle_in_transaction_session_timeout`.
pub const IDLE_TIMEOUT: Duration = Duration::from_millis(2500);

/// How a worker process is set up: its only argument.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    /// The server.
    pub url: String,
    /// How its handlers acknowledge.
    pub acks: Acks,
}

/// How handlers acknowledge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Acks {
    /// In the transaction that writes to the ledger.
    InTransaction,
    /// By returning `Ok` after its commit.
    Ordinary,
}

/// A way in which credits are delivered. Each has a topic of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Kind {
    /// Once.
    Single,
    /// Once per segment.
    Segments,
    /// Once per occurrence.
    Series,
    /// Once, in the order of their account's group.
    Ordered,
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 4] = [Self::Single, Self::Segments, Self::Series, Self::Ordered];

    /// Its topic's name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Single => "single",
            Self::Segments => "segments",
            Self::Series => "series",
            Self::Ordered => "ordered",
        }
    }

    /// Its topic.
    pub fn topic(self) -> Topic<Credit> {
        Topic::new(self.name())
    }
}

/// What each delivery adds to the ledger.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Credit {
    /// The message's id. It rises in the order of sending.
    pub number: i64,
    /// Each kind has its own accounts.
    pub account: i64,
    /// Above zero.
    pub amount: i64,
}

/// A place in the handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Point {
    /// Its transaction is open.
    BeforeAck,
    /// It has acknowledged, and written to the ledger.
    BeforeCommit,
    /// It has committed, and not returned.
    AfterCommit,
}

/// What the test tells a worker process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    /// Hold the next handler of this kind that reaches this point, and answer with [`Report::Held`].
    Hold(Kind, Point),
    /// Let it go on.
    Release,
}

/// What a worker process tells the test.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Report {
    /// A handler waits for [`Order::Release`].
    Held,
    /// What `on_event` was told.
    Settled {
        /// The topic, id and planned time, which all tries of one credit share.
        credit: String,
        /// The outcome, as it is displayed.
        outcome: String,
    },
}

/// A time as the ledger's tables hold it.
pub fn micros(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).expect("after 1970").as_micros().try_into().expect("a near time")
}
