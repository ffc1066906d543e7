//! A topic's counts, as an application sees them.

use std::time::{Duration, SystemTime};

use serde::{Serialize, Serializer};

use super::Queue;
use super::scan::{Scan, Source};
use crate::store::{self, Count, Shelf, StatsRequest, Timed, Timestamp, unix_millis, whole_millis};
use crate::{AnyTopic, Error, Result, TopicName};

impl Queue {
    /// How many messages a topic has. Where counting is slow, each count stops at 100,000.
    pub async fn stats(&self, topic: &impl AnyTopic) -> Result<Stats> {
        self.stats_up_to(topic, StatsRequest::default().cap).await
    }

    /// As [`stats`](Self::stats), with counts that are exact below `cap`.
    pub async fn stats_up_to(&self, topic: &impl AnyTopic, cap: u64) -> Result<Stats> {
        self.stats_ahead(topic, &[], cap).await
    }

    /// As [`stats_up_to`](Self::stats_up_to), and counts what falls due in each of up to 120 spans. `ends` says how long
    /// from now each one ends. Where counting is slow, `cap` is for all spans together.
    ///
    /// ```
    /// use std::time::Duration;
    /// use dq_memory::{MemoryStore, Queue, Topic};
    ///
    /// const MAIL: Topic<u32> = Topic::new("mail");
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> dq_memory::Result<()> {
    /// let queue = Queue::new(MemoryStore::new());
    /// queue.send(&MAIL, &7).after(Duration::from_hours(3)).await?;
    /// let stats = queue.stats_ahead(&MAIL, &[1, 24].map(Duration::from_hours), 100_000).await?;
    /// assert_eq!([stats.ahead[0].count, stats.ahead[1].count], [0, 1]);
    /// # Ok(()) }
    /// ```
    pub async fn stats_ahead(&self, topic: &impl AnyTopic, ends: &[Duration], cap: u64) -> Result<Stats> {
        let (topic, ends) = (topic.topic_name()?, checked_ends(ends)?);
        let request = StatsRequest::new(cap.clamp(1, i32::MAX as u64)).with_ahead(ends);
        let Timed { now, value } =
            self.client().repeat("stats", |store| store.stats(&topic, &request)).await?;
        let store::Stats { waiting, due, running, parked, oldest_due, paused, mut ahead, .. } = value;
        if ahead.len() != request.ahead.len() {
            ahead = self.count_ahead_by_listing(&topic, &request, now).await?;
        }
        let ahead = request.ahead.into_iter().zip(ahead).map(|(end, count)| Ahead { end, count }).collect();
        Ok(Stats { waiting, due, running, parked, oldest_due: oldest_due.map(Into::into), paused, ahead })
    }

    /// For a store that cannot. Records that are due already count against the cap too, since they come first.
    async fn count_ahead_by_listing(
        &self,
        topic: &TopicName,
        request: &StatsRequest,
        now: Timestamp,
    ) -> Result<Vec<Count>> {
        let (mut counts, mut scan) = (vec![0; request.ahead.len()], Scan::new(Source::Shelf(Shelf::Live)));
        let (mut read, mut reached) = (0, 0);
        while reached < counts.len() && read < request.cap {
            let Some(page) = scan.next_page(self, topic).await? else {
                return Ok(counts.into_iter().map(Count::Exactly).collect());
            };
            read += page.value.len() as u64;
            for record in page.value.iter().filter(|record| record.lease.is_none() && record.due > now) {
                reached = request.ahead.partition_point(|&end| now + end < record.due);
                counts.get_mut(reached).into_iter().for_each(|count| *count += 1);
            }
        }
        let count =
            |(span, count)| if span < reached { Count::Exactly(count) } else { Count::AtLeast(count) };
        Ok(counts.into_iter().enumerate().map(count).collect())
    }
}

fn checked_ends(ends: &[Duration]) -> Result<Vec<Duration>> {
    if ends.len() > StatsRequest::MAX_SPANS {
        let why = format!("there are {} spans; the limit is {}", ends.len(), StatsRequest::MAX_SPANS);
        return Err(Error::invalid("ahead", why));
    }
    let ends: Vec<_> =
        ends.iter().map(|&end| (Timestamp::MIN + end).round_up().since(Timestamp::MIN)).collect();
    if ends.contains(&Duration::ZERO) || !ends.is_sorted_by(|a, b| a < b) {
        return Err(Error::invalid("ahead", "each span must end later than the one before, and after now"));
    }
    Ok(ends)
}

/// How many waiting messages fall due in one span. A series or a segmented message counts once, at its next time.
///
/// It serializes as `end_ms`, `count` and `at_least`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ahead {
    /// How long from now it ends. It begins where the previous one ends.
    pub end: Duration,
    /// The messages.
    pub count: Count,
}

impl Serialize for Ahead {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(rename = "Ahead")]
        struct Shape {
            end_ms: u64,
            count: u64,
            at_least: bool,
        }

        Shape { end_ms: whole_millis(self.end), count: self.count.get(), at_least: !self.count.is_exact() }
            .serialize(to)
    }
}

/// The names of the counts that stopped early.
pub(super) fn at_least(counts: &[(&'static str, Count)]) -> Vec<&'static str> {
    counts.iter().filter(|(_, count)| !count.is_exact()).map(|(name, _)| *name).collect()
}

/// How many messages a topic has. Each live message is in exactly one of the first three counts.
///
/// It serializes with plain numbers and Unix milliseconds. `at_least` names the counts that stopped early.
///
/// ```
/// assert_eq!(
///     serde_json::to_string(&dq_core::Stats::default())?,
///     r#"{"waiting":0,"due":0,"running":0,"parked":0,"oldest_due_ms":null,"paused":false,"at_least":[]}"#
/// );
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Messages that are due later.
    pub waiting: Count,
    /// Messages that are due, and that no worker has.
    pub due: Count,
    /// Messages that a worker has, or that have been handed to one.
    pub running: Count,
    /// Messages that dq gave up on.
    pub parked: Count,
    /// When the longest overdue of those counted as `due` fell due.
    pub oldest_due: Option<SystemTime>,
    /// Whether the topic is paused.
    pub paused: bool,
    /// The spans of [`Queue::stats_ahead`]. It is serialized only if there are any.
    pub ahead: Vec<Ahead>,
}

impl Serialize for Stats {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(rename = "Stats")]
        struct Shape {
            waiting: u64,
            due: u64,
            running: u64,
            parked: u64,
            oldest_due_ms: Option<u64>,
            paused: bool,
            at_least: Vec<&'static str>,
            #[serde(skip_serializing_if = "Vec::is_empty")]
            ahead: Vec<Ahead>,
        }

        let Self { waiting, due, running, parked, oldest_due, paused, .. } = *self;
        let counts = [("waiting", waiting), ("due", due), ("running", running), ("parked", parked)];
        let (at_least, ahead) = (at_least(&counts), self.ahead.clone());
        let [waiting, due, running, parked] = counts.map(|(_, count)| count.get());
        let oldest_due_ms = oldest_due.map(unix_millis);
        Shape { waiting, due, running, parked, oldest_due_ms, paused, at_least, ahead }.serialize(to)
    }
}
