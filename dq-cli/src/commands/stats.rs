//! `dq stats`.

use std::time::SystemTime;

use dq_core::{Count, Page, TopicName};
use serde::ser::{Serialize, SerializeMap, Serializer};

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

struct Counted {
    topic: TopicName,
    stats: dq_core::Stats,
}

impl Counted {
    fn counts(&self) -> [(&'static str, Count); 4] {
        let stats = &self.stats;
        [("waiting", stats.waiting), ("due", stats.due), ("running", stats.running), ("parked", stats.parked)]
    }

    fn oldest_due(&self) -> Option<Millis> {
        self.stats.oldest_due.map(Millis)
    }
}

impl Serialize for Counted {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let (mut fields, mut at_least) = (to.serialize_map(None)?, Vec::new());
        fields.serialize_entry("topic", &self.topic)?;
        for (name, count) in self.counts() {
            fields.serialize_entry(name, &count.get())?;
            at_least.extend(matches!(count, Count::AtLeast(_)).then_some(name));
        }
        fields.serialize_entry("oldest_due_ms", &self.oldest_due())?;
        fields.serialize_entry("paused", &self.stats.paused)?;
        fields.serialize_entry("at_least", &at_least)?;
        fields.end()
    }
}

impl Row for Counted {
    const HEADINGS: &[&str] = &["TOPIC", "WAITING", "DUE", "RUNNING", "PARKED", "OLDEST DUE", "PAUSED"];

    fn cells(&self, now: SystemTime) -> Vec<String> {
        let mut cells = vec![self.topic.to_string()];
        cells.extend(self.counts().map(|(_, count)| count.to_string()));
        cells.push(self.oldest_due().map_or("-".into(), |time| time.relative(now)));
        cells.push(if self.stats.paused { "yes" } else { "no" }.into());
        cells
    }
}
