//! Counting what a route does, for its health, its metrics, its heartbeats and the shutdown's report.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::policy::Effect;
use crate::telemetry::RouteMeter;
use crate::{StoreError, TopicName};

#[derive(Default)]
pub(super) struct Counter(AtomicU64);

impl Counter {
    pub(super) fn add_one(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    pub(super) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

pub(super) struct Counters {
    pub meter: RouteMeter,
    effects: [Counter; Effect::ALL.len()],
    pub listener_failures: Counter,
    pub lost_leases: Counter,
    pub unconfirmed: Counter,
    pub abandoned: Counter,
    pub handed_back_at_shutdown: Counter,
    errors: Mutex<Errors>,
    lateness: Mutex<Lateness>,
    claimed: Notify,
}

/// Of the messages claimed since it was last taken, in microseconds.
#[derive(Default)]
struct Lateness {
    count: u64,
    sum: u128,
    most: u128,
}

/// Claims fail or work on their own account, so that a safety poll that works cannot hide claims that do not.
#[derive(Default)]
struct Errors {
    of_claims: Option<StoreError>,
    of_background_calls: Option<StoreError>,
}

impl Counters {
    pub(super) fn new(topic: &TopicName) -> Self {
        Self {
            meter: RouteMeter::new(topic),
            effects: Default::default(),
            listener_failures: Counter::default(),
            lost_leases: Counter::default(),
            unconfirmed: Counter::default(),
            abandoned: Counter::default(),
            handed_back_at_shutdown: Counter::default(),
            errors: Mutex::default(),
            lateness: Mutex::default(),
            claimed: Notify::new(),
        }
    }

    /// Notes how late one claim's messages were.
    pub(super) fn claimed(&self, each: impl Iterator<Item = Duration>) {
        let mut lateness = self.lateness.lock();
        for micros in each.map(|late| late.as_micros()) {
            *lateness = Lateness {
                count: lateness.count + 1,
                sum: lateness.sum + micros,
                most: lateness.most.max(micros),
            };
        }
        self.claimed.notify_one();
    }

    pub(super) async fn claimed_something(&self) {
        self.claimed.notified().await;
    }

    /// The mean and the greatest.
    pub(super) fn take_lateness(&self) -> (Duration, Duration) {
        let Lateness { count, sum, most } = std::mem::take(&mut *self.lateness.lock());
        [sum / u128::from(count.max(1)), most].map(|micros| Duration::from_micros(micros as u64)).into()
    }

    pub(super) fn count(&self, effect: Effect) -> u64 {
        self.effects[effect as usize].get()
    }

    pub(super) fn settled(&self, effect: Effect) {
        self.effects[effect as usize].add_one();
        self.meter.handled(effect);
    }

    pub(super) fn listener_failed(&self) {
        self.listener_failures.add_one();
        self.meter.listener_failed();
    }

    pub(super) fn lost_lease(&self) {
        self.lost_leases.add_one();
        self.meter.lost_lease();
    }

    /// Notes how a claim went. One that works also shows that the store is back.
    pub(super) fn claim_ended(&self, error: Option<&StoreError>) {
        let mut errors = self.errors.lock();
        errors.of_claims = error.cloned();
        errors.of_background_calls.take_if(|_| error.is_none());
    }

    /// Notes how a safety poll or a call to the node list went.
    pub(super) fn background_call_ended(&self, error: Option<&StoreError>) {
        self.errors.lock().of_background_calls = error.cloned();
    }

    pub(super) fn error(&self) -> Option<StoreError> {
        let errors = self.errors.lock();
        errors.of_claims.clone().or_else(|| errors.of_background_calls.clone())
    }
}
