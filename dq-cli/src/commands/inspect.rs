//! `dq list`, `dq get` and `dq nodes`.

use std::time::SystemTime;

use dq_core::{Headers, Id, Message, Node, Schedule, Status, TopicName};
use serde::Serialize;

use crate::connect::Setup;
use crate::output::{self, Format, Grouping, Millis, Payload, Row, Span, Table, as_text, text};

#[derive(clap::Args)]
pub(crate) struct List {
    /// The topic to list
    topic: TopicName,
}

impl List {
    pub(crate) async fn run(self, setup: Setup, format: Format) -> anyhow::Result<()> {
        let queue = setup.open().await?;
        let read = async |page: &_| queue.list(&self.topic, page).await;
        super::print_pages(&queue, format, read, async |message| Ok(Live::of(&message))).await
    }
}

#[derive(clap::Args)]
pub(crate) struct Get {
    /// The message's topic
    pub topic: TopicName,
    /// The message's id
    #[arg(allow_negative_numbers = true)]
    pub id: Id,
}

impl Get {
    pub(crate) async fn run(self, setup: Setup, format: Format) -> anyhow::Result<()> {
        let queue = setup.open().await?;
        let message = queue.get(&self.topic, &self.id).await?;
        let live = Live::of(&message.ok_or_else(|| super::not_found(&self.topic, &self.id))?);
        Ok(match format {
            Format::Json => format.report(&live, ""),
            Format::Text => output::print(live.in_full(queue.now().await?).as_bytes()),
        }?)
    }
}

#[derive(clap::Args)]
pub(crate) struct Nodes {
    /// The topic that they work on
    topic: TopicName,
}

impl Nodes {
    pub(crate) async fn run(self, setup: Setup, format: Format) -> anyhow::Result<()> {
        let nodes = setup.open().await?.nodes(&self.topic).await?;
        Ok(Table::new(format).print(&nodes, SystemTime::now())?)
    }
}

impl Row for Node {
    const HEADINGS: &[&str] = &["NAME", "ID", "LOAD", "CAPACITY", "LABELS"];

    fn cells(&self, _: SystemTime) -> Vec<String> {
        let (load, capacity) = (self.load().to_string(), self.capacity().to_string());
        vec![self.name().into(), self.id().to_string(), load, capacity, text::pairs(self.labels())]
    }
}

/// What live and parked messages have in common.
#[derive(Serialize)]
pub(super) struct Stored {
    pub id: Id,
    #[serde(flatten)]
    pub payload: Payload,
    due_ms: Millis,
    pub attempt: u32,
    pub segment: Option<usize>,
    segment_count: Option<usize>,
    repeat: Option<Schedule>,
    starting_ms: Option<Millis>,
    until_ms: Option<Millis>,
    jitter_ms: Option<Span>,
    expires_after_ms: Option<Span>,
    #[serde(flatten)]
    pub grouping: Grouping,
    headers: Headers,
    /// Why `payload` holds the stored bytes rather than what was sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    unreadable: Option<String>,
}

impl Stored {
    pub(super) fn of(message: &Message<Vec<u8>>) -> Self {
        let payload = message.payload();
        Self {
            id: message.id().clone(),
            unreadable: payload.as_ref().err().map(ToString::to_string),
            payload: Payload(payload.unwrap_or_else(|_| message.bytes().to_vec())),
            due_ms: Millis(message.due()),
            attempt: message.attempt(),
            segment: message.segment().map(|segment| segment.index),
            segment_count: message.segment().map(|segment| segment.count),
            repeat: message.schedule().cloned(),
            starting_ms: message.starting().map(Millis),
            until_ms: message.until().map(Millis),
            jitter_ms: message.jitter().map(Span),
            expires_after_ms: message.expires_after().map(Span),
            grouping: Grouping::new(message.group(), message.priority()),
            headers: message.headers().clone(),
        }
    }
}

#[derive(Serialize)]
struct Live {
    #[serde(flatten)]
    stored: Stored,
    #[serde(serialize_with = "as_text")]
    status: Status,
    error: Option<String>,
}

impl Live {
    fn of(message: &Message<Vec<u8>>) -> Self {
        Self {
            stored: Stored::of(message),
            status: message.status(),
            error: message.last_error().map(Into::into),
        }
    }

    fn in_full(self, now: SystemTime) -> String {
        let Stored {
            id,
            payload,
            due_ms,
            attempt,
            segment,
            segment_count,
            repeat,
            starting_ms,
            until_ms,
            jitter_ms,
            expires_after_ms,
            grouping,
            headers,
            unreadable,
        } = self.stored;
        let [group, priority] = grouping.shown();
        let fields = [
            ("id", Some(id.to_string())),
            ("status", Some(self.status.to_string())),
            ("due", Some(due_ms.in_full(now))),
            ("expires", expires_after_ms.map(|limit| format!("{limit} after its planned time"))),
            ("group", group),
            ("priority", priority),
            ("attempt", Some(attempt.to_string())),
            (
                "segment",
                segment.zip(segment_count).map(|(index, count)| format!("{index} (from 0) of {count}")),
            ),
            ("repeat", repeat.map(|schedule| schedule.to_string())),
            ("starting", starting_ms.map(|time| time.in_full(now))),
            ("until", until_ms.map(|time| time.in_full(now))),
            ("jitter", jitter_ms.map(|most| format!("below {most}"))),
            ("headers", (!headers.is_empty()).then(|| text::pairs(headers.iter()))),
            ("last error", self.error),
            ("unreadable", unreadable),
            ("payload", Some(text::escape(&payload.0))),
        ];
        let line =
            |(name, value): (&str, Option<String>)| Some(format!("{name:12}{}\n", text::escape(&value?)));
        fields.into_iter().filter_map(line).collect()
    }
}

impl Row for Live {
    const HEADINGS: &[&str] = &["ID", "GROUP", "PRIORITY", "STATUS", "DUE", "ATTEMPT", "PAYLOAD"];
    const OPTIONAL: &[&str] = &["GROUP", "PRIORITY"];

    fn cells(&self, now: SystemTime) -> Vec<String> {
        let Stored { id, payload, due_ms, attempt, grouping, .. } = &self.stored;
        let [group, priority] = grouping.cells();
        vec![
            id.to_string(),
            group,
            priority,
            self.status.to_string(),
            due_ms.relative(now),
            attempt.to_string(),
            payload.excerpt(),
        ]
    }
}
