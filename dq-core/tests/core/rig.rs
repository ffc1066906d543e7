//! A queue with a handler that does what its payload says, and a record of what ran when.

pub(crate) use std::sync::Arc;
pub(crate) use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub(crate) use anyhow::{anyhow, bail};
pub(crate) use dq_core::*;
pub(crate) use dq_memory::MemoryStore;
pub(crate) use dq_testkit::{Call, Fault, Faults, FaultyStore, HintFault};
pub(crate) use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) const JOBS: Topic<String, Raw> = Topic::new("jobs");
pub(crate) const NEWS: Channel<String, Raw> = Channel::new("jobs");
pub(crate) const DAY: Duration = Duration::from_hours(24);

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Midnight on 1 January 2030, UTC, when every store's clock starts.
pub(crate) fn start_time() -> SystemTime {
    UNIX_EPOCH + secs(1_893_456_000)
}

/// A handler's start.
#[derive(Clone, Debug)]
pub(crate) struct Run {
    /// Milliseconds into the test.
    pub at: u64,
    pub payload: String,
    pub meta: Meta,
}

#[derive(Clone)]
pub(crate) struct Rig {
    pub store: MemoryStore,
    pub queue: Queue,
    pub began: Instant,
    pub runs: Arc<Mutex<Vec<Run>>>,
}

impl Rig {
    pub(crate) fn new() -> Self {
        let store = MemoryStore::starting_at(start_time());
        let queue = Queue::builder(store.clone()).seed(0).build().unwrap();
        Self { store, queue, began: Instant::now(), runs: Arc::default() }
    }

    /// Another instance on the same store, with a link of its own that can fail.
    pub(crate) fn faulty(&self) -> (Queue, Faults) {
        let store = FaultyStore::new(self.store.clone(), 1);
        (Queue::new(store.clone()), store.faults())
    }

    /// Records the delivery, then obeys the payload: `fail`, `panic`, `hang`, `renew` or `takes MILLIS`. With `once`
    /// among its words, only the first attempt does so. Anything else succeeds.
    pub(crate) async fn obey(self, delivery: Delivery<String>) -> HandlerResult {
        self.record(&delivery);
        let words: Vec<_> = delivery.split(' ').collect();
        match words[..] {
            _ if words.contains(&"once") && delivery.meta().attempt() > 1 => {}
            ["fail", ..] => bail!("told to fail"),
            ["panic", ..] => panic!("told to panic"),
            ["hang", ..] => std::future::pending().await,
            ["renew", ..] => return Ok(Outcome::renew()),
            ["takes", millis, ..] => tokio::time::sleep(ms(millis.parse()?)).await,
            _ => {}
        }
        Ok(Outcome::done())
    }

    pub(crate) fn record(&self, delivery: &Delivery<String>) {
        let run = Run { at: self.elapsed(), payload: String::clone(delivery), meta: delivery.meta().clone() };
        self.runs.lock().push(run);
    }

    pub(crate) fn route(&self) -> HandlerRoute<String> {
        let rig = self.clone();
        JOBS.handle(move |delivery| rig.obey(delivery))
    }

    pub(crate) fn listener(&self) -> ListenerRoute<String> {
        let rig = self.clone();
        NEWS.listen(move |delivery| async move { rig.obey(delivery).await.map(drop) })
    }

    /// A route that records its deliveries and hands out their acks.
    pub(crate) fn manual_route(&self) -> (HandlerRoute<String>, tokio::sync::mpsc::UnboundedReceiver<Ack>) {
        let (rig, (sender, acks)) = (self.clone(), tokio::sync::mpsc::unbounded_channel());
        let route = JOBS.handle_manual(move |delivery, ack| async move {
            rig.record(&delivery);
            Ok(sender.send(ack)?)
        });
        (route, acks)
    }

    pub(crate) async fn start(&self, route: impl Into<Route>) -> Worker {
        start(&self.queue, route).await
    }

    pub(crate) async fn start_as(&self, name: &str, route: impl Into<Route>) -> Worker {
        self.queue.worker().node(name).route(route).start().await.unwrap()
    }

    pub(crate) async fn start_faulty(&self, route: impl Into<Route>) -> (Worker, Faults) {
        let (queue, faults) = self.faulty();
        (start(&queue, route).await, faults)
    }

    pub(crate) fn send(&self, payload: &str) -> SendBuilder {
        send(&self.queue, payload)
    }

    pub(crate) async fn send_many(&self, payload: &str, count: usize) {
        for receipt in self.queue.send_all((0..count).map(|n| self.send(&format!("{payload} {n}")))).await {
            receipt.unwrap();
        }
    }

    pub(crate) async fn repeat(&self, schedule: &str, payload: &str) -> Receipt {
        self.queue.repeat(&JOBS, "series", schedule.parse().unwrap(), &payload.to_owned()).await.unwrap()
    }

    pub(crate) fn elapsed(&self) -> u64 {
        self.began.elapsed().as_millis().try_into().unwrap()
    }

    /// Lets time pass until this many milliseconds into the test.
    pub(crate) async fn until(&self, millis: u64) {
        tokio::time::sleep_until(self.began + ms(millis)).await;
    }

    pub(crate) fn runs(&self) -> Vec<Run> {
        self.runs.lock().clone()
    }

    pub(crate) fn each<T>(&self, part: impl Fn(&Run) -> T) -> Vec<T> {
        self.runs.lock().iter().map(part).collect()
    }

    pub(crate) fn times(&self) -> Vec<u64> {
        self.each(|run| run.at)
    }

    pub(crate) fn times_of(&self, payload: &str) -> Vec<u64> {
        self.runs().iter().filter(|run| run.payload == payload).map(|run| run.at).collect()
    }

    pub(crate) fn attempts(&self) -> Vec<u32> {
        self.each(|run| run.meta.attempt())
    }

    pub(crate) fn nodes(&self) -> Vec<String> {
        self.each(|run| run.meta.node().name().to_owned())
    }

    pub(crate) fn count(&self, wanted: impl Fn(&Run) -> bool) -> usize {
        self.runs.lock().iter().filter(|run| wanted(run)).count()
    }

    pub(crate) async fn get(&self, id: &str) -> Option<Message<String>> {
        self.queue.get(&JOBS, id).await.unwrap()
    }

    pub(crate) async fn live(&self) -> u64 {
        let stats = self.queue.stats(&JOBS).await.unwrap();
        stats.waiting.get() + stats.due.get() + stats.running.get()
    }

    pub(crate) async fn parked(&self) -> Vec<Parked<String>> {
        self.queue.parked(&JOBS, &PageRequest::default()).await.unwrap().items
    }

    pub(crate) async fn reasons(&self) -> Vec<Reason> {
        self.parked().await.iter().map(|parked| parked.failure.reason).collect()
    }

    pub(crate) async fn assert_empty(&self) {
        assert_eq!((self.live().await, self.reasons().await), (0, vec![]), "live and parked messages");
    }
}

/// A send whose id is its payload.
pub(crate) fn send(queue: &Queue, payload: &str) -> SendBuilder {
    queue.send(&JOBS, &payload.to_owned()).id(payload)
}

pub(crate) async fn start(queue: &Queue, route: impl Into<Route>) -> Worker {
    queue.worker().route(route).start().await.unwrap()
}

/// Ends a worker as a crash would: the store never hears of it again.
pub(crate) fn kill((worker, faults): (Worker, Faults)) {
    faults.start_outage(Fault::Hang);
    drop(worker);
}

pub(crate) fn counts(worker: &Worker) -> RouteHealth {
    worker.health().routes.remove(0)
}

#[track_caller]
pub(crate) fn assert_says<T: std::fmt::Debug>(result: Result<T>, words: &[&str]) {
    let text = result.unwrap_err().to_string();
    assert!(words.iter().all(|word| text.contains(word)), "{text:?} should mention {words:?}");
}
