//! What falls due in the next minute, hour, day or month.

use std::time::{Duration, SystemTime};

use askama::Template;
use dq_core::Count;
use dq_core::store::Timestamp;

use super::Visit;
use super::show::{self, Time};
use crate::link::Link;
use crate::problem::{Problem, Result};

/// Each one's name, its number of bars, and the seconds of one bar.
const HORIZONS: [(&str, u64, u64); 4] =
    [("minute", 60, 1), ("hour", 60, 60), ("day", 48, 1800), ("month", 30, 86_400)];
const DEFAULT: &str = "hour";

#[derive(Template)]
#[template(path = "timeline.html")]
pub(super) struct Timeline {
    horizon: &'static str,
    horizons: [(&'static str, Link); 4],
    total: String,
    is_empty: bool,
    peak: String,
    bars: Vec<Bar>,
    ticks: Vec<Time>,
    /// Whether counting stopped before the last bar.
    is_partial: bool,
    further: Option<Link>,
}

struct Bar {
    /// Of 100.
    height: u64,
    is_exact: bool,
    label: String,
    start: Time,
    end: Time,
    /// To its messages, if it may have any.
    link: Option<Link>,
}

impl Timeline {
    /// Bars end at whole seconds, minutes and so on, so that they keep their messages from one refresh to the next.
    pub(super) async fn read(visit: &Visit) -> Result<Self> {
        let wanted = visit.link.get("ahead").unwrap_or(DEFAULT);
        let found = HORIZONS.into_iter().find(|(name, ..)| *name == wanted);
        let (horizon, count, seconds) =
            found.ok_or_else(|| Problem::bad_request("`ahead` is minute, hour, day or month"))?;
        let (queue, step) = (&visit.app.queue, seconds * 1000);
        let now = show::millis(queue.now().await?);
        let edges = Vec::from_iter((0..=count).map(|bar| now.max((now / step + bar) * step)));
        let ends = Vec::from_iter(edges[1..].iter().map(|edge| Duration::from_millis(edge - now)));
        let ahead = queue.stats_ahead(&visit.topic()?, &ends, visit.effort()?.cap()).await?.ahead;

        let time = |millis| Time::absolute(SystemTime::from(Timestamp::from_millis(millis)));
        let peak = ahead.iter().map(|span| span.count.get()).max().unwrap_or(0);
        let waiting = visit.to("messages").with("status", "waiting");
        let bar = |(count, edges): (Count, &[u64])| Bar {
            height: if count.get() == 0 { 0 } else { (count.get() * 100 / peak).max(3) },
            is_exact: count.is_exact(),
            label: if count == Count::AtLeast(0) { "not counted".into() } else { show::messages(count) },
            start: time(edges[0]),
            end: time(edges[1]),
            link: (count != 0).then(|| waiting.with("from", edges[0] + 1).with("to", edges[1] + 1)),
        };
        let total = show::sum(ahead.iter().map(|span| span.count));
        Ok(Self {
            horizon,
            horizons: HORIZONS.map(|(name, ..)| (name, visit.to("topic").with("ahead", name))),
            total: show::messages(total),
            is_empty: total == 0,
            peak: show::number(peak),
            bars: ahead.iter().map(|span| span.count).zip(edges.windows(2)).map(bar).collect(),
            ticks: (1..=3).map(|third| time(edges[(count * third / 3) as usize])).collect(),
            is_partial: !total.is_exact(),
            further: visit.further(),
        })
    }
}
