//! One line of an import.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use dq_core::{ExportLine, Priority, Queue, Raw, SendBuilder, Topic, parse_duration};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::input::{Due, parse_expiry, parse_time};
use crate::output::text::excerpt;

pub(super) enum Line {
    Plain(Box<Plain>),
    Export(Box<ExportLine>),
}

pub(super) struct Plain {
    payload: Vec<u8>,
    id: Option<String>,
    due: Due,
    expires_after: Option<Duration>,
    group: Option<String>,
    priority: Priority,
    headers: BTreeMap<String, String>,
}

/// Values stay raw, so that numbers keep their digits. An unknown field is refused: a misspelt `after` would
/// otherwise make a message due at once.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields<'a> {
    #[serde(borrow, default, deserialize_with = "even_null")]
    payload: Option<&'a RawValue>,
    payload_base64: Option<String>,
    id: Option<&'a RawValue>,
    after: Option<&'a RawValue>,
    at: Option<&'a RawValue>,
    expires_after: Option<&'a RawValue>,
    group: Option<&'a RawValue>,
    priority: Option<&'a RawValue>,
    headers: Option<BTreeMap<String, String>>,
}

/// What tells the lines of other commands from plain ones.
#[derive(Deserialize)]
struct Telltales {
    export: Option<IgnoredAny>,
    due_ms: Option<IgnoredAny>,
    attempt: Option<IgnoredAny>,
}

fn even_null<'de, D: Deserializer<'de>>(from: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(from).map(Some)
}

impl Line {
    /// `None` for a blank line.
    pub(super) fn parse(bytes: &[u8]) -> Result<Option<Self>, String> {
        let text = str::from_utf8(bytes).map_err(|_| "it is not UTF-8; save the file as UTF-8")?;
        // Files that were joined have a byte-order mark at the start of each.
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.is_empty() {
            return Ok(None);
        }
        if !text.starts_with('{') {
            return Err(
                r#"it is not a JSON object; each line needs one, such as {"payload": "hello"}"#.into()
            );
        }
        let error = match serde_json::from_str(text) {
            Ok(fields) => return Plain::of(fields).map(|plain| Some(Self::Plain(Box::new(plain)))),
            Err(error) => error,
        };
        match serde_json::from_str(text) {
            Ok(Telltales { export: Some(_), .. }) => match text.parse() {
                Ok(line) => Ok(Some(Self::Export(Box::new(line)))),
                Err(error) => Err(excerpt(dq_core::Error::to_string(&error).as_bytes(), 200)),
            },
            Ok(Telltales { due_ms: Some(_), attempt: Some(_), .. }) => {
                Err("it is from a listing, which leaves things out; copy a topic with `dq export`".into())
            }
            _ if text.contains("}\r{") => Err(describe(&error) + "; lines must end in LF or CRLF, not CR"),
            // The first error may be only that an export's field is unknown.
            Err(error) if !error.is_data() => Err(describe(&error)),
            _ => Err(describe(&error)),
        }
    }
}

impl Plain {
    fn of(fields: Fields<'_>) -> Result<Self, String> {
        let payload = match (fields.payload_base64, fields.payload) {
            (Some(encoded), _) => {
                BASE64_STANDARD.decode(encoded).map_err(|error| format!("invalid payload_base64: {error}"))?
            }
            (None, Some(payload)) => text_of(payload)?.into_owned().into_bytes(),
            (None, None) => return Err("it has no `payload`".into()),
        };
        let (after, at) = (scalar("after", fields.after)?, scalar("at", fields.at)?);
        if after.is_some() && at.is_some() {
            return Err("it has both `after` and `at`; give one".into());
        }
        let due = Due {
            after: after.as_deref().map(parse_duration).transpose().map_err(|error| error.to_string())?,
            at: at.as_deref().map(parse_time).transpose()?,
        };
        let expires_after = scalar("expires_after", fields.expires_after)?
            .map(|text| parse_expiry(&text).map_err(|why| format!("`expires_after`: {why}")))
            .transpose()?;
        let id = scalar("id", fields.id)?.map(Cow::into_owned);
        let group = scalar("group", fields.group)?.map(Cow::into_owned);
        let priority = match fields.priority {
            Some(value) => text_of(value)?
                .parse::<Priority>()
                .map_err(|error| excerpt(error.to_string().as_bytes(), 200))?,
            None => Priority::Normal,
        };
        Ok(Self {
            payload,
            id,
            due,
            expires_after,
            group,
            priority,
            headers: fields.headers.unwrap_or_default(),
        })
    }

    pub(super) fn into_send(self, queue: &Queue, topic: &Topic<Vec<u8>, Raw>) -> SendBuilder {
        let send =
            self.id.into_iter().fold(self.due.apply(queue.send(topic, &self.payload)), SendBuilder::id);
        let send = self.group.into_iter().fold(send.priority(self.priority), SendBuilder::group);
        let send = self.expires_after.into_iter().fold(send, SendBuilder::expires_after);
        self.headers.into_iter().fold(send, |send, (name, value)| send.header(name, value))
    }
}

/// What a string says, or any other value exactly as it was written.
fn text_of(value: &RawValue) -> Result<Cow<'_, str>, String> {
    match value.get() {
        string if string.starts_with('"') => serde_json::from_str(string).map_err(|error| describe(&error)),
        other => Ok(other.into()),
    }
}

fn scalar<'a>(name: &str, value: Option<&'a RawValue>) -> Result<Option<Cow<'a, str>>, String> {
    match value {
        Some(value) if !value.get().starts_with(|c: char| c == '"' || c == '-' || c.is_ascii_digit()) => {
            Err(format!("`{name}` must be a string or a number"))
        }
        value => value.map(text_of).transpose(),
    }
}

/// The parser sees one line at a time, so its own line number would mislead.
fn describe(error: &serde_json::Error) -> String {
    let why = excerpt(error.to_string().replace(" at line 1 column ", " at column ").as_bytes(), 200);
    if error.is_data() { why } else { format!("invalid JSON: {why}") }
}
