//! A process's link to the store, on which calls can arrive after their caller has given up.

use std::collections::HashMap;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use dq_core::store::{
    BoxStream, Capabilities, Claim, Claimed, Fence, GroupState, Hint, Id, LimitsUpdate, NodeEntry,
    NodeUpdate, Page, PageRequest, Pass, Put, PutResult, Record, Remove, Removed, Reply, Settled, Settlement,
    Shelf, Stats, StatsRequest, Store, StoreError, StoredLimits, TopicName, async_trait,
};
use fastrand::Rng;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::history::FaultKind;
use crate::journal::Journal;
use crate::tap::Tap;
use crate::workload::millis;

/// The longest time between a caller's giving up and its call's arrival.
pub(super) const MOST_LATENESS: Duration = Duration::from_millis(600);

/// What all links of a run share.
#[derive(Debug)]
pub(super) struct Network {
    /// Whether the store refuses a put or removal that a later one has overtaken.
    pub is_fenced: bool,
    /// How long a caller waits for an answer.
    pub timeout: Duration,
    /// Once this is set, no further call is late.
    pub is_healed: AtomicBool,
}

/// Makes a share of the calls that write arrive late, and fences puts and removals as a networked store does.
pub(super) struct Link {
    store: Arc<Tap>,
    network: Arc<Network>,
    journal: Journal,
    late_share: f64,
    random: Mutex<Rng>,
    fence: Fence,
    /// The server's side of the fence. It is kept for each topic, which is the least that a store may do.
    highest_epochs: Arc<Mutex<HashMap<TopicName, u64>>>,
}

impl Link {
    pub(super) fn new(
        store: Tap,
        network: Arc<Network>,
        journal: Journal,
        late_share: f64,
        random: Rng,
    ) -> Self {
        let (store, random, fence) = (Arc::new(store), Mutex::new(random), Fence::new());
        Self { store, network, journal, late_share, random, fence, highest_epochs: Arc::default() }
    }

    /// `call` runs when it arrives. The caller of a late one gets an error at once, or no answer at all.
    async fn carry<T: 'static>(&self, call: impl Future<Output = Reply<T>> + Send + 'static) -> Reply<T> {
        let mut random = self.random.lock().fork();
        if self.network.is_healed.load(Relaxed) || random.f64() >= self.late_share {
            return call.await;
        }
        let is_silent = random.u8(..4) == 0;
        let wait = if is_silent { self.network.timeout } else { Duration::ZERO };
        let arrival = wait + millis(&mut random, 1..=MOST_LATENESS.as_millis() as u64);
        self.journal.fault(if is_silent { FaultKind::Swallow } else { FaultKind::FailedCall }, wait);
        let journal = self.journal.clone();
        tokio::spawn(async move {
            sleep(arrival).await;
            journal.fault(FaultKind::LateCall, Duration::ZERO);
            drop(call.await);
        });
        if is_silent { pending().await } else { Err(StoreError::interrupted("the connection broke")) }
    }

    async fn carry_fenced<T: 'static>(
        &self,
        topic: &TopicName,
        call: impl Future<Output = Reply<T>> + Send + 'static,
    ) -> Reply<T> {
        let (epochs, topic, is_fenced) = (self.highest_epochs.clone(), topic.clone(), self.network.is_fenced);
        let admit = move |pass: Pass| {
            let mut epochs = epochs.lock();
            let highest = epochs.entry(topic).or_default();
            *highest = pass.epoch.max(*highest);
            pass.epoch == *highest || !is_fenced
        };
        let fenced = async |pass| {
            if admit(pass) {
                call.await
            } else {
                Err(StoreError::unavailable("a later call overtook this one"))
            }
        };
        self.fence.guard(|pass| self.carry(fenced(pass))).await
    }
}

#[async_trait]
impl Store for Link {
    async fn put(&self, topic: &TopicName, puts: &[Put]) -> Reply<Vec<PutResult>> {
        let (store, name, puts) = (self.store.clone(), topic.clone(), puts.to_vec());
        self.carry_fenced(topic, async move { store.put(&name, &puts).await }).await
    }

    async fn remove(&self, topic: &TopicName, shelf: Shelf, all: &[Remove]) -> Reply<Vec<Removed>> {
        let (store, name, all) = (self.store.clone(), topic.clone(), all.to_vec());
        self.carry_fenced(topic, async move { store.remove(&name, shelf, &all).await }).await
    }

    async fn claim(&self, topic: &TopicName, request: &Claim) -> Reply<Claimed> {
        let (store, topic, request) = (self.store.clone(), topic.clone(), request.clone());
        self.carry(async move { store.claim(&topic, &request).await }).await
    }

    async fn settle(&self, topic: &TopicName, all: &[Settlement]) -> Reply<Vec<Settled>> {
        let (store, topic, all) = (self.store.clone(), topic.clone(), all.to_vec());
        self.carry(async move { store.settle(&topic, &all).await }).await
    }

    async fn nodes(&self, topic: &TopicName, update: &NodeUpdate) -> Reply<Vec<NodeEntry>> {
        let (store, topic, update) = (self.store.clone(), topic.clone(), update.clone());
        self.carry(async move { store.nodes(&topic, &update).await }).await
    }

    async fn limits(&self, topic: &TopicName, update: &LimitsUpdate) -> Reply<StoredLimits> {
        let (store, topic, update) = (self.store.clone(), topic.clone(), update.clone());
        self.carry(async move { store.limits(&topic, &update).await }).await
    }

    async fn get(&self, topic: &TopicName, shelf: Shelf, id: &Id) -> Reply<Option<Record>> {
        self.store.get(topic, shelf, id).await
    }

    async fn list(&self, topic: &TopicName, shelf: Shelf, page: &PageRequest) -> Reply<Page<Record>> {
        self.store.list(topic, shelf, page).await
    }

    async fn stats(&self, topic: &TopicName, request: &StatsRequest) -> Reply<Stats> {
        self.store.stats(topic, request).await
    }

    async fn topics(&self, page: &PageRequest) -> Reply<Page<TopicName>> {
        self.store.topics(page).await
    }

    async fn groups(&self, topic: &TopicName, page: &PageRequest) -> Reply<Page<GroupState>> {
        self.store.groups(topic, page).await
    }

    async fn set_paused(&self, topic: &TopicName, paused: bool) -> Reply<()> {
        self.store.set_paused(topic, paused).await
    }

    fn watch(&self, topic: &TopicName) -> BoxStream<'static, Hint> {
        self.store.watch(topic)
    }

    fn capabilities(&self) -> Capabilities {
        self.store.capabilities()
    }

    fn wrapped(&self) -> Option<&dyn Store> {
        Some(&*self.store)
    }
}
