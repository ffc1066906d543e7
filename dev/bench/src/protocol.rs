//! What the main process and a driver say to each other, one JSON line at a time.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(crate) const TOPIC: &str = "bench";

/// A driver's argument.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub url: String,
    pub namespace: String,
    pub settings: Map<String, Value>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// Each of 64 producers awaits one message at a time. Answered with [`Sent`], as are the next three.
    Enqueue {
        n: usize,
        delay_ms: u64,
        secs: f64,
    },
    /// With `named`, message `i` gets the id `i`.
    Bulk {
        n: usize,
        delay_ms: u64,
        secs: f64,
        named: bool,
    },
    Paced {
        n: usize,
        rate: u32,
        batch: usize,
        seed: u32,
        secs: f64,
    },
    Cancel {
        ids: Vec<usize>,
    },
    /// Starts the worker, which expects message numbers below `n`.
    Work {
        n: usize,
        idle_topics: usize,
    },
    /// Answered with how many distinct messages have been handled.
    Handled,
    /// Answered with whether any message that is due or running is not acknowledged.
    Unacked,
    /// Answered with a [`Report`].
    Report,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Sent {
    pub sent: usize,
    pub secs: f64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Report {
    /// Each message's number, and the lateness of its first delivery in milliseconds.
    pub late: Vec<(u32, f32)>,
    pub duplicates: usize,
    pub error: Option<String>,
}

pub(crate) fn unix_millis() -> f64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64() * 1e3
}
