//! [`MemoryStore`]: one lock around every topic.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::time::SystemTime;

use dq_core::store::{
    BoxStream, Capabilities, Claim, Claimed, Cursor, Group, GroupState, Hint, HistoryState, HistoryUpdate,
    Id, LimitsUpdate, NodeEntry, NodeUpdate, Page, PageRequest, Purged, Put, PutResult, Record, Remove,
    Removed, Reply, Settled, Settlement, Shelf, Stats, StatsRequest, Store, StoreError, StoredEntry,
    StoredLimits, Timed, Timestamp, TopicName, async_trait,
};
use parking_lot::Mutex;

use crate::clock::Clock;
use crate::hints::{Hints, PendingHints};
use crate::nodes::Nodes;
use crate::topic::Topic;

/// A [`Store`] in this process's memory. Its clones share the data, which goes when the last is dropped.
///
/// Its clock follows tokio's, so a test on paused time passes a month in no time, and a delay of whole milliseconds
/// comes due exactly then. Records that are due at the same time are claimed first in, first out. The same calls
/// at the same times always get the same answers.
///
/// ```
/// use std::time::Duration;
///
/// use dq_memory::store::{Claim, Put, Stamp, Token, When};
/// use dq_memory::{MemoryStore, Store};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let (store, topic, month) = (MemoryStore::new(), "trials".parse()?, Duration::from_hours(30 * 24));
/// store.put(&topic, &[Put::new("trial-7".parse()?, Stamp(1), When::After(month), "ended".into())]).await?;
///
/// let claim = Claim::new("node".parse()?, Token(1), 10, Duration::from_secs(30));
/// assert!(store.claim(&topic, &claim).await?.value.records.is_empty());
/// tokio::time::sleep(month).await;
/// assert_eq!(store.claim(&topic, &claim).await?.value.records[0].body, "ended");
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct MemoryStore {
    clock: Clock,
    /// Never held across an await, so a call that is dropped has either run whole or not at all.
    data: Arc<Mutex<Data>>,
}

#[derive(Default)]
struct Data {
    topics: BTreeMap<TopicName, Topic>,
    nodes: Nodes,
    hints: Hints,
}

impl MemoryStore {
    /// An empty store whose clock starts at the system's time.
    pub fn new() -> Self {
        Self::starting_at(SystemTime::now())
    }

    /// An empty store whose clock starts at `time`, rounded down to a millisecond.
    pub fn starting_at(time: impl Into<SystemTime>) -> Self {
        Self { clock: Clock::starting_at(time.into()), data: Arc::default() }
    }

    /// Runs one call, alone and at one instant.
    async fn call<T>(&self, call: impl FnOnce(&mut Data, Timestamp) -> Result<T, StoreError>) -> Reply<T> {
        // Nothing here ever waits, so a caller's loop would otherwise keep other tasks off its thread.
        tokio::task::coop::consume_budget().await;
        let mut data = self.data.lock();
        let now = self.clock.now();
        call(&mut data, now).map(|value| Timed::new(now, value))
    }
}

impl Data {
    /// Runs `call` on a topic and sends its hints. An unknown topic is kept only if the call leaves something in it.
    fn on_topic<T>(&mut self, name: &TopicName, call: impl FnOnce(&mut Topic, &mut PendingHints) -> T) -> T {
        let (mut unknown, mut hints) = (Topic::default(), PendingHints::default());
        let answer = call(self.topics.get_mut(name).unwrap_or(&mut unknown), &mut hints);
        if !unknown.is_blank() {
            self.topics.insert(name.clone(), unknown);
        }
        self.hints.send(name, hints.into_hints());
        answer
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn put(&self, topic: &TopicName, puts: &[Put]) -> Reply<Vec<PutResult>> {
        self.call(|data, now| {
            data.on_topic(topic, |topic, hints| puts.iter().map(|put| topic.put(put, now, hints)).collect())
        })
        .await
    }

    async fn claim(&self, topic: &TopicName, request: &Claim) -> Reply<Claimed> {
        self.call(|data, now| data.on_topic(topic, |topic, _| topic.claim(request, now))).await
    }

    async fn settle(&self, topic: &TopicName, all: &[Settlement]) -> Reply<Vec<Settled>> {
        self.call(|data, now| data.on_topic(topic, |topic, hints| topic.settle_all(all, now, hints))).await
    }

    async fn remove(&self, topic: &TopicName, shelf: Shelf, all: &[Remove]) -> Reply<Vec<Removed>> {
        self.call(|data, now| {
            data.on_topic(topic, |topic, hints| {
                all.iter().map(|one| topic.remove(shelf, one, now, hints)).collect()
            })
        })
        .await
    }

    async fn get(&self, topic: &TopicName, shelf: Shelf, id: &Id) -> Reply<Option<Record>> {
        self.call(|data, _| {
            data.on_topic(topic, |topic, _| {
                Ok(topic.shelf(shelf)?.find(id).map(|(_, entry)| entry.record.clone()))
            })
        })
        .await
    }

    async fn list(&self, topic: &TopicName, shelf: Shelf, page: &PageRequest) -> Reply<Page<Record>> {
        self.call(|data, _| data.on_topic(topic, |topic, _| topic.shelf(shelf)?.page(page))).await
    }

    async fn stats(&self, topic: &TopicName, request: &StatsRequest) -> Reply<Stats> {
        self.call(|data, now| Ok(data.on_topic(topic, |topic, _| topic.stats(request, now)))).await
    }

    async fn topics(&self, page: &PageRequest) -> Reply<Page<TopicName>> {
        self.call(|data, _| {
            let start = page.after.as_ref().map_or(Unbounded, |cursor| Excluded(cursor.as_str()));
            let mut rest = data.topics.range::<str, _>((start, Unbounded)).map(|(name, _)| name);
            let names: Vec<_> = rest.by_ref().take(page.limit).cloned().collect();
            let next = rest.next().and(names.last()).map(|last| Cursor::new(last.as_str()));
            Ok(Page::new(names, next))
        })
        .await
    }

    async fn set_paused(&self, topic: &TopicName, paused: bool) -> Reply<()> {
        self.call(|data, _| {
            data.on_topic(topic, |topic, _| topic.set_paused(paused));
            data.hints.send(topic, (!paused).then_some(Hint::LookNow));
            Ok(())
        })
        .await
    }

    async fn nodes(&self, topic: &TopicName, update: &NodeUpdate) -> Reply<Vec<NodeEntry>> {
        self.call(|data, now| data.nodes.update(topic, update, now)).await
    }

    async fn limits(&self, topic: &TopicName, update: &LimitsUpdate) -> Reply<StoredLimits> {
        self.call(|data, now| data.on_topic(topic, |topic, hints| topic.groups.update(update, now, hints)))
            .await
    }

    async fn groups(&self, topic: &TopicName, page: &PageRequest) -> Reply<Page<GroupState>> {
        self.call(|data, now| Ok(data.on_topic(topic, |topic, _| topic.groups.page(page, now)))).await
    }

    async fn group(&self, topic: &TopicName, group: &Group) -> Reply<Option<GroupState>> {
        self.call(|data, now| Ok(data.on_topic(topic, |topic, _| topic.groups.state(group, now)))).await
    }

    async fn lines(
        &self,
        topic: &TopicName,
        group: Option<&Group>,
        page: &PageRequest,
    ) -> Reply<Page<Record>> {
        self.call(|data, _| data.on_topic(topic, |topic, _| topic.shelf(Shelf::Live)?.lines(group, page)))
            .await
    }

    async fn history(&self, topic: &TopicName, update: &HistoryUpdate) -> Reply<HistoryState> {
        self.call(|data, now| data.on_topic(topic, |topic, _| topic.history.update(update, now))).await
    }

    async fn entries(
        &self,
        topic: &TopicName,
        id: Option<&Id>,
        page: &PageRequest,
    ) -> Reply<Page<StoredEntry>> {
        self.call(|data, now| data.on_topic(topic, |topic, _| topic.history.page(id, page, now))).await
    }

    async fn put_parked(&self, topic: &TopicName, puts: &[Put]) -> Reply<()> {
        self.call(|data, now| {
            data.on_topic(topic, |topic, _| puts.iter().for_each(|put| topic.put_parked(put, now)));
            Ok(())
        })
        .await
    }

    async fn purge(&self, topic: &TopicName) -> Reply<Purged> {
        self.call(|data, _| {
            Ok(Purged::new(data.topics.remove(topic).map_or(0, |topic| topic.len() as u64), true))
        })
        .await
    }

    fn watch(&self, topic: &TopicName) -> BoxStream<'static, Hint> {
        self.data.lock().hints.watch(topic)
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
            .with_lossless()
            .with_tokio_clock()
            .with_groups()
            .with_history()
            .with_put_parked()
            .with_purge()
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").field("now", &self.clock.now()).finish_non_exhaustive()
    }
}
