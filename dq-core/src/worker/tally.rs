//! Counting what a route does, for its health and its metrics.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::policy::Effect;
use crate::telemetry::RouteMeter;
use crate::{StoreError, TopicName};

/// Claims fail or work on their own account, so that a safety poll that works cannot hide claims that do not.
#[derive(Clone, Copy)]
pub(super) enum Activity {
    Claiming,
    Background,
}

/// A route's running counts.
pub(super) struct Tally {
    pub meter: RouteMeter,
    effects: [AtomicU64; Effect::ALL.len()],
    pub listener_failures: AtomicU64,
    pub lost_leases: AtomicU64,
    pub unconfirmed: AtomicU64,
    pub abandoned: AtomicU64,
    pub handed_back_at_shutdown: AtomicU64,
    errors: Mutex<[Option<StoreError>; 2]>,
}

impl Tally {
    pub(super) fn new(topic: &TopicName) -> Self {
        let (effects, listener_failures, lost_leases, unconfirmed, abandoned, errors) = Default::default();
        Self {
            meter: RouteMeter::new(topic),
            effects,
            listener_failures,
            lost_leases,
            unconfirmed,
            abandoned,
            handed_back_at_shutdown: AtomicU64::new(0),
            errors,
        }
    }

    pub(super) fn count(&self, effect: Effect) -> u64 {
        self.effects[effect as usize].load(Relaxed)
    }

    pub(super) fn settled(&self, effect: Effect) {
        self.effects[effect as usize].fetch_add(1, Relaxed);
        self.meter.handled(effect);
    }

    pub(super) fn listener_failed(&self) {
        self.listener_failures.fetch_add(1, Relaxed);
        self.meter.listener_failed();
    }

    pub(super) fn lost_lease(&self) {
        self.lost_leases.fetch_add(1, Relaxed);
        self.meter.lost_lease();
    }

    pub(super) fn unconfirmed(&self) {
        self.unconfirmed.fetch_add(1, Relaxed);
    }

    pub(super) fn abandoned(&self) {
        self.abandoned.fetch_add(1, Relaxed);
    }

    /// Notes how a call to the store went.
    pub(super) fn note(&self, activity: Activity, error: Option<&StoreError>) {
        let mut errors = self.errors.lock();
        errors[activity as usize] = error.cloned();
        if error.is_none() {
            errors[Activity::Background as usize] = None;
        }
    }

    /// Why the store is failing the route, if it is.
    pub(super) fn error(&self) -> Option<String> {
        self.errors.lock().iter().flatten().next().map(StoreError::to_string)
    }

    pub(super) fn is_failing(&self, activity: Activity) -> bool {
        self.errors.lock()[activity as usize].is_some()
    }
}
