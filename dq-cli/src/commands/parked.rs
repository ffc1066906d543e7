//! `dq parked list`, `dq parked replay` and `dq parked discard`.

use std::time::SystemTime;

use anyhow::{anyhow, bail};
use clap::ArgGroup;
use dq_core::{Id, Parked, Queue, Reason, Replayed, SweepBuilder, Swept, TopicName};
use serde::Serialize;
use serde_json::json;
use tokio::sync::watch;

use super::inspect::Stored;
use crate::connect::Setup;
use crate::output::{Format, Millis, Row, as_text, progress_bar, text};
use crate::signals::Signals;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List a topic's parked messages and why they were parked, oldest first
    #[command(after_help = "Example:\n  dq parked list jobs")]
    List {
        /// The topic to list
        topic: TopicName,
    },
    /// Make parked messages due now, with fresh retries
    #[command(after_help = "Example:\n  dq parked replay jobs --all")]
    #[command(override_usage = "dq parked replay [OPTIONS] <TOPIC> <KEY|--all>")]
    Replay(Choice),
    /// Delete parked messages
    #[command(after_help = "Example:\n  dq parked discard jobs --all")]
    #[command(override_usage = "dq parked discard [OPTIONS] <TOPIC> <KEY|--all>")]
    Discard(Choice),
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("which").args(["key", "all"]).required(true))]
pub(crate) struct Choice {
    /// The topic that they were parked in
    topic: TopicName,
    /// One message's key, from `dq parked list`
    key: Option<Id>,
    /// Every message that is parked now
    #[arg(long)]
    all: bool,
}

impl Command {
    pub(crate) async fn run(self, setup: Setup, format: Format) -> anyhow::Result<()> {
        let queue = setup.open().await?;
        match self {
            Self::List { topic } => {
                let read = async |page: &_| queue.parked(&topic, page).await;
                super::print_pages(&queue, format, read, async |parked| Ok(Entry::of(parked))).await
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
            Self::Replay(Choice { topic, .. }) => {
                sweep(&queue, &topic, queue.replay_all(&topic), "replayed", format).await
            }
            Self::Discard(Choice { topic, .. }) => {
                sweep(&queue, &topic, queue.discard_all(&topic), "discarded", format).await
            }
        }
    }
}

fn no_such_key(topic: &TopicName, key: &Id) -> anyhow::Error {
    anyhow!(
        "key {key:?} was not found among the parked messages of {topic:?}; `dq parked list` shows their keys"
    )
}

/// Reports how far it came, also after an error or a signal.
async fn sweep(
    queue: &Queue,
    topic: &TopicName,
    sweep: SweepBuilder,
    verb: &'static str,
    format: Format,
) -> anyhow::Result<()> {
    let total = queue.stats(topic).await?.parked;
    let bar = progress_bar(total.is_exact().then_some(total.get()));
    let (progress, mut so_far) = watch::channel(Swept::default());
    let shown = bar.clone();
    let sweep = sweep.on_progress(move |swept| {
        shown.set_position(swept.done + swept.skipped);
        shown.set_message(format!("{} {verb}", swept.done));
        progress.send_replace(swept);
    });
    let mut signals = Signals::catch()?;
    let interrupted_between_pages = async {
        signals.next().await;
        so_far.mark_unchanged();
        let _ = so_far.changed().await;
    };
    let ending = tokio::select! {
        biased;
        ended = sweep.into_future() => ended.map(drop).map_err(Into::into),
        () = interrupted_between_pages => Err(anyhow!("interrupted; the rest are still parked")),
    };
    bar.finish_and_clear();

    let Swept { done, skipped, .. } = *so_far.borrow();
    let mut sentence = format!("{verb} {done}");
    if skipped > 0 {
        sentence +=
            &format!("; skipped {skipped} whose id is in use, that someone else took, or that are too new");
    }
    let printed = format.report(&json!({ verb: done, "skipped": skipped }), sentence);
    ending.and(printed.map_err(Into::into))
}

#[derive(Serialize)]
struct Entry {
    key: Id,
    #[serde(flatten)]
    stored: Stored,
    parked_ms: Millis,
    #[serde(serialize_with = "as_text")]
    reason: Reason,
    error: Option<String>,
}

impl Entry {
    fn of(parked: Parked<Vec<u8>>) -> Self {
        let Parked { key, parked_at, failure, message, .. } = parked;
        let (stored, parked_ms) = (Stored::of(&message), Millis(parked_at));
        Self { key, stored, parked_ms, reason: failure.reason, error: failure.error }
    }
}

impl Row for Entry {
    const HEADINGS: &[&str] =
        &["KEY", "ID", "GROUP", "PRIORITY", "SEGMENT", "PARKED", "ATTEMPTS", "REASON", "ERROR", "PAYLOAD"];
    const OPTIONAL: &[&str] = &["GROUP", "PRIORITY", "SEGMENT"];

    fn cells(&self, now: SystemTime) -> Vec<String> {
        let [group, priority] = self.stored.grouping.cells();
        vec![
            self.key.to_string(),
            self.stored.id.to_string(),
            group,
            priority,
            self.stored.segment.map(|index| index.to_string()).unwrap_or_default(),
            self.parked_ms.relative(now),
            self.stored.attempt.to_string(),
            self.reason.to_string(),
            text::excerpt(self.error.as_deref().unwrap_or("-").as_bytes(), 80),
            self.stored.payload.excerpt(),
        ]
    }
}
