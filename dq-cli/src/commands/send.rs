//! `dq send`.

use std::ffi::OsString;
use std::io::{self, Read};
use std::time::{Duration, SystemTime};

use anyhow::Context;
use dq_core::{
    BroadcastBuilder, Channel, Group, Id, Priority, Raw, RepeatBuilder, Schedule, SendBuilder, Sent,
    Settings, TopicName, parse_duration, parse_time,
};

use crate::connect::Setup;
use crate::exit::Misuse;
use crate::input::{Debounce, Due, parse_expiry, parse_header};
use crate::output::{Format, Millis};

/// The flags that a series cannot have. clap drops a requirement for `--repeat` when one of them is given, so the
/// flags that need it must exclude them too.
const NOT_IN_A_SERIES: [&str; 7] =
    ["after", "at", "if_absent", "segments", "debounce", "broadcast", "everywhere"];
const NOT_IN_A_BROADCAST: [&str; 4] = ["segments", "debounce", "group", "priority"];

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
    /// Give it up rather than start it more than this long after its planned time
    #[arg(long, value_name = "DUR", value_parser = parse_expiry, allow_hyphen_values = true)]
    expires_after: Option<Duration>,
    /// Make it due QUIET after the last send of its --id, and at most MAX after the first, as in 5s,1m
    #[arg(long, value_name = "QUIET,MAX", value_parser = Debounce::parse, requires = "id")]
    #[arg(conflicts_with_all = ["after", "at", "if_absent", "segments"])]
    debounce: Option<Debounce>,
    /// Send it to the listeners of one worker on this channel
    #[arg(long, conflicts_with_all = NOT_IN_A_BROADCAST)]
    broadcast: bool,
    /// Send it to the listeners of every worker that is live on this channel
    #[arg(long, conflicts_with = "broadcast", conflicts_with_all = NOT_IN_A_BROADCAST)]
    everywhere: bool,
    /// Put it in a group, such as its tenant; groups take turns, and can have an order and limits
    #[arg(long, value_name = "G", allow_negative_numbers = true)]
    group: Option<Group>,
    /// Which due messages start first: high, normal or low
    #[arg(long, value_name = "P", default_value_t)]
    priority: Priority,
    /// Add a header; may be given several times
    #[arg(long = "header", value_name = "K=V", value_parser = parse_header)]
    headers: Vec<(String, String)>,
    /// Deliver it on a schedule, as `dq cron` reads it; --id names the series
    #[arg(long, value_name = "EXPR", help_heading = "Series")]
    #[arg(requires = "id", conflicts_with_all = NOT_IN_A_SERIES)]
    repeat: Option<Schedule>,
    /// Schedule nothing before this time, written as for --at; @every counts from it
    #[arg(long, value_name = "TIME", value_parser = parse_time, help_heading = "Series")]
    #[arg(requires = "repeat", conflicts_with_all = NOT_IN_A_SERIES)]
    starting: Option<SystemTime>,
    /// Schedule nothing after this time, written as for --at
    #[arg(long, value_name = "TIME", value_parser = parse_time, help_heading = "Series")]
    #[arg(requires = "repeat", conflicts_with_all = NOT_IN_A_SERIES)]
    until: Option<SystemTime>,
    /// Delay every occurrence by one amount below this, which follows from --id
    #[arg(long, value_name = "DUR", value_parser = parse_duration, help_heading = "Series")]
    #[arg(requires = "repeat", conflicts_with_all = NOT_IN_A_SERIES, allow_hyphen_values = true)]
    jitter: Option<Duration>,
}

impl Send {
    pub(crate) async fn run(mut self, setup: Setup, format: Format) -> anyhow::Result<()> {
        // The queue checks it too, but only after a schema may have been created.
        if self.starting.zip(self.until).is_some_and(|(starting, until)| until < starting) {
            return Err(Misuse("--until is before --starting".into()).into());
        }
        let payload = if self.payload == "-" {
            read_stdin(&setup.settings)?
        } else {
            std::mem::take(&mut self.payload).into_encoded_bytes()
        };
        let (queue, topic) = (setup.open_or_create().await?, super::raw(&self.topic)?);
        let receipt = match self.repeat.take().zip(self.id.as_ref()) {
            Some((schedule, name)) => {
                let series = queue.repeat(&topic, name, schedule, &payload);
                self.apply_to_series(series).await?
            }
            None if self.broadcast || self.everywhere => {
                let channel = Channel::<Vec<u8>, Raw>::named(&self.topic)?;
                self.apply_to_broadcast(queue.broadcast(&channel, &payload)).await?
            }
            None => self.apply_to_send(queue.send(&topic, &payload)).await?,
        };
        let (id, outcome, time) =
            (&receipt.id, receipt.outcome, Millis(receipt.due).in_full(SystemTime::now()));
        let sentence = match outcome {
            Sent::Past => format!("stored nothing: {id} has no time left before its end, {time}"),
            Sent::PastAndRemoved => format!("removed {id}: it has no time left before its end, {time}"),
            _ => format!("{outcome} {id}, due {time}"),
        };
        Ok(format.report(&receipt, sentence)?)
    }

    fn apply_to_send(self, send: SendBuilder) -> SendBuilder {
        let mut send = self.due.apply(send).priority(self.priority);
        send = self.id.into_iter().fold(send, SendBuilder::id);
        send = self.group.into_iter().fold(send, SendBuilder::group);
        send = self.expires_after.into_iter().fold(send, SendBuilder::expires_after);
        if let Some(Debounce { quiet, max_wait }) = self.debounce {
            send = send.debounce(quiet, max_wait);
        }
        if self.if_absent {
            send = send.if_absent();
        }
        if !self.segments.is_empty() {
            send = send.segments(self.segments);
        }
        self.headers.into_iter().fold(send, |send, (name, value)| send.header(name, value))
    }

    fn apply_to_broadcast(self, mut send: BroadcastBuilder) -> BroadcastBuilder {
        send = self.id.into_iter().fold(send, BroadcastBuilder::id);
        send = self.due.after.into_iter().fold(send, BroadcastBuilder::after);
        send = self.due.at.into_iter().fold(send, BroadcastBuilder::at);
        send = self.expires_after.into_iter().fold(send, BroadcastBuilder::expires_after);
        if self.if_absent {
            send = send.if_absent();
        }
        if self.everywhere {
            send = send.everywhere();
        }
        self.headers.into_iter().fold(send, |send, (name, value)| send.header(name, value))
    }

    fn apply_to_series(self, series: RepeatBuilder) -> RepeatBuilder {
        let mut series = series.priority(self.priority);
        series = self.group.into_iter().fold(series, RepeatBuilder::group);
        series = self.expires_after.into_iter().fold(series, RepeatBuilder::expires_after);
        series = self.starting.into_iter().fold(series, RepeatBuilder::starting);
        series = self.until.into_iter().fold(series, RepeatBuilder::until);
        series = self.jitter.into_iter().fold(series, RepeatBuilder::jitter);
        self.headers.into_iter().fold(series, |series, (name, value)| series.header(name, value))
    }
}

/// The queue enforces `max_payload` itself. This tells readers when to stop.
fn payload_limit(settings: &Settings) -> u64 {
    settings.max_payload.unwrap_or(Settings::DEFAULT_MAX_PAYLOAD) as u64
}

/// JSON may spend six bytes on each byte of a payload, and the other fields need room too.
pub(super) fn longest_line(settings: &Settings) -> u64 {
    6 * payload_limit(settings) + (128 << 10)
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
