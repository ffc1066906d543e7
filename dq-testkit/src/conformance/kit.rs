//! What cases are written with: a store whose errors fail the case, and short ways to say common things.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

pub(super) use dq_core::store::*;

pub(super) use crate::fixtures::*;
pub(super) use crate::patient::PATIENCE;
use crate::patient::{self, Patient};

/// The node that claims, unless a case says otherwise.
pub(super) const ME: &str = "me";

/// One topic of the store under test.
#[derive(Clone)]
pub(super) struct Kit(Patient);

impl fmt::Debug for Kit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kit").field(&self.0.topic).finish()
    }
}

impl Kit {
    pub(super) fn new(store: Arc<dyn Store>) -> Self {
        Self(Patient { store, topic: topic("orders") })
    }

    /// Another topic of the same store.
    pub(super) fn on(&self, name: &str) -> Self {
        Self(Patient { store: self.store().clone(), topic: topic(name) })
    }

    pub(super) fn store(&self) -> &Arc<dyn Store> {
        &self.0.store
    }

    pub(super) fn topic(&self) -> &TopicName {
        &self.0.topic
    }

    pub(super) fn capabilities(&self) -> Capabilities {
        self.store().capabilities()
    }

    pub(super) async fn now(&self) -> Timestamp {
        answer("get", self.0.now().await)
    }

    /// Waits until the store's clock shows `time`.
    pub(super) async fn reach(&self, time: Timestamp) {
        answer("get", self.0.reach(time).await);
    }

    /// Waits until a lease of a [`MOMENT`] that began at `start` has ended.
    pub(super) async fn outlast(&self, start: Timestamp) {
        self.reach((start + MOMENT).round_up()).await;
    }

    pub(super) async fn put(&self, put: Put) -> Timed<PutResult> {
        answer("put", self.0.put(&[put]).await).remove(0)
    }

    /// Puts in as few calls as the limit of a batch allows.
    pub(super) async fn put_all(&self, puts: impl IntoIterator<Item = Put>) -> Vec<PutResult> {
        let mut results = Vec::new();
        for batch in Vec::from_iter(puts).chunks(MAX_BATCH) {
            results.extend(values(answer("put", self.0.put(batch).await)));
        }
        results
    }

    pub(super) async fn claim_with(&self, request: &Claim) -> Timed<Claimed> {
        let reply = answer("claim", patient::call(|| self.store().claim(self.topic(), request)).await);
        let taken = reply.value.records.len();
        assert!(taken <= request.limit, "a claim of {} took {taken} records", request.limit);
        reply
    }

    /// Claims for an hour.
    pub(super) async fn claim(&self, limit: usize) -> Vec<Record> {
        self.claim_with(&request(limit)).await.value.records
    }

    /// Puts a record and claims it for an hour. Nothing else may be claimable.
    pub(super) async fn running(&self, name: &str) -> Record {
        self.put(overdue(name)).await;
        let mut records = self.claim(1).await;
        assert_eq!(ids(&records), [name], "a claim should take the only record that is due");
        records.remove(0)
    }

    /// Makes a lease end, and gives the record as it then is.
    pub(super) async fn abandon(&self, held: &Record) -> Record {
        self.outlast(self.apply(held, Action::Extend { lease: MOMENT }).await).await;
        self.live(held.id.as_str()).await
    }

    pub(super) async fn settle(&self, settlement: Settlement) -> Timed<Settled> {
        answer("settle", self.0.settle(&[settlement]).await).remove(0)
    }

    pub(super) async fn settle_all(&self, all: impl IntoIterator<Item = Settlement>) -> Vec<Settled> {
        values(answer("settle", self.0.settle(&Vec::from_iter(all)).await))
    }

    /// Settles as the record's holder, and tells when.
    pub(super) async fn apply(&self, held: &Record, action: Action) -> Timestamp {
        let reply = self.settle(settlement(held, action)).await;
        assert_eq!(reply.value, Settled::Applied, "the holder of {:?} was refused", held.id);
        reply.now
    }

    /// Settles each record as its holder.
    pub(super) async fn apply_all(&self, held: &[Record], decide: impl Fn(&Record) -> Settlement) {
        let results = self.settle_all(held.iter().map(decide)).await;
        for (record, result) in held.iter().zip(results) {
            assert_eq!(result, Settled::Applied, "the holder of {:?} was refused", record.id);
        }
    }

    /// Leaves a record on the parked shelf only. Nothing else may be claimable.
    pub(super) async fn park(&self, name: &str) -> Record {
        self.apply_all(&[self.running(name).await], parking).await;
        self.get(Shelf::Parked, name).await.expect("the parked copy is missing")
    }

    pub(super) async fn remove(&self, shelf: Shelf, name: &str) -> Removed {
        self.remove_all(shelf, [Remove::new(id(name))]).await[0]
    }

    pub(super) async fn remove_all(
        &self,
        shelf: Shelf,
        all: impl IntoIterator<Item = Remove>,
    ) -> Vec<Removed> {
        values(answer("remove", self.0.remove(shelf, &Vec::from_iter(all)).await))
    }

    pub(super) async fn get(&self, shelf: Shelf, name: &str) -> Option<Record> {
        let id = id(name);
        answer("get", patient::call(|| self.store().get(self.topic(), shelf, &id)).await).value
    }

    /// A live record that must exist.
    pub(super) async fn live(&self, name: &str) -> Record {
        self.get(Shelf::Live, name).await.unwrap_or_else(|| panic!("the record {name:?} is missing"))
    }

    pub(super) async fn page(&self, shelf: Shelf, request: &PageRequest) -> Page<Record> {
        answer("list", patient::call(|| self.store().list(self.topic(), shelf, request)).await).value
    }

    pub(super) async fn pages(&self, shelf: Shelf, first: PageRequest) -> Vec<Vec<Record>> {
        answer("list", self.0.pages(shelf, first).await)
    }

    pub(super) async fn list(&self, shelf: Shelf) -> Vec<Record> {
        self.pages(shelf, PageRequest::first(MAX_BATCH)).await.concat()
    }

    pub(super) async fn stats_with(&self, request: StatsRequest) -> Stats {
        answer("stats", patient::call(|| self.store().stats(self.topic(), &request)).await).value
    }

    pub(super) async fn stats(&self) -> Stats {
        self.stats_with(StatsRequest::default()).await
    }

    pub(super) async fn topics(&self, page_size: usize) -> Vec<TopicName> {
        answer("topics", self.0.topics(PageRequest::first(page_size)).await)
    }

    pub(super) async fn set_paused(&self, paused: bool) {
        answer("set_paused", patient::call(|| self.store().set_paused(self.topic(), paused)).await);
    }

    /// The live nodes after `update`, sorted.
    pub(super) async fn nodes(&self, update: NodeUpdate) -> Timed<Vec<NodeEntry>> {
        let mut reply = answer("nodes", patient::call(|| self.store().nodes(self.topic(), &update)).await);
        reply.value.sort_by(|a, b| a.id.cmp(&b.id));
        reply
    }
}

pub(super) fn answer<T>(call: &str, reply: Result<T, StoreError>) -> T {
    reply.unwrap_or_else(|error| panic!("`{call}` failed: {error}"))
}

fn values<T>(results: Vec<Timed<T>>) -> Vec<T> {
    results.into_iter().map(|result| result.value).collect()
}

/// A number that no other call gives, with bits in all of its bytes.
pub(super) fn unique() -> u64 {
    static COUNTER: AtomicU64 = AtomicU64::new(1);
    COUNTER.fetch_add(1, Ordering::Relaxed).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// A put with a stamp, body and state of its own.
pub(super) fn message(name: impl Display, due: When) -> Put {
    let stamp = unique();
    Put::new(id(name), Stamp(stamp), due, format!("body {stamp:x}").into())
        .with_state(format!("state {stamp:x}").into())
}

pub(super) fn due_at(name: impl Display, due: Timestamp) -> Put {
    message(name, When::At(due))
}

pub(super) fn overdue(name: impl Display) -> Put {
    due_at(name, past(0))
}

/// The record that `put` writes, if its due time is fixed.
pub(super) fn written(put: &Put) -> Record {
    Record::new(
        put.id.clone(),
        put.stamp,
        put.due.resolve(Timestamp::MIN),
        put.body.clone(),
        put.state.clone(),
    )
}

/// A claim by [`ME`] for an hour.
pub(super) fn request(limit: usize) -> Claim {
    request_by(ME, limit, HOUR)
}

pub(super) fn request_by(name: &str, limit: usize, lease: Duration) -> Claim {
    Claim::new(node(name), Token(unique()), limit, lease)
}

pub(super) fn settlement(held: &Record, action: Action) -> Settlement {
    let token = held.token().unwrap_or_else(|| panic!("the claimed record {:?} has no token", held.id));
    Settlement::new(held.id.clone(), token, action)
}

pub(super) fn ack(held: &Record) -> Settlement {
    settlement(held, Action::Remove)
}

/// Removes a record and parks a copy under its id.
pub(super) fn parking(held: &Record) -> Settlement {
    ack(held).with_park(copy(&held.id))
}

pub(super) fn copy(key: impl Display) -> ParkedCopy {
    ParkedCopy::new(id(key), Stamp(unique()), "parked".into())
}

pub(super) fn wait_until(due: Timestamp) -> Action {
    Action::Wait { due: When::At(due), state: "waited".into() }
}

pub(super) fn assign(name: &str, lease: Duration) -> Action {
    Action::Assign { node: node(name), lease, state: "assigned".into() }
}

/// An action of each kind.
pub(super) fn every_action() -> [Action; 4] {
    [Action::Remove, wait_until(future(0)), Action::Extend { lease: 2 * HOUR }, assign("other", HOUR)]
}

pub(super) fn ids(records: &[Record]) -> Vec<&str> {
    records.iter().map(|record| record.id.as_str()).collect()
}

pub(super) fn sorted_ids(records: &[Record]) -> Vec<&str> {
    let mut ids = ids(records);
    ids.sort_unstable();
    ids
}

/// Checks that `records` has the ids `0..count`, each once, without printing thousands.
#[track_caller]
pub(super) fn assert_each_once(records: &[Record], count: u64) {
    let mut missing: BTreeSet<_> = (0..count).map(id).collect();
    for record in records {
        assert!(missing.remove(&record.id), "{:?} came twice, or was never put", record.id);
    }
    assert!(
        missing.is_empty(),
        "{} of {count} records never came, such as {:?}",
        missing.len(),
        missing.first()
    );
}
