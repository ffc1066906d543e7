//! `dq cron`.

use std::time::SystemTime;

use dq_core::Schedule;
use serde::Serialize;

use crate::input::parse_time;
use crate::output::{Format, Millis, Row, Table};

#[derive(clap::Args)]
pub(crate) struct Cron {
    /// Five cron fields, six with seconds first, a name such as @daily, or @every DUR; in UTC unless after CRON_TZ=ZONE
    #[arg(value_name = "EXPR")]
    schedule: Schedule,
    /// Show the times after this one [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    from: Option<SystemTime>,
    /// How many times to show
    #[arg(long, value_name = "N", default_value_t = 5)]
    count: usize,
}

impl Cron {
    pub(crate) fn run(self, format: Format) -> anyhow::Result<()> {
        let now = SystemTime::now();
        let next = |time: &SystemTime| self.schedule.next_after(*time);
        let times = std::iter::successors(next(&self.from.unwrap_or(now)), next);
        let mut rows = times.take(self.count).map(|time| Occurrence { at_ms: Millis(time) }).peekable();
        let mut table = Table::new(format);
        while rows.peek().is_some() {
            table.print(&rows.by_ref().take(100).collect::<Vec<_>>(), now)?;
        }
        Ok(())
    }
}

#[derive(Serialize)]
struct Occurrence {
    at_ms: Millis,
}

impl Row for Occurrence {
    const HEADINGS: &[&str] = &["AT", "WHEN"];

    fn cells(&self, now: SystemTime) -> Vec<String> {
        vec![self.at_ms.to_string(), self.at_ms.relative(now)]
    }
}
