//! Sending the results of deliveries, and knowing whether they get through.
//!
//! A result is sent again for as long as its lease lasts. While results wait long or fail, the fetch stage claims less,
//! since every further message would only run twice.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::futures::Notified;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::TopicName;
use crate::client::{Batcher, Client, Entry, Waiter};
use crate::store::{Settlement, StoreError};

const PROBE_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Results<W> {
    client: Arc<Client>,
    topic: TopicName,
    /// A result that has waited this long stops the claims.
    patience: Duration,
    settlements: Arc<Batcher<Settlement, W>>,
    /// Apart from the others, since a handler's start waits for a hand-off, and an ack may wait for a disk.
    hand_offs: Arc<Batcher<Settlement, W>>,
    last_failure: Arc<LastFailure>,
    stopped: CancellationToken,
}

/// The error of a result that was given up on, until a later one gets through.
#[derive(Default)]
struct LastFailure {
    error: Mutex<Option<StoreError>>,
    /// Spares each success the lock.
    is_set: AtomicBool,
    is_probing: AtomicBool,
}

impl LastFailure {
    fn set(&self, error: Option<StoreError>) {
        let mut last = self.error.lock();
        self.is_set.store(error.is_some(), SeqCst);
        *last = error;
    }

    fn is_transient(&self) -> bool {
        self.error.lock().as_ref().is_some_and(StoreError::is_transient)
    }
}

impl<W: Waiter<Settlement>> Results<W> {
    pub(super) fn new(
        client: &Arc<Client>,
        topic: &TopicName,
        lease: Duration,
        stopped: CancellationToken,
    ) -> Self {
        Self {
            client: client.clone(),
            topic: topic.clone(),
            patience: (lease / 4).clamp(Duration::from_millis(100), Duration::from_secs(10)),
            settlements: Batcher::taking_turns(client, topic, ()),
            hand_offs: Batcher::new(client, topic, ()),
            last_failure: Arc::default(),
            stopped,
        }
    }

    pub(super) fn submit(&self, settlement: Settlement, waiter: W, lease_end: Instant) {
        let batcher = if settlement.is_hand_off { &self.hand_offs } else { &self.settlements };
        batcher.submit([Entry::new(settlement, waiter, lease_end.max(self.client.deadline()))]);
    }

    /// Waits for a result's answer, unless the store is silent for its timeout.
    pub(super) async fn wait<T>(&self, answer: impl Future<Output = T>) -> Result<T, StoreError> {
        self.settlements.wait(self.client.deadline(), answer).await
    }

    pub(super) fn are_behind(&self) -> bool {
        self.settlements.oldest_unanswered().is_some_and(|since| since.elapsed() >= self.patience)
    }

    pub(super) fn progress(&self) -> Notified<'_> {
        self.settlements.progress()
    }

    pub(super) fn are_failing(&self) -> bool {
        self.last_failure.is_set.load(SeqCst)
    }

    /// Why results do not get through, if they don't.
    pub(super) fn error(&self) -> Option<StoreError> {
        let given_up = self.last_failure.error.lock().clone();
        given_up.or_else(|| self.settlements.failure()).or_else(|| self.hand_offs.failure())
    }

    pub(super) fn note_answer(&self) {
        if self.are_failing() {
            self.last_failure.set(None);
        }
    }

    /// After an outage there may be nothing left to settle, so an empty call finds out when it is over. A refusal may
    /// depend on what a call does, and stands until a real result gets through.
    pub(super) fn note_failure(&self, error: &StoreError) {
        self.last_failure.set(Some(error.clone()));
        if !error.is_transient() || self.last_failure.is_probing.swap(true, SeqCst) {
            return;
        }
        let (client, topic, failure) = (self.client.clone(), self.topic.clone(), self.last_failure.clone());
        let probe = async move {
            loop {
                sleep(PROBE_INTERVAL).await;
                let is_over = !failure.is_transient()
                    || client.once("settle", |store| store.settle(&topic, &[])).await.is_ok();
                if is_over {
                    failure.is_probing.store(false, SeqCst);
                    return failure.is_transient().then(|| failure.set(None));
                }
            }
        };
        tokio::spawn(self.stopped.clone().run_until_cancelled_owned(probe));
    }

    pub(super) fn stop_repeating(&self) {
        self.settlements.stop_repeating();
        self.hand_offs.stop_repeating();
    }
}
