//! `dq list`.

use std::time::SystemTime;

use dq_core::{Message, TopicName};

use crate::connect::Setup;
use crate::input::Filters;
use crate::output::{Format, Grouping, Millis, Row, text};

/// More of a payload or an error than any table shows.
pub(super) const EXCERPT: usize = 200;

#[derive(clap::Args)]
pub(crate) struct List {
    /// The topic to list
    pub topic: TopicName,
    /// Stop after this many
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    #[command(flatten)]
    pub filters: Filters,
}

impl List {
    pub(crate) async fn run(self, setup: Setup, format: Format) -> anyhow::Result<()> {
        let queue = setup.open().await?;
        let selection = queue.select(&self.topic, self.filters.or_all());
        let read = async |page: &_| selection.list(page).await;
        super::print_pages(&queue, (format, self.limit), read, async |message| Ok(message)).await
    }
}

impl<T> Row for Message<T> {
    const HEADINGS: &[&str] = &["ID", "GROUP", "PRIORITY", "STATUS", "DUE", "ATTEMPT", "PAYLOAD", "ERROR"];
    const OPTIONAL: &[&str] = &["GROUP", "PRIORITY", "ERROR"];
    const TEXTS: &[&str] = &["PAYLOAD", "ERROR"];

    fn cells(&self, now: SystemTime) -> Vec<String> {
        let [group, priority] = Grouping::new(self.group(), self.priority()).cells();
        vec![
            self.id().to_string(),
            group,
            priority,
            self.status().to_string(),
            Millis(self.due()).relative(now),
            self.attempt().to_string(),
            text::excerpt(self.bytes(), EXCERPT),
            text::excerpt(self.last_error().unwrap_or_default().as_bytes(), EXCERPT),
        ]
    }
}
