//! Stored messages as JSON, for the command and the web alike.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Serialize, Serializer};

use super::{Message, Parked, Status};
use crate::store::{unix_millis, whole_millis};
use crate::{Error, Group, Headers, Id, MessageModel, Priority, Reason, Schedule};

/// What live and parked messages have in common.
#[derive(Serialize)]
struct Stored<'a> {
    id: &'a Id,
    payload: Cow<'a, str>,
    /// The exact bytes, if they are not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    payload_base64: Option<String>,
    due_ms: u64,
    attempt: u32,
    model: Option<MessageModel>,
    segment: Option<usize>,
    segment_count: Option<usize>,
    repeat: Option<&'a Schedule>,
    starting_ms: Option<u64>,
    until_ms: Option<u64>,
    jitter_ms: Option<u64>,
    expires_after_ms: Option<u64>,
    group: Option<&'a Group>,
    priority: Priority,
    headers: &'a Headers,
    /// Why `payload` holds the stored bytes rather than what was sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    unreadable: Option<String>,
}

impl<'a> Stored<'a> {
    fn of<T>(message: &'a Message<T>) -> Self {
        let payload = String::from_utf8_lossy(message.bytes());
        Self {
            id: message.id(),
            payload_base64: matches!(payload, Cow::Owned(_)).then(|| BASE64_STANDARD.encode(message.bytes())),
            payload,
            due_ms: unix_millis(message.due()),
            attempt: message.attempt(),
            model: message.model(),
            segment: message.segment().map(|segment| segment.index),
            segment_count: message.segment().map(|segment| segment.count),
            repeat: message.schedule(),
            starting_ms: message.starting().map(unix_millis),
            until_ms: message.until().map(unix_millis),
            jitter_ms: message.jitter().map(whole_millis),
            expires_after_ms: message.expires_after().map(whole_millis),
            group: message.group(),
            priority: message.priority(),
            headers: message.headers(),
            unreadable: message.problem.clone().map(|problem| Error::Decode(problem.into()).to_string()),
        }
    }
}

impl<T> Serialize for Message<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Shape<'a> {
            #[serde(flatten)]
            stored: Stored<'a>,
            status: Status,
            error: Option<&'a str>,
        }

        Shape { stored: Stored::of(self), status: self.status(), error: self.last_error() }.serialize(to)
    }
}

impl<T> Serialize for Parked<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Shape<'a> {
            key: &'a Id,
            #[serde(flatten)]
            stored: Stored<'a>,
            parked_ms: u64,
            reason: Reason,
            error: Option<&'a str>,
        }

        let Self { key, parked_at, failure, message } = self;
        let (stored, parked_ms) = (Stored::of(message), unix_millis(*parked_at));
        Shape { key, stored, parked_ms, reason: failure.reason, error: failure.error.as_deref() }
            .serialize(to)
    }
}
