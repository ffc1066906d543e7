//! Keeping the leases of running messages.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use slab::Slab;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::decision::Settling;
use super::series;
use super::station::Station;
use crate::Id;
use crate::lane::Entry;
use crate::store::{Action, Settled, Settlement, Token};

/// A worker's grip on one message.
#[derive(Debug)]
pub(crate) struct Hold {
    pub(super) id: Id,
    pub(super) token: Token,
    /// `repeat` may replace a series under its holder, who then follows the new record.
    pub(super) is_series: bool,
    lease: Duration,
    grip: Mutex<Grip>,
    lost: AtomicBool,
    /// The handler has learnt of the loss, so it may have stopped half-way.
    was_told: AtomicBool,
    on_loss: Notify,
}

#[derive(Debug)]
struct Grip {
    /// When the last call that the store confirmed was sent. The lease lasts at least its length from then.
    since: Instant,
    phase: Phase,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Holding,
    Extending,
    /// Settled, or refused by the store.
    Over,
}

impl Hold {
    /// Reads the clock too, since a handler that blocks its thread may keep the task that notes losses from running.
    pub(super) fn is_lost(&self) -> bool {
        let grip = self.grip.lock();
        self.lost.load(SeqCst) || (grip.phase != Phase::Over && grip.since.elapsed() >= self.lease)
    }

    /// Answers the handler's question whether the lease is lost, and remembers a yes.
    pub(crate) fn tell_if_lost(&self) -> bool {
        let is_lost = self.is_lost();
        self.was_told.fetch_or(is_lost, SeqCst);
        is_lost
    }

    pub(super) fn was_told(&self) -> bool {
        self.was_told.load(SeqCst)
    }

    /// Tells the handler as soon as the lease is lost.
    pub(crate) async fn tell_when_lost(&self) {
        let on_loss = self.on_loss.notified();
        if !self.tell_if_lost() {
            on_loss.await;
            self.was_told.store(true, SeqCst);
        }
    }

    /// Signals the handler, and reports the loss once.
    pub(super) fn lose(&self, station: &Station) {
        if self.lost.swap(true, SeqCst) {
            return;
        }
        self.on_loss.notify_waiters();
        station.tally.lost_lease();
        let (topic, id) = (station.topic(), &self.id);
        if self.grip.lock().since.elapsed() >= station.config.lease {
            tracing::warn!(%topic, %id, "lease lost: it ran out, so another worker may run the message too");
        } else {
            tracing::info!(%topic, %id, "lease lost: the message was replaced or cancelled while it ran");
        }
    }
}

#[derive(Default)]
pub(super) struct Leases {
    holds: Arc<Mutex<Slab<Arc<Hold>>>>,
    first_added: Notify,
}

/// A hold that is extended until this is dropped.
pub(super) struct Leased {
    holds: Arc<Mutex<Slab<Arc<Hold>>>>,
    key: usize,
    hold: Arc<Hold>,
}

impl Leases {
    pub(super) fn add(
        &self,
        id: Id,
        token: Token,
        claim_sent: Instant,
        lease: Duration,
        is_series: bool,
    ) -> Leased {
        let grip = Mutex::new(Grip { since: claim_sent, phase: Phase::Holding });
        let (lost, was_told, on_loss) = Default::default();
        let hold = Arc::new(Hold { id, token, is_series, lease, grip, lost, was_told, on_loss });
        let mut holds = self.holds.lock();
        if holds.is_empty() {
            self.first_added.notify_one();
        }
        Leased { holds: self.holds.clone(), key: holds.insert(hold.clone()), hold }
    }
}

impl Leased {
    pub(super) fn hold(&self) -> &Arc<Hold> {
        &self.hold
    }

    /// Stops extending it, and waiting for it to be lost.
    pub(super) fn let_go(&self) {
        self.hold.grip.lock().phase = Phase::Over;
    }
}

impl Drop for Leased {
    fn drop(&mut self) {
        self.let_go();
        self.holds.lock().try_remove(self.key);
    }
}

pub(super) async fn keep(station: Arc<Station>) {
    let keep_extending = async {
        loop {
            station.leases.first_added.notified().await;
            // Looking twelve times a lease lets one call serve many messages, and a failed one be made again.
            let step = station.config.lease / 12;
            let mut next_look = Instant::now() + step;
            loop {
                sleep_until(next_look).await;
                let Some(first_end) = extend_the_old(&station) else { break };
                next_look = first_end.min(Instant::now() + step);
            }
        }
    };
    station.shared.closed.run_until_cancelled(keep_extending).await;
}

/// Extends the leases that would be a third gone by the next look. Gives the time at which the first live one ends,
/// or `None` if there are no holds.
fn extend_the_old(station: &Arc<Station>) -> Option<Instant> {
    let (now, lease) = (Instant::now(), station.config.lease);
    let holds: Vec<_> = station.leases.holds.lock().iter().map(|(_, hold)| hold.clone()).collect();
    let mut first_end = (!holds.is_empty()).then_some(now + lease)?;
    let mut extensions = Vec::new();
    for hold in holds {
        let mut grip = hold.grip.lock();
        let (since, phase) = (grip.since, grip.phase);
        let extend = phase == Phase::Holding && now >= since + lease / 4;
        if extend {
            grip.phase = Phase::Extending;
        }
        drop(grip);
        // One that ran out is still extended: unless another worker has claimed it, that saves a second run.
        if now < since + lease {
            first_end = first_end.min(since + lease);
        } else if phase != Phase::Over {
            hold.lose(station);
        }
        if extend {
            let settlement = Settlement::new(hold.id.clone(), hold.token, Action::Extend { lease });
            let extension = Extension { station: station.clone(), hold, sent: now };
            extensions.push(Entry::new(
                settlement,
                Settling::Extension(extension),
                station.client().deadline(),
            ));
        }
    }
    station.settlements.submit(extensions);
    Some(first_end)
}

/// An extension that awaits the store's answer.
pub(super) struct Extension {
    station: Arc<Station>,
    hold: Arc<Hold>,
    sent: Instant,
}

impl Extension {
    /// `answer` is `None` if the call failed.
    pub(super) fn finish(self, answer: Option<Settled>) {
        if answer == Some(Settled::Stale) && self.hold.is_series {
            tokio::spawn(async move {
                let answer = series::extend(&self.station, &self.hold).await.ok();
                self.record(answer);
            });
        } else {
            self.record(answer);
        }
    }

    fn record(self, answer: Option<Settled>) {
        let mut grip = self.hold.grip.lock();
        match (grip.phase, answer) {
            (Phase::Over, _) => {}
            (_, Some(Settled::Applied)) => *grip = Grip { since: self.sent, phase: Phase::Holding },
            (_, Some(Settled::Stale)) => {
                grip.phase = Phase::Over;
                drop(grip);
                self.hold.lose(&self.station);
            }
            (_, Some(Settled::Busy) | None) => grip.phase = Phase::Holding,
        }
    }
}
