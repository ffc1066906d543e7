//! Copying a whole topic out of a store, and into any other.

mod line;
mod restore;

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};

pub use self::line::ExportLine;
use self::line::{GroupLine, Kind, RecordLine, TopicLine};
use super::Queue;
use super::scan::{Scan, Source, is_touched};
use crate::store::{LimitsUpdate, MAX_BATCH, Record, Shelf, StoredLimits, Timestamp};
use crate::wire::{decode_state, encode_state};
use crate::{AnyTopic, PageRequest, Result, TopicName};

impl Queue {
    /// Everything of a topic but its history's entries and its throttles, for [`import`](Self::import) to restore on any
    /// store. It holds one page in memory, and ends after an error.
    ///
    /// It is no snapshot. Each message that does not change meanwhile comes once, and a running one comes as due. One
    /// that a worker moves may come twice, which an import ignores, and in rare cases not at all. For an exact copy,
    /// [pause](Self::pause) the topic, stop its senders, and wait until nothing runs.
    ///
    /// ```
    /// use dq_memory::{MemoryStore, Queue, Topic};
    /// use futures::TryStreamExt;
    ///
    /// const TIPS: Topic<u32> = Topic::new("tips");
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
    /// let (old, new) = (Queue::new(MemoryStore::new()), Queue::new(MemoryStore::new()));
    /// old.repeat(&TIPS, "user-7", "0 9 * * *".parse()?, &7).await?;
    ///
    /// let mut pages = old.export(&TIPS).try_chunks(1000);
    /// while let Some(lines) = pages.try_next().await? {
    ///     for result in new.import(&TIPS, lines).await? {
    ///         result?;
    ///     }
    /// }
    /// assert!(new.get(&TIPS, "user-7").await?.is_some_and(|series| series.schedule().is_some()));
    /// # Ok(()) }
    /// ```
    pub fn export(&self, topic: &impl AnyTopic) -> BoxStream<'static, Result<ExportLine>> {
        let export = match topic.topic_name() {
            Ok(topic) => {
                Export { queue: self.clone(), topic, stages: vec![Stage::Topic], messages: 0, parked: 0 }
            }
            Err(error) => return stream::iter([Err(error)]).boxed(),
        };
        let pages = stream::try_unfold(export, |mut export| async move {
            Result::<_>::Ok(export.next_page().await?.map(|kinds| (kinds, export)))
        });
        pages
            .map_ok(|kinds| stream::iter(kinds.into_iter().map(|kind| Ok(ExportLine::new(kind)))))
            .try_flatten()
            .boxed()
    }
}

struct Export {
    queue: Queue,
    topic: TopicName,
    /// What is left to do, the next one last.
    stages: Vec<Stage>,
    messages: u64,
    parked: u64,
}

enum Stage {
    Topic,
    Groups(PageRequest),
    /// The live records that the function accepts.
    Live(Scan, fn(&Record) -> bool),
    Parked(Scan),
    End,
}

impl Export {
    async fn next_page(&mut self) -> Result<Option<Vec<Kind>>> {
        let Self { queue, topic, stages, .. } = self;
        let Some(stage) = stages.last_mut() else { return Ok(None) };
        let (lines, is_last) = match stage {
            Stage::Topic => return self.begin().await.map(|line| Some(vec![Kind::Topic(line)])),
            Stage::Groups(request) => {
                let page = queue.client().repeat("groups", |store| store.groups(topic, request)).await?.value;
                request.after = page.next;
                (
                    page.items.into_iter().filter_map(GroupLine::of).map(Kind::Group).collect(),
                    request.after.is_none(),
                )
            }
            Stage::Live(scan, keep) => match scan.next_page(queue, topic).await? {
                Some(page) => {
                    let records =
                        page.value.into_iter().filter(*keep).map(|record| released(record, page.now));
                    let lines: Vec<_> = records.map(|record| Kind::Message(RecordLine::of(record))).collect();
                    self.messages += lines.len() as u64;
                    (lines, false)
                }
                None => (Vec::new(), true),
            },
            Stage::Parked(scan) => match scan.next_page(queue, topic).await? {
                Some(page) => {
                    self.parked += page.value.len() as u64;
                    (
                        page.value.into_iter().map(|record| Kind::Parked(RecordLine::of(record))).collect(),
                        false,
                    )
                }
                None => (Vec::new(), true),
            },
            Stage::End => (vec![Kind::End { messages: self.messages, parked: self.parked }], true),
        };
        stages.pop_if(|_| is_last);
        Ok(Some(lines))
    }

    /// Plans the stages. Limits come first and lines in their order, so that workers can run during an import. Parked
    /// messages come last, so that one which is parked meanwhile is not missed.
    async fn begin(&mut self) -> Result<TopicLine> {
        let Self { queue, topic, .. } = self;
        let has_groups = queue.client().require_groups().is_ok();
        let stats = queue.stats_up_to(topic, 1).await?;
        let has_workers = stats.running.get() > 0 || !(stats.paused || queue.nodes(topic).await?.is_empty());
        let live = || Scan::new(Source::Shelf(Shelf::Live));
        let stages = [
            has_groups.then(|| Stage::Groups(PageRequest::first(MAX_BATCH))),
            Some(Stage::Live(live(), |record| record.grouping.is_none())),
            has_groups
                .then(|| Stage::Live(Scan::new(Source::Lines(None)), |record| record.grouping.is_some())),
            has_workers.then(|| Stage::Live(live(), is_touched)),
            Some(Stage::Parked(Scan::new(Source::Shelf(Shelf::Parked)))),
            Some(Stage::End),
        ];
        self.stages = stages.into_iter().flatten().rev().collect();
        let limits = match has_groups {
            true => queue.update_limits(topic, &LimitsUpdate::Read(None)).await?,
            false => StoredLimits::default(),
        };
        Ok(TopicLine::of(stats.paused, limits, queue.retention(topic).await?))
    }
}

/// The record as if its holder had handed it back. Holders that vanished before still count.
fn released(mut record: Record, now: Timestamp) -> Record {
    if let (mut progress, None) = decode_state(&record.state) {
        let before = progress.clone();
        progress.predecessor.take_if(|_| record.due > now);
        progress.count_vanished(record.claims.saturating_sub(record.is_running(now).into()));
        progress.handed_off &= record.lease.is_none();
        if progress != before {
            record.state = encode_state(&progress);
        }
    }
    record
}
