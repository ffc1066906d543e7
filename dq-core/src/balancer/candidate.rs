//! A message, as a balancer sees it.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::{Headers, Segment};

static NO_HEADERS: Headers = Headers::new();

/// A due message that needs a node to run on.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    topic: &'a str,
    id: &'a str,
    headers: &'a Headers,
    payload: &'a [u8],
    due: SystemTime,
    attempt: u32,
    pub(crate) segment: Option<Segment>,
}

impl<'a> Candidate<'a> {
    /// A first attempt with no headers and an empty payload, for testing a balancer.
    pub fn new(topic: &'a str, id: &'a str) -> Self {
        Self { topic, id, headers: &NO_HEADERS, payload: &[], due: UNIX_EPOCH, attempt: 1, segment: None }
    }

    /// Sets the [`headers`](Self::headers).
    #[must_use]
    pub fn with_headers(self, headers: &'a Headers) -> Self {
        Self { headers, ..self }
    }

    /// Sets the [`bytes`](Self::bytes) of its payload.
    #[must_use]
    pub fn with_bytes(self, payload: &'a [u8]) -> Self {
        Self { payload, ..self }
    }

    /// Sets the [`due`](Self::due) time.
    #[must_use]
    pub fn with_due(self, due: impl Into<SystemTime>) -> Self {
        Self { due: due.into(), ..self }
    }

    /// Sets the [`attempt`](Self::attempt).
    #[must_use]
    pub fn with_attempt(self, attempt: u32) -> Self {
        Self { attempt, ..self }
    }

    /// Sets the [`segment`](Self::segment).
    #[must_use]
    pub fn with_segment(self, segment: Segment) -> Self {
        Self { segment: Some(segment), ..self }
    }

    /// Its topic or channel.
    pub fn topic(&self) -> &'a str {
        self.topic
    }

    /// Its id.
    pub fn id(&self) -> &'a str {
        self.id
    }

    /// Its headers.
    pub fn headers(&self) -> &'a Headers {
        self.headers
    }

    /// Its payload, as the codec encoded it.
    pub fn bytes(&self) -> &'a [u8] {
        self.payload
    }

    /// When it fell due.
    pub fn due(&self) -> SystemTime {
        self.due
    }

    /// Which attempt is about to run, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Which segment is about to run, if it has segments.
    pub fn segment(&self) -> Option<Segment> {
        self.segment
    }
}
