//! `dq nodes`.

use std::time::SystemTime;

use dq_core::{DeliveryOutcome, Node, TopicName};

use crate::connect::Setup;
use crate::output::{Format, Millis, Row, Table, text};

#[derive(clap::Args)]
pub(crate) struct Nodes {
    /// The topic that they work on
    topic: TopicName,
}

impl Nodes {
    pub(crate) async fn run(self, setup: Setup, format: Format) -> anyhow::Result<()> {
        let queue = setup.open().await?;
        Ok(Table::new(format).print(&queue.nodes(&self.topic).await?, queue.now().await?)?)
    }
}

impl Row for Node {
    const HEADINGS: &[&str] =
        &["ID", "LOAD", "CAPACITY", "DONE/S", "FAIL/S", "LATE", "LONGEST", "NAME", "LABELS"];
    const OPTIONAL: &[&str] = &["DONE/S", "FAIL/S", "LATE", "LONGEST", "NAME", "LABELS"];
    const TEXTS: &[&str] = &["LABELS"];

    fn cells(&self, now: SystemTime) -> Vec<String> {
        let recent = self.activity().filter(|activity| !activity.span.is_zero());
        let longest = self.activity().and_then(|activity| activity.running.first());
        let optional = [
            recent.map(|activity| text::rate(activity.rate(DeliveryOutcome::Done))),
            recent.map(|activity| text::rate(activity.failure_rate())),
            recent.map(|activity| text::duration(activity.max_lateness)),
            longest.map(|running| format!("{} for {}", running.id, Millis(running.since).age(now))),
            Some(self.name().to_owned()).filter(|name| *self.id() != **name),
            Some(text::pairs(self.labels())),
        ];
        let always = [self.id().to_string(), self.load().to_string(), self.capacity().to_string()];
        always.into_iter().chain(optional.map(Option::unwrap_or_default)).collect()
    }
}
