//! How much a route may have in hand.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

use tokio::sync::Notify;

use super::station::Station;
use crate::store::MAX_BATCH;

/// A slot is free as soon as its handler ends. Waiting for the settlement too would idle it for a round trip, so
/// messages that are not settled yet have a bound of their own.
pub(super) struct Slots {
    concurrency: usize,
    running: AtomicUsize,
    /// Messages claimed and not settled, running ones included.
    held: AtomicUsize,
    claims_in_flight: AtomicUsize,
    claims: AtomicU64,
    freed: Notify,
    quieter: Arc<Notify>,
    /// Only for a route with a balancer, whose peers need to know.
    pub load_changed: Option<Notify>,
}

impl Slots {
    pub(super) fn new(concurrency: usize, quieter: Arc<Notify>, balances: bool) -> Self {
        let (running, held, claims_in_flight, claims, freed) = Default::default();
        Self {
            concurrency,
            running,
            held,
            claims_in_flight,
            claims,
            freed,
            quieter,
            load_changed: balances.then(Notify::new),
        }
    }

    pub(super) fn running(&self) -> usize {
        self.running.load(SeqCst)
    }

    pub(super) fn held(&self) -> usize {
        self.held.load(SeqCst)
    }

    pub(super) fn free(&self) -> usize {
        let most_held = self.concurrency + 2 * MAX_BATCH;
        self.concurrency.saturating_sub(self.running()).min(most_held.saturating_sub(self.held()))
    }

    pub(super) async fn some_are_free(&self) {
        while self.free() == 0 {
            self.freed.notified().await;
        }
    }

    /// If nothing is in hand, a number that changes with every claim.
    pub(super) fn quiet_since(&self) -> Option<u64> {
        let claims = self.claims.load(SeqCst);
        (self.claims_in_flight.load(SeqCst) == 0 && self.held() == 0 && self.running() == 0).then_some(claims)
    }

    fn release(&self, count: &AtomicUsize) {
        if count.fetch_sub(1, SeqCst) == 1 && self.quiet_since().is_some() {
            self.quieter.notify_waiters();
        }
        self.freed.notify_one();
    }

    fn note_load(&self) {
        if let Some(changed) = &self.load_changed {
            changed.notify_one();
        }
    }
}

/// One running handler.
pub(super) struct Slot(Arc<Station>);

impl Slot {
    pub(super) fn take(station: &Arc<Station>) -> Self {
        station.slots.running.fetch_add(1, SeqCst);
        station.slots.note_load();
        Self(station.clone())
    }

    pub(super) fn station(&self) -> &Station {
        &self.0
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.slots.release(&self.0.slots.running);
        self.0.slots.note_load();
    }
}

/// One message that is not settled yet.
pub(super) struct Held(Arc<Station>);

impl Held {
    pub(super) fn message(station: &Arc<Station>) -> Self {
        station.slots.held.fetch_add(1, SeqCst);
        Self(station.clone())
    }

    pub(super) fn station(&self) -> &Arc<Station> {
        &self.0
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.0.slots.release(&self.0.slots.held);
    }
}

/// A claim, from before it is sent until its messages are held.
pub(super) struct Claiming<'a>(&'a Slots);

impl<'a> Claiming<'a> {
    pub(super) fn begin(slots: &'a Slots) -> Self {
        slots.claims_in_flight.fetch_add(1, SeqCst);
        slots.claims.fetch_add(1, SeqCst);
        Self(slots)
    }
}

impl Drop for Claiming<'_> {
    fn drop(&mut self) {
        self.0.release(&self.0.claims_in_flight);
    }
}
