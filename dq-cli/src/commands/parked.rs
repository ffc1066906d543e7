//! `dq parked`.

use std::time::SystemTime;

use anyhow::{anyhow, bail};
use clap::ArgGroup;
use dq_core::{Cause, Id, Parked, Queue, Replayed, TopicName};
use serde_json::json;

use super::bulk::{Bulk, Change};
use super::list::{EXCERPT, List};
use crate::connect::Setup;
use crate::input::Filters;
use crate::output::{Format, Grouping, Millis, Row, Table, progress_bar, text};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List a topic's parked messages and why they were parked, oldest first
    #[command(after_help = "Example:\n  dq parked list jobs --error 'timed out' --limit 20")]
    List(List),
    /// Count a topic's parked messages by reason and error
    #[command(after_help = "Example:\n  dq parked summary jobs")]
    Summary {
        /// The topic that they were parked in
        topic: TopicName,
        #[command(flatten)]
        filters: Filters,
    },
    /// Make parked messages due now, with fresh retries
    #[command(
        after_help = "Examples:\n  dq parked replay jobs --all\n  dq parked replay jobs --error 503 --dry-run"
    )]
    #[command(override_usage = "dq parked replay [OPTIONS] <TOPIC> <KEY|--all|FILTERS>")]
    Replay(Choice),
    /// Delete parked messages
    #[command(after_help = "Example:\n  dq parked discard jobs --reason expired")]
    #[command(override_usage = "dq parked discard [OPTIONS] <TOPIC> <KEY|--all|FILTERS>")]
    Discard(Choice),
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("which").args(["key", "all"]).args(Filters::NAMES).required(true).multiple(true))]
pub(crate) struct Choice {
    /// The topic that they were parked in
    topic: TopicName,
    /// One message's key, from `dq parked list`
    #[arg(conflicts_with_all = ["all", "filters", "dry_run"])]
    key: Option<Id>,
    /// Every message that is parked now
    #[arg(long, conflicts_with = "filters")]
    all: bool,
    /// Only count the messages
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    filters: Filters,
}

impl Command {
    pub(crate) async fn run(self, setup: Setup, format: Format) -> anyhow::Result<()> {
        let queue = setup.open().await?;
        match self {
            Self::List(List { topic, limit, filters }) => {
                let selection = queue.select(&topic, filters.or_all());
                let read = async |page: &_| selection.parked(page).await;
                super::print_pages(&queue, (format, limit), read, async |parked| Ok(parked)).await
            }
            Self::Summary { topic, filters } => {
                let spinner = progress_bar(None).with_message("counting");
                let summary = queue.select(&topic, filters.or_all()).summary().await?;
                spinner.finish_and_clear();
                Ok(Table::new(format).print(&summary.causes(), SystemTime::now())?)
            }
            Self::Replay(Choice { topic, key: Some(key), .. }) => match queue.replay(&topic, &key).await? {
                Replayed::Requeued { id, .. } => {
                    let object = json!({ "key": key, "id": id, "replayed": 1, "skipped": 0 });
                    Ok(format.report(&object, format_args!("replayed {key} as {id}"))?)
                }
                Replayed::IdInUse { id, .. } => {
                    bail!("{key:?} stays parked, because a live message has its id {id:?}")
                }
                _ => Err(no_such_key(&topic, &key)),
            },
            Self::Discard(Choice { topic, key: Some(key), .. }) => {
                if !queue.discard(&topic, &key).await?.was_found() {
                    return Err(no_such_key(&topic, &key));
                }
                let object = json!({ "key": key, "discarded": 1, "skipped": 0 });
                Ok(format.report(&object, format_args!("discarded {key}"))?)
            }
            Self::Replay(choice) => choice.sweep(&queue, Change::Replay, format).await,
            Self::Discard(choice) => choice.sweep(&queue, Change::Discard, format).await,
        }
    }
}

impl Choice {
    async fn sweep(self, queue: &Queue, change: Change, format: Format) -> anyhow::Result<()> {
        let selection = queue.select(&self.topic, self.filters.unless_all(self.all));
        let sweep = if matches!(change, Change::Replay) { selection.replay() } else { selection.discard() };
        let to_scan = &[queue.stats(&self.topic).await?.parked];
        Bulk { change, dry_run: self.dry_run, to_scan }.run(sweep, format).await
    }
}

fn no_such_key(topic: &TopicName, key: &Id) -> anyhow::Error {
    anyhow!(
        "key {key:?} was not found among the parked messages of {topic:?}; `dq parked list` shows their keys"
    )
}

impl<T> Row for Parked<T> {
    const HEADINGS: &[&str] =
        &["KEY", "ID", "GROUP", "PRIORITY", "SEGMENT", "PARKED", "ATTEMPTS", "REASON", "ERROR", "PAYLOAD"];
    const OPTIONAL: &[&str] = &["GROUP", "PRIORITY", "SEGMENT", "ERROR"];
    const TEXTS: &[&str] = &["ERROR", "PAYLOAD"];

    fn cells(&self, now: SystemTime) -> Vec<String> {
        let Self { key, parked_at, failure, message, .. } = self;
        let [group, priority] = Grouping::new(message.group(), message.priority()).cells();
        vec![
            key.to_string(),
            message.id().to_string(),
            group,
            priority,
            message.segment().map(|segment| segment.index.to_string()).unwrap_or_default(),
            Millis(*parked_at).relative(now),
            message.attempt().to_string(),
            failure.reason.to_string(),
            text::excerpt(failure.error.as_deref().unwrap_or_default().as_bytes(), EXCERPT),
            text::excerpt(message.bytes(), EXCERPT),
        ]
    }
}

impl Row for Cause {
    const HEADINGS: &[&str] = &["COUNT", "REASON", "ERROR"];
    const TEXTS: &[&str] = &["ERROR"];

    fn cells(&self, _: SystemTime) -> Vec<String> {
        let error = self.error.as_deref().unwrap_or(if self.others { "(others)" } else { "-" });
        vec![self.count.to_string(), self.reason.to_string(), error.into()]
    }
}
