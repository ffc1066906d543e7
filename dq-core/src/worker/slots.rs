//! How much a route has in hand, and so how much more it may claim.
//!
//! A claim reserves a slot for each message that it asks for. The slot is free again as soon as the message's result is
//! known. Waiting for the store's answer too would idle it for a round trip, so unsettled messages have a bound of
//! their own.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

use tokio::sync::Notify;

use super::inbox::Inbox;
use crate::store::MAX_BATCH;

/// Smaller parts cost the store more in calls than overlapping gains.
const SMALLEST_PART: usize = 128;

/// How a route claims a backlog: in parts of its concurrency, so that one part runs while the others are fetched.
#[derive(Clone, Copy, Debug)]
pub(super) struct Overlap {
    /// The most messages in one claim.
    pub part: usize,
    pub claims_in_flight: usize,
}

impl Overlap {
    /// `None` if the concurrency is too small to split.
    pub(super) fn new(concurrency: usize, pipelining: bool) -> Option<Self> {
        let claims_in_flight = if pipelining { 2 } else { 1 };
        let part = (concurrency / (claims_in_flight + 1)).min(MAX_BATCH);
        (part >= SMALLEST_PART).then_some(Self { part, claims_in_flight })
    }
}

pub(super) struct Slots {
    concurrency: usize,
    overlap: Option<Overlap>,
    /// Slots that a claim has reserved or a message has.
    taken: AtomicUsize,
    /// Handlers that have not ended. One that goes on after its `Ack` has no slot.
    running: AtomicUsize,
    /// Messages that were claimed and whose settlement has no answer yet, running ones included.
    unsettled: AtomicUsize,
    /// Claims in flight, and anything else that will bring messages.
    expected: AtomicUsize,
    claims: AtomicU64,
    quota: Option<Quota>,
    inbox: Arc<Inbox>,
    idled: Arc<Notify>,
    /// Only for a route with a balancer, whose peers need to know.
    load_changed: Option<Notify>,
}

/// The deliveries that [`take`](crate::HandlerRoute::take) still allows.
struct Quota {
    /// Those that have not started.
    unstarted: AtomicUsize,
    /// Those for which no slot is taken either.
    unreserved: AtomicUsize,
}

/// What a job has of its route's slots.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Slot {
    None,
    Reserved,
    Started,
}

impl Slots {
    pub(super) fn new(
        concurrency: usize,
        overlap: Option<Overlap>,
        quota: Option<usize>,
        has_balancer: bool,
        inbox: Arc<Inbox>,
        idled: Arc<Notify>,
    ) -> Self {
        let (taken, running, unsettled, expected, claims) = Default::default();
        let quota = quota.map(|quota| Quota { unstarted: quota.into(), unreserved: quota.into() });
        let load_changed = has_balancer.then(Notify::new);
        Self {
            concurrency,
            overlap,
            taken,
            running,
            unsettled,
            expected,
            claims,
            quota,
            inbox,
            idled,
            load_changed,
        }
    }

    pub(super) fn free(&self) -> usize {
        let allowed = self.quota.as_ref().map_or(usize::MAX, |quota| quota.unreserved.load(SeqCst));
        let room = self.most_unsettled().saturating_sub(self.unsettled());
        self.concurrency.saturating_sub(self.taken()).min(room).min(allowed)
    }

    fn most_unsettled(&self) -> usize {
        self.concurrency + 2 * MAX_BATCH
    }

    pub(super) fn taken(&self) -> usize {
        self.taken.load(SeqCst)
    }

    pub(super) fn running(&self) -> usize {
        self.running.load(SeqCst)
    }

    pub(super) fn unsettled(&self) -> usize {
        self.unsettled.load(SeqCst)
    }

    pub(super) fn is_quota_used_up(&self) -> bool {
        self.quota.as_ref().is_some_and(|quota| quota.unstarted.load(SeqCst) == 0)
    }

    /// If nothing is in hand or expected, a number that changes with every claim.
    pub(super) fn claims_if_idle(&self) -> Option<u64> {
        let claims = self.claims.load(SeqCst);
        // In the order in which work moves from one count to the next.
        (self.expected.load(SeqCst) == 0 && self.unsettled() == 0 && self.running() == 0).then_some(claims)
    }

    /// Ends when the number of running handlers has changed, which is never on a route without a balancer.
    pub(super) async fn load_changed(&self) {
        match &self.load_changed {
            Some(changed) => changed.notified().await,
            None => std::future::pending().await,
        }
    }

    /// Takes `count` slots for a claim. Only the fetch stage does, so those that were free still are.
    pub(super) fn reserve(self: &Arc<Self>, count: usize) -> Reservation {
        let expectation = self.expect();
        self.claims.fetch_add(1, SeqCst);
        self.taken.fetch_add(count, SeqCst);
        if let Some(quota) = &self.quota {
            quota.unreserved.fetch_sub(count, SeqCst);
        }
        Reservation { expectation, unused: count }
    }

    /// Takes `count` slots that no message has, so that a small batch uses up a whole call's. A claim may have reserved
    /// them already, and its messages then wait for a call.
    pub(super) fn pad(self: &Arc<Self>, count: usize) -> Padding {
        self.taken.fetch_add(count, SeqCst);
        Padding { slots: self.clone(), count }
    }

    /// Keeps the route from counting as idle.
    pub(super) fn expect(self: &Arc<Self>) -> Expectation {
        self.expected.fetch_add(1, SeqCst);
        Expectation(self.clone())
    }

    pub(super) fn handler_started(&self) {
        self.running.fetch_add(1, SeqCst);
        self.load_changed.iter().for_each(Notify::notify_one);
        if self.quota.as_ref().is_some_and(|quota| quota.unstarted.fetch_sub(1, SeqCst) == 1) {
            self.inbox.wake();
        }
    }

    pub(super) fn handler_ended(&self) {
        self.count_down(&self.running);
        self.load_changed.iter().for_each(Notify::notify_one);
    }

    pub(super) fn release(&self, slot: Slot) {
        match slot {
            Slot::None => {}
            Slot::Reserved => self.release_unused(1),
            Slot::Started => self.release_taken(1),
        }
    }

    pub(super) fn message_settled(&self) {
        if self.count_down(&self.unsettled) == self.most_unsettled() {
            self.inbox.wake();
        }
    }

    fn release_unused(&self, count: usize) {
        self.release_taken(count);
        if self.quota.as_ref().is_some_and(|quota| quota.unreserved.fetch_add(count, SeqCst) == 0) {
            self.inbox.wake();
        }
    }

    /// The fetch stage waits either for a first free slot or for a [part](Overlap::part), so only those wake it.
    fn release_taken(&self, count: usize) {
        let free_before = self.concurrency.saturating_sub(self.taken.fetch_sub(count, SeqCst));
        let completes = |Overlap { part, .. }| (free_before + 1..=free_before + count).contains(&part);
        if free_before == 0 || self.overlap.is_some_and(completes) {
            self.inbox.wake();
        }
    }

    /// Gives the count as it was.
    fn count_down(&self, count: &AtomicUsize) -> usize {
        let before = count.fetch_sub(1, SeqCst);
        if before == 1 && self.claims_if_idle().is_some() {
            self.idled.notify_waiters();
        }
        before
    }
}

/// Messages are on their way to a route until this is dropped.
pub(super) struct Expectation(Arc<Slots>);

impl Drop for Expectation {
    fn drop(&mut self) {
        self.0.count_down(&self.0.expected);
    }
}

/// Slots that come free together when this is dropped.
pub(super) struct Padding {
    slots: Arc<Slots>,
    count: usize,
}

impl Padding {
    pub(super) fn add(&mut self, count: usize) {
        self.slots.taken.fetch_add(count, SeqCst);
        self.count += count;
    }
}

impl Drop for Padding {
    fn drop(&mut self) {
        self.slots.release_taken(self.count);
    }
}

/// The slots of a claim. Those that its messages have not used come free when this is dropped.
pub(super) struct Reservation {
    expectation: Expectation,
    unused: usize,
}

impl Reservation {
    /// Counts `messages` as unsettled, and gives each its slot, as far as there are any.
    pub(super) fn fill(&mut self, messages: usize) -> impl Iterator<Item = Slot> + use<> {
        self.expectation.0.unsettled.fetch_add(messages, SeqCst);
        let used = messages.min(self.unused);
        self.unused -= used;
        (0..messages).map(move |place| if place < used { Slot::Reserved } else { Slot::None })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.unused > 0 {
            self.expectation.0.release_unused(self.unused);
        }
    }
}

/// Shared by the jobs of a scheduler's limited round while they have their slots. The round ends with the last.
pub(super) struct RoundMember(pub Arc<Inbox>);

impl Drop for RoundMember {
    fn drop(&mut self) {
        self.0.wake();
    }
}
