//! The lines that pass between a test and a worker process.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::Usage;

/// How a worker process is set up: its only argument.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    /// The server.
    pub url: String,
    /// The namespace on that server.
    pub namespace: String,
    /// [`dq_core::Settings`], as a file would give them.
    pub settings: serde_json::Map<String, serde_json::Value>,
    /// Whether it listens to [`NEWS`](crate::NEWS).
    pub listens: bool,
    /// Whether its balancer panics at every pick.
    pub balancer_panics: bool,
    /// Whether its runtime has a single thread.
    pub one_thread: bool,
    /// When it aborts.
    pub crash: Option<Crash>,
}

/// A moment at which a worker process aborts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Crash {
    /// Its first handler has ended, and the store has not been told.
    BeforeAck,
    /// The store has applied its first ack, and the worker has not been told.
    AfterAck,
}

/// What a handler does.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Task {
    /// It succeeds at once.
    Succeed,
    /// It succeeds after this long.
    Work(Duration),
    /// It fails on the first attempt only.
    FailOnce,
    /// It awaits an [`Order::Finish`].
    Hold,
    /// It blocks its thread until an [`Order::Finish`].
    Block,
    /// It aborts the process.
    Abort,
}

/// How a held or blocked handler ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// With `Ok`.
    Succeed,
    /// With `Err`.
    Fail,
}

/// What a test tells a worker process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    /// End the handlers of this id, now and in future.
    Finish(String, Verdict),
    /// Answer with an [`Event::Report`].
    Report,
    /// Shut down gracefully, answer with [`Event::Stopped`], and exit.
    Stop,
}

/// What a worker process tells a test.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// The worker has started.
    Ready,
    /// A handler has started.
    Started(Run),
    /// The held or blocked handler of this id has learnt that its lease is lost.
    LostLease(String),
    /// The balancer is about to panic.
    BalancerPanics,
    /// The answer to [`Order::Report`].
    Report(Report),
    /// The worker has shut down.
    Stopped {
        /// Its last report.
        report: Report,
        /// The settlements that the store did not confirm during the shutdown.
        unconfirmed: u64,
    },
}

/// One delivery.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// The worker's name.
    pub node: String,
    /// The message's id.
    pub id: String,
    /// Its [`NOTE`](crate::NOTE) header, or nothing.
    pub note: String,
    /// The attempt, from 1.
    pub attempt: u32,
    /// The segment, from 0.
    pub segment: Option<usize>,
    /// When the handler started, on this machine's clock.
    pub started: SystemTime,
}

/// A worker's health on [`TASKS`](crate::TASKS).
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// Whether it is running and the store answers.
    pub is_ok: bool,
    /// Whether it is shutting down.
    pub is_stopping: bool,
    /// Acks that the store applied.
    pub done: u64,
    /// Retries that the store applied.
    pub retried: u64,
    /// Hand-offs that the store applied.
    pub handed_off: u64,
    /// Deliveries whose lease was lost.
    pub lost_leases: u64,
    /// Its calls to the store.
    pub usage: Usage,
}
