//! `dq stats`.

use std::time::{Duration, SystemTime};

use dq_core::{Overview, Page, TopicName};

use crate::connect::Setup;
use crate::input::parse_list;
use crate::output::{Format, Millis, Row, Span, text};

#[derive(clap::Args)]
pub(crate) struct Stats {
    /// The topic to count [default: all]
    topic: Option<TopicName>,
    /// Where counting is slow, as in Postgres, stop each count here and say "at least"
    #[arg(long, value_name = "N", default_value_t = 5_000_000)]
    up_to: u64,
    /// Also count what falls due in the spans that end this long from now, such as 1m,1h,1d
    // The path keeps clap from taking it for a flag that may be repeated.
    #[arg(long, value_name = "DUR,..", value_parser = parse_list)]
    ahead: Option<std::vec::Vec<Duration>>,
}

impl Stats {
    pub(crate) async fn run(self, setup: Setup, format: Format) -> anyhow::Result<()> {
        let (queue, ends) = (setup.open().await?, self.ahead.unwrap_or_default());
        let topics = async |page: &_| match &self.topic {
            Some(topic) => Ok(Page::new(vec![topic.clone()], None)),
            None => queue.topics(page).await,
        };
        let count = async |topic: TopicName| {
            let (stats, nodes) =
                futures::try_join!(queue.stats_ahead(&topic, &ends, self.up_to), queue.nodes(&topic))?;
            Ok(Overview::new(topic, stats, &nodes))
        };
        super::print_pages(&queue, (format, None), topics, count).await
    }
}

impl Row for Overview {
    const HEADINGS: &[&str] = &[
        "TOPIC", "WAITING", "DUE", "RUNNING", "PARKED", "OVERDUE", "WORKERS", "DONE/S", "FAIL/S", "PAUSED",
        "AHEAD",
    ];
    const OPTIONAL: &[&str] = &["OVERDUE", "DONE/S", "FAIL/S", "PAUSED", "AHEAD"];

    fn cells(&self, now: SystemTime) -> Vec<String> {
        let dq_core::Stats { waiting, due, running, parked, oldest_due, paused, ref ahead, .. } = self.stats;
        let mut cells = vec![self.topic.to_string()];
        cells.extend([waiting, due, running, parked].map(|count| count.to_string()));
        cells.push(oldest_due.map(|time| Millis(time).age(now)).unwrap_or_default());
        cells.push(self.workers.to_string());
        let rate = |rate| if self.workers > 0 { text::rate(rate) } else { String::new() };
        cells.extend([self.done_per_s, self.failed_per_s].map(rate));
        cells.push(if paused { "yes" } else { "" }.into());
        let spans: Vec<_> =
            ahead.iter().map(|span| format!("{} by {}", span.count, Span(span.end))).collect();
        cells.push(spans.join(", then "));
        cells
    }
}
