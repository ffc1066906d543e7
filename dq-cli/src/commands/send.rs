//! `dq send`.

use std::ffi::OsString;
use std::io::{self, Read};
use std::time::{Duration, SystemTime};

use anyhow::Context;
use dq_core::{Group, Id, Priority, Schedule, Sent, Settings, TopicName, parse_duration};
use serde::Serialize;

use crate::connect::Setup;
use crate::exit::Misuse;
use crate::input::Due;
use crate::output::{Format, Millis, as_text};

#[derive(clap::Args)]
pub(crate) struct Send {
    /// The topic to send to
    topic: TopicName,
    /// Stored exactly as typed; - reads standard input
    #[arg(allow_negative_numbers = true)]
    payload: OsString,
    /// Name the message; it replaces a stored one with this id [default: a new id]
    #[arg(long, allow_negative_numbers = true)]
    id: Option<Id>,
    #[command(flatten)]
    due: Due,
    /// Keep a stored message with the same id instead of replacing it
    #[arg(long)]
    if_absent: bool,
    /// Deliver it once per offset from its due time
    #[arg(long, value_name = "DUR,..", value_delimiter = ',', value_parser = parse_duration)]
    segments: Vec<Duration>,
    /// Deliver it on a schedule, as `dq cron` reads it; --id names the series
    #[arg(long, value_name = "EXPR", requires = "id")]
    #[arg(conflicts_with_all = ["after", "at", "if_absent", "segments"])]
    repeat: Option<Schedule>,
    /// Put it in a group, such as its tenant; groups take turns, and can have an order and limits
    #[arg(long, value_name = "G", allow_negative_numbers = true)]
    group: Option<Group>,
    /// Which due messages start first: high, normal or low
    #[arg(long, value_name = "P", default_value_t)]
    priority: Priority,
    /// Add a header; may be given several times
    #[arg(long = "header", value_name = "K=V", value_parser = parse_header)]
    headers: Vec<(String, String)>,
}

#[derive(Serialize)]
struct Report {
    id: Id,
    due_ms: Millis,
    #[serde(serialize_with = "as_text")]
    outcome: Sent,
    was_running: bool,
}

impl Send {
    pub(crate) async fn run(self, setup: Setup, format: Format) -> anyhow::Result<()> {
        let payload = if self.payload == "-" {
            read_stdin(&setup.settings)?
        } else {
            self.payload.into_encoded_bytes()
        };
        let (queue, topic) = (setup.open_or_create().await?, super::raw(&self.topic)?);
        let headers = self.headers.into_iter();
        let receipt = match (self.repeat, self.id) {
            (Some(schedule), Some(name)) => {
                let mut series = queue.repeat(&topic, name, schedule, &payload).priority(self.priority);
                if let Some(group) = self.group {
                    series = series.group(group);
                }
                headers.fold(series, |series, (name, value)| series.header(name, value)).await?
            }
            (_, id) => {
                let mut send = self.due.apply(queue.send(&topic, &payload)).priority(self.priority);
                if let Some(group) = self.group {
                    send = send.group(group);
                }
                if let Some(id) = id {
                    send = send.id(id);
                }
                if self.if_absent {
                    send = send.if_absent();
                }
                if !self.segments.is_empty() {
                    send = send.segments(self.segments);
                }
                headers.fold(send, |send, (name, value)| send.header(name, value)).await?
            }
        };
        let (id, due_ms, outcome) = (receipt.id, Millis(receipt.due), receipt.outcome);
        let sentence = format!("{outcome} {id}, due {}", due_ms.in_full(SystemTime::now()));
        Ok(format.report(&Report { id, due_ms, outcome, was_running: receipt.was_running }, sentence)?)
    }
}

/// The queue enforces `max_payload` itself. This tells readers when to stop.
pub(super) fn payload_limit(settings: &Settings) -> u64 {
    settings.max_payload.unwrap_or(Settings::DEFAULT_MAX_PAYLOAD) as u64
}

fn read_stdin(settings: &Settings) -> anyhow::Result<Vec<u8>> {
    let (limit, mut payload) = (payload_limit(settings), Vec::new());
    io::stdin().take(limit + 1).read_to_end(&mut payload).context("cannot read standard input")?;
    if payload.len() as u64 > limit {
        return Err(
            Misuse(format!("invalid payload: it is over the limit (max_payload) of {limit} bytes")).into()
        );
    }
    Ok(payload)
}

fn parse_header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("a header is written NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}
