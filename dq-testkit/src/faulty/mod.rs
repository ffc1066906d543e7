//! A store that fails on purpose.

mod faults;
mod kinds;
mod plan;

use std::collections::BTreeSet;
use std::fmt;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use dq_core::store::{
    BoxStream, Capabilities, Claim, Claimed, Group, GroupState, Hint, HistoryState, HistoryUpdate, Id,
    LimitsUpdate, NodeEntry, NodeUpdate, Page, PageRequest, Purged, Put, PutResult, Record, Remove, Removed,
    Reply, Settled, Settlement, Shelf, Stats, StatsRequest, Store, StoreError, StoredEntry, StoredLimits,
    Timed, TopicName, async_trait,
};
use fastrand::Rng;
use futures::stream::{self, StreamExt};
use tokio::time::sleep;

pub use self::faults::Faults;
pub use self::kinds::{Call, Fault, HintFault, Injection};

/// Wraps a store, and makes its calls and hints fail as its [`Faults`] say. It starts with none.
///
/// On a paused, single-threaded runtime, the same seed and the same calls give the same faults. It declares the
/// capabilities of the store it wraps, except that it is never lossless. Clones share the store and the faults.
///
/// ```
/// use dq_memory::store::{Put, Shelf, Stamp, When};
/// use dq_memory::{MemoryStore, Store};
/// use dq_testkit::{Call, Fault, FaultyStore};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let store = FaultyStore::new(MemoryStore::new(), 7);
/// let faults = store.faults();
/// faults.script(Call::Put, Fault::LoseReply, 1);
/// faults.set_rate([Call::Claim, Call::Settle], Fault::Unavailable, 0.1);
///
/// let (topic, id) = ("orders".parse()?, "order-1".parse()?);
/// let put = Put::new(id, Stamp(1), When::After(Default::default()), "paid".into());
/// assert!(store.put(&topic, &[put.clone()]).await.is_err());
/// assert!(store.get(&topic, Shelf::Live, &put.id).await?.value.is_some());
/// assert_eq!((faults.count(Call::ALL), faults.log().len()), (2, 1));
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct FaultyStore {
    inner: Arc<dyn Store>,
    faults: Faults,
}

impl FaultyStore {
    /// Wraps `store`. Every random choice follows from `seed`.
    pub fn new(store: impl Store, seed: u64) -> Self {
        Self { inner: Arc::new(store), faults: Faults::new(seed) }
    }

    /// The controls, to keep when the store is handed to a queue.
    pub fn faults(&self) -> Faults {
        self.faults.clone()
    }

    async fn call<T, F: Future<Output = Reply<T>>>(
        &self,
        call: Call,
        topic: Option<&TopicName>,
        apply: impl FnOnce() -> F,
    ) -> Reply<T> {
        suffer(self.faults.for_call(call, topic), apply).await
    }
}

async fn suffer<T, F: Future<Output = Reply<T>>>(
    fault: Option<(Fault, Rng)>,
    apply: impl FnOnce() -> F,
) -> Reply<T> {
    let Some((fault, mut random)) = fault else { return apply().await };
    let (there, back) = match fault {
        Fault::Unavailable => {
            return Err(StoreError::unavailable("injected fault: the store is unavailable"));
        }
        Fault::Refused => return Err(StoreError::refused("injected fault: the store refuses the call")),
        Fault::LoseRequest => return Err(StoreError::interrupted("injected fault: the request was lost")),
        Fault::LoseReply => {
            return apply().await.and(Err(StoreError::interrupted("injected fault: the reply was lost")));
        }
        Fault::Hang => return pending().await,
        Fault::HangAfter => {
            drop(apply().await);
            return pending().await;
        }
        Fault::Delay(delay) => (delay, Duration::ZERO),
        Fault::DelayReply(delay) => (Duration::ZERO, delay),
        Fault::Jitter(most) => {
            // Whole milliseconds, which tokio's timer would otherwise round up.
            let total = random.u64(..=u64::try_from(most.as_millis()).unwrap_or(u64::MAX));
            let there = random.u64(..=total);
            (Duration::from_millis(there), Duration::from_millis(total - there))
        }
        Fault::Busy => (Duration::ZERO, Duration::ZERO),
    };
    pause(there).await;
    let reply = apply().await;
    pause(back).await;
    reply
}

async fn pause(delay: Duration) {
    if !delay.is_zero() {
        sleep(delay).await;
    }
}

/// One batch call's fault, and which of its entries that makes busy.
struct Batch<E> {
    fault: Option<(Fault, Rng)>,
    busy: Vec<bool>,
    passed: Vec<E>,
}

impl<E: Clone> Batch<E> {
    fn new(fault: Option<(Fault, Rng)>, entries: &[E]) -> Self {
        Self::with_groups(fault, entries, |_| None)
    }

    /// Once an entry of a group is busy the later ones are too, so that none overtakes it.
    fn with_groups(
        mut fault: Option<(Fault, Rng)>,
        entries: &[E],
        group_of: fn(&E) -> Option<&Group>,
    ) -> Self {
        let mut busy = vec![false; entries.len()];
        if let Some((Fault::Busy, random)) = &mut fault {
            let certain = random.choice(0..entries.len());
            busy = (0..entries.len()).map(|at| Some(at) == certain || random.bool()).collect();
            let mut busy_groups = BTreeSet::new();
            for (entry, is_busy) in entries.iter().zip(&mut busy) {
                let Some(group) = group_of(entry) else { continue };
                *is_busy |= busy_groups.contains(group);
                busy_groups.extend(is_busy.then_some(group));
            }
        }
        let passed =
            entries.iter().zip(&busy).filter(|(_, busy)| !**busy).map(|(entry, _)| entry.clone()).collect();
        Self { fault, busy, passed }
    }

    async fn run<T: Copy, F: Future<Output = Reply<Vec<T>>>>(
        self,
        busy: T,
        apply: impl FnOnce(Vec<E>) -> F,
    ) -> Reply<Vec<T>> {
        let reply = suffer(self.fault, || apply(self.passed)).await?;
        let mut results = reply.value.into_iter();
        let merged =
            self.busy.into_iter().filter_map(|is_busy| if is_busy { Some(busy) } else { results.next() });
        Ok(Timed::new(reply.now, merged.collect()))
    }
}

#[async_trait]
impl Store for FaultyStore {
    async fn put(&self, topic: &TopicName, puts: &[Put]) -> Reply<Vec<PutResult>> {
        let fault = self.faults.for_call(Call::Put, Some(topic));
        let batch = Batch::with_groups(fault, puts, |put| put.grouping.as_ref()?.group.as_ref());
        batch.run(PutResult::Busy, |puts| async move { self.inner.put(topic, &puts).await }).await
    }

    async fn claim(&self, topic: &TopicName, request: &Claim) -> Reply<Claimed> {
        let call = if request.limit == 0 { Call::Poll } else { Call::Claim };
        self.call(call, Some(topic), || self.inner.claim(topic, request)).await
    }

    async fn settle(&self, topic: &TopicName, all: &[Settlement]) -> Reply<Vec<Settled>> {
        let batch = Batch::new(self.faults.for_call(Call::Settle, Some(topic)), all);
        batch.run(Settled::Busy, |all| async move { self.inner.settle(topic, &all).await }).await
    }

    async fn remove(&self, topic: &TopicName, shelf: Shelf, all: &[Remove]) -> Reply<Vec<Removed>> {
        let batch = Batch::new(self.faults.for_call(Call::Remove, Some(topic)), all);
        batch.run(Removed::Busy, |all| async move { self.inner.remove(topic, shelf, &all).await }).await
    }

    async fn get(&self, topic: &TopicName, shelf: Shelf, id: &Id) -> Reply<Option<Record>> {
        self.call(Call::Get, Some(topic), || self.inner.get(topic, shelf, id)).await
    }

    async fn list(&self, topic: &TopicName, shelf: Shelf, page: &PageRequest) -> Reply<Page<Record>> {
        self.call(Call::List, Some(topic), || self.inner.list(topic, shelf, page)).await
    }

    async fn stats(&self, topic: &TopicName, request: &StatsRequest) -> Reply<Stats> {
        self.call(Call::Stats, Some(topic), || self.inner.stats(topic, request)).await
    }

    async fn topics(&self, page: &PageRequest) -> Reply<Page<TopicName>> {
        self.call(Call::Topics, None, || self.inner.topics(page)).await
    }

    async fn set_paused(&self, topic: &TopicName, paused: bool) -> Reply<()> {
        self.call(Call::SetPaused, Some(topic), || self.inner.set_paused(topic, paused)).await
    }

    async fn nodes(&self, topic: &TopicName, update: &NodeUpdate) -> Reply<Vec<NodeEntry>> {
        self.call(Call::Nodes, Some(topic), || self.inner.nodes(topic, update)).await
    }

    async fn limits(&self, topic: &TopicName, update: &LimitsUpdate) -> Reply<StoredLimits> {
        self.call(Call::Limits, Some(topic), || self.inner.limits(topic, update)).await
    }

    async fn groups(&self, topic: &TopicName, page: &PageRequest) -> Reply<Page<GroupState>> {
        self.call(Call::Groups, Some(topic), || self.inner.groups(topic, page)).await
    }

    async fn group(&self, topic: &TopicName, group: &Group) -> Reply<Option<GroupState>> {
        self.call(Call::Groups, Some(topic), || self.inner.group(topic, group)).await
    }

    async fn lines(
        &self,
        topic: &TopicName,
        group: Option<&Group>,
        page: &PageRequest,
    ) -> Reply<Page<Record>> {
        self.call(Call::List, Some(topic), || self.inner.lines(topic, group, page)).await
    }

    async fn history(&self, topic: &TopicName, update: &HistoryUpdate) -> Reply<HistoryState> {
        self.call(Call::History, Some(topic), || self.inner.history(topic, update)).await
    }

    async fn entries(
        &self,
        topic: &TopicName,
        id: Option<&Id>,
        page: &PageRequest,
    ) -> Reply<Page<StoredEntry>> {
        self.call(Call::Entries, Some(topic), || self.inner.entries(topic, id, page)).await
    }

    async fn put_parked(&self, topic: &TopicName, puts: &[Put]) -> Reply<()> {
        self.call(Call::PutParked, Some(topic), || self.inner.put_parked(topic, puts)).await
    }

    async fn purge(&self, topic: &TopicName) -> Reply<Purged> {
        self.call(Call::Purge, Some(topic), || self.inner.purge(topic)).await
    }

    fn watch(&self, topic: &TopicName) -> BoxStream<'static, Hint> {
        let (faults, topic) = (self.faults(), topic.clone());
        let hints = self.inner.watch(&topic);
        if !self.inner.capabilities().hints {
            return hints;
        }
        let with_gaps =
            stream::unfold((hints, faults.outage_ends()), |(mut hints, mut outage_ends)| async move {
                let hint = tokio::select! {
                    biased;
                    _ = outage_ends.recv() => Hint::LookNow,
                    hint = hints.next() => hint?,
                };
                Some((hint, (hints, outage_ends)))
            });
        let copies = move |hint| {
            let times = match faults.for_hint(&hint, &topic) {
                Some(HintFault::Lose) => 0,
                None => 1,
                Some(HintFault::Repeat) => 2,
            };
            stream::iter(std::iter::repeat_n(hint, times))
        };
        with_gaps.flat_map(copies).boxed()
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = self.inner.capabilities();
        capabilities.lossless = false;
        capabilities
    }

    fn wrapped(&self) -> Option<&dyn Store> {
        Some(&*self.inner)
    }
}

impl fmt::Debug for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FaultyStore").field("faults", &self.faults).finish_non_exhaustive()
    }
}
