//! `dq stats`.

use std::time::SystemTime;

use dq_core::{Page, TopicName};
use serde::Serialize;

use crate::connect::Setup;
use crate::output::{Format, Millis, Row};

#[derive(clap::Args)]
pub(crate) struct Stats {
    /// The topic to count [default: all]
    topic: Option<TopicName>,
    /// Where counting is slow, as in Postgres, stop each count here and say "at least"
    #[arg(long, value_name = "N", default_value_t = 5_000_000)]
    up_to: u64,
}

impl Stats {
    pub(crate) async fn run(self, setup: Setup, format: Format) -> anyhow::Result<()> {
        let queue = setup.open().await?;
        let topics = async |page: &_| match &self.topic {
            Some(topic) => Ok(Page::new(vec![topic.clone()], None)),
            None => queue.topics(page).await,
        };
        let count = async |topic| Ok(Counted { stats: queue.stats_up_to(&topic, self.up_to).await?, topic });
        super::print_pages(&queue, format, topics, count).await
    }
}

#[derive(Serialize)]
struct Counted {
    topic: TopicName,
    #[serde(flatten)]
    stats: dq_core::Stats,
}

impl Row for Counted {
    const HEADINGS: &[&str] = &["TOPIC", "WAITING", "DUE", "RUNNING", "PARKED", "OLDEST DUE", "PAUSED"];

    fn cells(&self, now: SystemTime) -> Vec<String> {
        let dq_core::Stats { waiting, due, running, parked, oldest_due, paused, .. } = self.stats;
        let mut cells = vec![self.topic.to_string()];
        cells.extend([waiting, due, running, parked].map(|count| count.to_string()));
        cells.push(oldest_due.map_or("-".into(), |time| Millis(time).relative(now)));
        cells.push(if paused { "yes" } else { "no" }.into());
        cells
    }
}
