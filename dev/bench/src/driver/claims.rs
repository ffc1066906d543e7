//! Noting when messages are claimed. A rate holds for claims on the store's clock, which a handler cannot see.

use dq_core::store::{
    BoxStream, Capabilities, Claim, Claimed, Group, GroupState, Hint, HistoryState, HistoryUpdate,
    LimitsUpdate, NodeEntry, NodeUpdate, Purged, Put, PutResult, Record, Remove, Removed, Reply, Settled,
    Settlement, Shelf, Stats, StatsRequest, StoredEntry, StoredLimits, async_trait,
};
use dq_core::{Id, Page, PageRequest, Store, TopicName};
use parking_lot::Mutex;

/// As [`Report::claims`](crate::protocol::Report::claims).
pub(super) static CLAIMS: Mutex<Vec<(Id, u64)>> = Mutex::new(Vec::new());

pub(super) struct NotingClaims(pub Box<dyn Store>);

#[async_trait]
impl Store for NotingClaims {
    async fn claim(&self, topic: &TopicName, request: &Claim) -> Reply<Claimed> {
        let reply = self.0.claim(topic, request).await?;
        CLAIMS
            .lock()
            .extend(reply.value.records.iter().map(|record| (record.id.clone(), reply.now.as_micros())));
        Ok(reply)
    }

    async fn put(&self, topic: &TopicName, puts: &[Put]) -> Reply<Vec<PutResult>> {
        self.0.put(topic, puts).await
    }

    async fn settle(&self, topic: &TopicName, all: &[Settlement]) -> Reply<Vec<Settled>> {
        self.0.settle(topic, all).await
    }

    async fn remove(&self, topic: &TopicName, shelf: Shelf, all: &[Remove]) -> Reply<Vec<Removed>> {
        self.0.remove(topic, shelf, all).await
    }

    async fn get(&self, topic: &TopicName, shelf: Shelf, id: &Id) -> Reply<Option<Record>> {
        self.0.get(topic, shelf, id).await
    }

    async fn list(&self, topic: &TopicName, shelf: Shelf, page: &PageRequest) -> Reply<Page<Record>> {
        self.0.list(topic, shelf, page).await
    }

    async fn stats(&self, topic: &TopicName, request: &StatsRequest) -> Reply<Stats> {
        self.0.stats(topic, request).await
    }

    async fn topics(&self, page: &PageRequest) -> Reply<Page<TopicName>> {
        self.0.topics(page).await
    }

    async fn set_paused(&self, topic: &TopicName, paused: bool) -> Reply<()> {
        self.0.set_paused(topic, paused).await
    }

    async fn nodes(&self, topic: &TopicName, update: &NodeUpdate) -> Reply<Vec<NodeEntry>> {
        self.0.nodes(topic, update).await
    }

    async fn limits(&self, topic: &TopicName, update: &LimitsUpdate) -> Reply<StoredLimits> {
        self.0.limits(topic, update).await
    }

    async fn groups(&self, topic: &TopicName, page: &PageRequest) -> Reply<Page<GroupState>> {
        self.0.groups(topic, page).await
    }

    async fn group(&self, topic: &TopicName, group: &Group) -> Reply<Option<GroupState>> {
        self.0.group(topic, group).await
    }

    async fn lines(
        &self,
        topic: &TopicName,
        group: Option<&Group>,
        page: &PageRequest,
    ) -> Reply<Page<Record>> {
        self.0.lines(topic, group, page).await
    }

    async fn history(&self, topic: &TopicName, update: &HistoryUpdate) -> Reply<HistoryState> {
        self.0.history(topic, update).await
    }

    async fn entries(
        &self,
        topic: &TopicName,
        id: Option<&Id>,
        page: &PageRequest,
    ) -> Reply<Page<StoredEntry>> {
        self.0.entries(topic, id, page).await
    }

    async fn put_parked(&self, topic: &TopicName, puts: &[Put]) -> Reply<()> {
        self.0.put_parked(topic, puts).await
    }

    async fn purge(&self, topic: &TopicName) -> Reply<Purged> {
        self.0.purge(topic).await
    }

    fn watch(&self, topic: &TopicName) -> BoxStream<'static, Hint> {
        self.0.watch(topic)
    }

    fn capabilities(&self) -> Capabilities {
        self.0.capabilities()
    }

    fn wrapped(&self) -> Option<&dyn Store> {
        Some(&*self.0)
    }
}
