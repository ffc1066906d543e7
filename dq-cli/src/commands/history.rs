//! `dq history`.

use std::time::SystemTime;

use dq_core::{HistoryEntry, Id, Page, TopicName};

use super::list::EXCERPT;
use crate::connect::Setup;
use crate::output::{Format, Millis, Row, note, text};

#[derive(clap::Args)]
pub(crate) struct History {
    /// The topic, whose entries come newest first
    topic: TopicName,
    /// Only this message's, oldest first
    #[arg(allow_negative_numbers = true)]
    id: Option<Id>,
    /// Only the latest N
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

impl History {
    pub(crate) async fn run(self, setup: Setup, format: Format) -> anyhow::Result<()> {
        let (queue, Self { topic, id, limit }) = (setup.open().await?, self);
        if !queue.retention(&topic).await?.is_on() {
            note(format_args!("{topic} keeps no history; a worker turns it on, as with --history 24h"));
        }
        let read = async |page: &_| match &id {
            Some(id) => {
                let mut entries = queue.history(&topic, id).await?;
                entries.drain(..entries.len().saturating_sub(limit.unwrap_or(usize::MAX)));
                Ok(Page::new(entries, None))
            }
            None => queue.recent(&topic, page).await,
        };
        super::print_pages(&queue, (format, limit), read, async |entry| Ok(entry)).await
    }
}

impl Row for HistoryEntry {
    const HEADINGS: &[&str] = &["ENDED", "ID", "GROUP", "ATTEMPT", "OUTCOME", "TOOK", "NODE", "ERROR"];
    const OPTIONAL: &[&str] = &["GROUP", "ATTEMPT", "TOOK", "NODE", "ERROR"];
    const TEXTS: &[&str] = &["ERROR"];

    fn cells(&self, now: SystemTime) -> Vec<String> {
        let error = self.error.as_ref().map(|error| text::excerpt(error.as_bytes(), EXCERPT));
        let cells = [
            Some(Millis(self.at).relative(now)),
            Some(self.id.to_string()),
            self.group.as_ref().map(ToString::to_string),
            self.attempt.map(|attempt| attempt.to_string()),
            Some(self.outcome.to_string()),
            self.duration.map(text::duration),
            self.node.as_ref().map(ToString::to_string),
            error.or(self.reason.map(|reason| reason.to_string())),
        ];
        cells.map(Option::unwrap_or_default).into()
    }
}
