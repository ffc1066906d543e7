//! A store that counts the calls made to another.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use dq_core::store::{
    Action, Capabilities, Claim, Claimed, Group, GroupState, Hint, HistoryState, HistoryUpdate, LimitsUpdate,
    NodeEntry, NodeUpdate, Purged, Put, PutResult, Record, Remove, Removed, Reply, Settled, Settlement,
    Shelf, Stats, StatsRequest, StoredEntry, StoredLimits,
};
use dq_core::{Id, Page, PageRequest, Store, TopicName};
use futures::stream::BoxStream;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::Crash;

/// The calls that were begun on a store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// Calls that name or ask for records.
    pub calls: usize,
    /// The claims among them.
    pub claims: usize,
    /// The most records that one of them named or asked for.
    pub largest: usize,
    /// Safety polls, which are claims of nothing.
    pub polls: usize,
}

/// Counts calls, and can abort the process around an ack. Clones share their counts.
#[derive(Clone)]
pub struct Metered {
    store: Arc<dyn Store>,
    usage: Arc<Mutex<Usage>>,
    crash: Option<Crash>,
}

impl Metered {
    /// Wraps `store`.
    pub fn new(store: Arc<dyn Store>, crash: Option<Crash>) -> Self {
        Self { store, usage: Arc::default(), crash }
    }

    /// The counts so far.
    pub fn usage(&self) -> Usage {
        *self.usage.lock()
    }

    fn call_for(&self, records: usize) -> &dyn Store {
        let mut usage = self.usage.lock();
        usage.calls += 1;
        usage.largest = usage.largest.max(records);
        &*self.store
    }

    fn pass(&self, moment: Crash, settlements: &[Settlement]) {
        let acks = || settlements.iter().any(|one| !matches!(one.action, Action::Extend { .. }));
        if self.crash == Some(moment) && acks() {
            std::process::abort();
        }
    }
}

#[async_trait]
impl Store for Metered {
    async fn put(&self, topic: &TopicName, puts: &[Put]) -> Reply<Vec<PutResult>> {
        self.call_for(puts.len()).put(topic, puts).await
    }

    async fn claim(&self, topic: &TopicName, request: &Claim) -> Reply<Claimed> {
        if request.limit == 0 {
            self.usage.lock().polls += 1;
            return self.store.claim(topic, request).await;
        }
        self.usage.lock().claims += 1;
        self.call_for(request.limit).claim(topic, request).await
    }

    async fn settle(&self, topic: &TopicName, all: &[Settlement]) -> Reply<Vec<Settled>> {
        self.pass(Crash::BeforeAck, all);
        let settled = self.call_for(all.len()).settle(topic, all).await?;
        self.pass(Crash::AfterAck, all);
        Ok(settled)
    }

    async fn remove(&self, topic: &TopicName, shelf: Shelf, all: &[Remove]) -> Reply<Vec<Removed>> {
        self.call_for(all.len()).remove(topic, shelf, all).await
    }

    async fn get(&self, topic: &TopicName, shelf: Shelf, id: &Id) -> Reply<Option<Record>> {
        self.call_for(1).get(topic, shelf, id).await
    }

    async fn list(&self, topic: &TopicName, shelf: Shelf, page: &PageRequest) -> Reply<Page<Record>> {
        self.call_for(page.limit).list(topic, shelf, page).await
    }

    async fn stats(&self, topic: &TopicName, request: &StatsRequest) -> Reply<Stats> {
        self.store.stats(topic, request).await
    }

    async fn topics(&self, page: &PageRequest) -> Reply<Page<TopicName>> {
        self.store.topics(page).await
    }

    async fn set_paused(&self, topic: &TopicName, paused: bool) -> Reply<()> {
        self.store.set_paused(topic, paused).await
    }

    async fn nodes(&self, topic: &TopicName, update: &NodeUpdate) -> Reply<Vec<NodeEntry>> {
        self.store.nodes(topic, update).await
    }

    async fn limits(&self, topic: &TopicName, update: &LimitsUpdate) -> Reply<StoredLimits> {
        self.store.limits(topic, update).await
    }

    async fn groups(&self, topic: &TopicName, page: &PageRequest) -> Reply<Page<GroupState>> {
        self.store.groups(topic, page).await
    }

    async fn group(&self, topic: &TopicName, group: &Group) -> Reply<Option<GroupState>> {
        self.store.group(topic, group).await
    }

    async fn lines(
        &self,
        topic: &TopicName,
        group: Option<&Group>,
        page: &PageRequest,
    ) -> Reply<Page<Record>> {
        self.store.lines(topic, group, page).await
    }

    async fn history(&self, topic: &TopicName, update: &HistoryUpdate) -> Reply<HistoryState> {
        self.store.history(topic, update).await
    }

    async fn entries(
        &self,
        topic: &TopicName,
        id: Option<&Id>,
        page: &PageRequest,
    ) -> Reply<Page<StoredEntry>> {
        self.store.entries(topic, id, page).await
    }

    async fn put_parked(&self, topic: &TopicName, puts: &[Put]) -> Reply<()> {
        self.store.put_parked(topic, puts).await
    }

    async fn purge(&self, topic: &TopicName) -> Reply<Purged> {
        self.store.purge(topic).await
    }

    fn watch(&self, topic: &TopicName) -> BoxStream<'static, Hint> {
        self.store.watch(topic)
    }

    fn capabilities(&self) -> Capabilities {
        self.store.capabilities()
    }
}

impl fmt::Debug for Metered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.usage().fmt(f)
    }
}
