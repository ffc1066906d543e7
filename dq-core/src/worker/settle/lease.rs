//! Extending the leases of claimed messages, and noticing when one is lost.
//!
//! **Invariant:** a lease lasts in the store at least until the time that is noted here, because that counts from when
//! the claim or extension was *sent*. So a handler learns that it may have a rival no later than one can start.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::series::{Change, RedefinedSeries};
use crate::client::{Answered, Batcher, Client, Entry, Waiter};
use crate::handler::{AckEnd, Holding, LeaseWatch};
use crate::store::{
    Action, Settled, Settlement, Stamp, StoreError, Terms, Timestamp, Token, Transaction, Version, When,
};
use crate::worker::counters::Counters;
use crate::{Id, RunningMessage, TopicName};

/// This worker's lease on one message.
pub(super) struct Lease {
    pub id: Id,
    pub token: Token,
    stamp: Stamp,
    revision: u32,
    pub sequel: Sequel,
    /// What every settlement says of its permit, if it may have one.
    pub terms: Option<Box<Terms>>,
    claimed_at: Timestamp,
    /// If the topic keeps a history: the attempts whose holders vanished just before this claim.
    pub vanished: Option<Range<u32>>,
    state: Mutex<State>,
    on_loss: Notify,
}

/// What may follow a delivery under the same id.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sequel {
    Nothing,
    Segments,
    /// `repeat` may replace a series under its holder, for whom a stale answer is then not the end.
    Occurrences,
}

/// The handler has tried to [acknowledge in its transaction](crate::Meta::ack). A stale or busy record is then no sign
/// of a loss, until the settlement shows what happened.
#[derive(Default)]
struct TransactionAck {
    is_written: bool,
    transaction: Option<Arc<dyn Transaction>>,
}

struct State {
    status: Status,
    end: Instant,
    extension: Extension,
    /// The handler has learnt of a loss, so it may have stopped half-way.
    was_told: bool,
    /// An extension found the record gone while the lease still lasted.
    is_superseded: bool,
    ack: Option<Box<TransactionAck>>,
}

/// Whose the message is, as far as this worker knows.
#[derive(Clone, Copy, PartialEq)]
enum Status {
    Held,
    /// The lease ran out, or the store no longer knows its token.
    Lost,
    /// Its result is on the way to the store.
    Settled,
}

#[derive(Clone, Copy, PartialEq)]
enum Extension {
    /// Also after the lease has run out: unless another worker has claimed the message, that saves a second run.
    Wanted,
    InFlight,
    NoMore,
}

impl Lease {
    pub(super) fn new(
        (id, stamp, revision): (Id, Stamp, u32),
        (token, claimed_at, end): (Token, Timestamp, Instant),
        sequel: Sequel,
        terms: Option<Box<Terms>>,
        vanished: Option<Range<u32>>,
    ) -> Self {
        let state = State {
            status: Status::Held,
            end,
            extension: Extension::Wanted,
            was_told: false,
            is_superseded: false,
            ack: None,
        };
        Self {
            id,
            token,
            stamp,
            revision,
            sequel,
            terms,
            claimed_at,
            vanished,
            state: Mutex::new(state),
            on_loss: Notify::new(),
        }
    }

    pub(super) fn is_series(&self) -> bool {
        self.sequel == Sequel::Occurrences
    }

    /// Where the handler's acknowledgement was written, if it was.
    pub(super) fn transaction(&self) -> Option<Arc<dyn Transaction>> {
        self.state.lock().ack.as_ref()?.transaction.clone()
    }

    pub(super) fn settlement(&self, action: Action) -> Settlement {
        Settlement::new(self.id.clone(), self.token, action).with_terms(self.terms.clone())
    }

    pub(super) fn is_lost(&self) -> bool {
        self.state.lock().is_lost()
    }

    /// Whether it ended before the store said that the message had been replaced or cancelled.
    pub(super) fn has_run_out(&self) -> bool {
        let state = self.state.lock();
        !state.is_superseded && Instant::now() >= state.end
    }

    pub(super) fn was_told(&self) -> bool {
        self.state.lock().was_told
    }

    /// Stops extending it. The handler can no longer acknowledge in a transaction.
    pub(super) fn release(&self) -> Released {
        let mut state = self.state.lock();
        state.extension = Extension::NoMore;
        if state.status == Status::Held {
            state.status = Status::Settled;
        }
        Released { end: state.end, was_told: state.was_told, was_acked: state.ack.is_some() }
    }
}

/// A lease as it was when its delivery ended.
#[derive(Clone, Copy)]
pub(super) struct Released {
    pub end: Instant,
    pub was_told: bool,
    /// The handler tried to acknowledge in a transaction.
    pub was_acked: bool,
}

impl State {
    /// Reads the clock too, since a handler that blocks its thread may keep the task that notes losses from running.
    fn is_lost(&self) -> bool {
        let has_run_out = || self.status == Status::Held && Instant::now() >= self.end;
        self.was_told || (self.ack.is_none() && (self.status == Status::Lost || has_run_out()))
    }
}

impl LeaseWatch for Lease {
    fn tell_if_lost(&self) -> bool {
        let mut state = self.state.lock();
        state.was_told = state.is_lost();
        state.was_told
    }

    fn tell_when_lost(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            let on_loss = self.on_loss.notified();
            if !self.tell_if_lost() {
                on_loss.await;
                self.tell_if_lost();
            }
        })
    }

    fn begin_ack(&self) -> Option<Holding> {
        let mut state = self.state.lock();
        state.was_told = state.is_lost();
        if state.was_told || state.status != Status::Held {
            return None;
        }
        state.ack.get_or_insert_default();
        let version = Version::new(self.stamp, self.revision, Some(self.token));
        Some(Holding {
            id: self.id.clone(),
            version,
            has_more: self.sequel != Sequel::Nothing,
            vanished: self.vanished.clone(),
        })
    }

    fn end_ack(&self, end: AckEnd) {
        let mut state = self.state.lock();
        let ack = state.ack.get_or_insert_default();
        match end {
            AckEnd::Written(transaction) => **ack = TransactionAck { is_written: true, transaction },
            // An earlier acknowledgement may be why.
            AckEnd::Stale if ack.is_written => {}
            AckEnd::Stale => {
                state.was_told = true;
                self.on_loss.notify_waiters();
            }
        }
    }
}

/// The leases of one route.
pub(in crate::worker) struct Leases {
    client: Arc<Client>,
    topic: TopicName,
    length: Duration,
    series: RedefinedSeries,
    counters: Arc<Counters>,
    /// Apart from results, so that a long queue of those costs no running handler its lease.
    extensions: Arc<Batcher<Settlement, PendingExtension>>,
    list: Mutex<List>,
    first_added: Notify,
}

/// Released leases are cleared out in bulk, which spares each message a lock that all handlers would share.
#[derive(Default)]
struct List {
    leases: Vec<Arc<Lease>>,
    clear_out_at: usize,
}

impl List {
    fn clear_out(&mut self) {
        self.leases.retain(|lease| lease.state.lock().extension != Extension::NoMore);
        self.clear_out_at = 2 * self.leases.len() + 64;
    }
}

impl Leases {
    pub(in crate::worker) fn new(
        series: RedefinedSeries,
        length: Duration,
        counters: Arc<Counters>,
    ) -> Arc<Self> {
        let (client, topic) = (series.client.clone(), series.topic.clone());
        let extensions = Batcher::taking_turns(&client, &topic, ());
        let (list, first_added) = Default::default();
        Arc::new(Self { client, topic, length, series, counters, extensions, list, first_added })
    }

    pub(in crate::worker) fn length(&self) -> Duration {
        self.length
    }

    pub(super) fn add(&self, leases: impl Iterator<Item = Arc<Lease>>) {
        let mut list = self.list.lock();
        if list.leases.is_empty() {
            self.first_added.notify_one();
        } else if list.leases.len() >= list.clear_out_at {
            list.clear_out();
        }
        list.leases.extend(leases);
    }

    /// The messages that have been held longest.
    pub(in crate::worker) fn oldest(&self, most: usize) -> Vec<RunningMessage> {
        let list = self.list.lock();
        let held = list.leases.iter().filter(|lease| lease.state.lock().extension != Extension::NoMore);
        held.take(most)
            .map(|lease| RunningMessage { id: lease.id.clone(), since: lease.claimed_at.into() })
            .collect()
    }

    fn note_loss_unless_acked(&self, lease: &Lease) {
        if lease.state.lock().ack.is_none() {
            self.note_loss(lease);
        }
    }

    /// Signals the handler, and reports the loss once.
    pub(super) fn note_loss(&self, lease: &Lease) {
        let mut state = lease.state.lock();
        if std::mem::replace(&mut state.status, Status::Lost) == Status::Lost {
            return;
        }
        let ran_out = state.was_told || Instant::now() >= state.end;
        drop(state);
        lease.on_loss.notify_waiters();
        self.counters.lost_lease();
        let (topic, id) = (&self.topic, &lease.id);
        if ran_out {
            tracing::warn!(%topic, %id, "lease lost: it ran out, so another worker may run the message too");
        } else {
            tracing::info!(%topic, %id, "lease lost: the message was replaced or cancelled while it ran");
        }
    }

    pub(super) fn stop_repeating(&self) {
        self.extensions.stop_repeating();
    }

    /// Runs until it is dropped. It sets no timer while there are no leases.
    pub(in crate::worker) async fn keep_extending(self: Arc<Self>) {
        // Looking twelve times a lease lets one call serve many messages.
        let step = self.length / 12;
        loop {
            self.first_added.notified().await;
            let mut next_look = Instant::now() + step;
            loop {
                sleep_until(next_look).await;
                let Some(first_end) = self.extend_the_old() else { break };
                next_look = first_end.min(Instant::now() + step);
            }
        }
    }

    /// Extends the leases that would be a third gone by the next look. Gives the time at which the first live one ends,
    /// or `None` if there are no leases.
    fn extend_the_old(self: &Arc<Self>) -> Option<Instant> {
        let leases = {
            let mut list = self.list.lock();
            list.clear_out();
            list.leases.clone()
        };
        let now = Instant::now();
        let mut first_end = (!leases.is_empty()).then_some(now + self.length)?;
        let mut entries = Vec::new();
        for lease in leases {
            let mut state = lease.state.lock();
            let (status, end) = (state.status, state.end);
            let is_old = state.extension == Extension::Wanted && end <= now + self.length * 3 / 4;
            if is_old {
                state.extension = Extension::InFlight;
            }
            drop(state);
            if now < end {
                first_end = first_end.min(end);
            } else if status == Status::Held {
                self.note_loss_unless_acked(&lease);
            }
            if is_old {
                let request = lease.settlement(Action::Extend { lease: self.length });
                let pending = PendingExtension { leases: self.clone(), lease, sent: now };
                entries.push(Entry::new(request, pending, end.max(now + self.client.timeout)));
            }
        }
        self.extensions.submit(entries);
        Some(first_end)
    }
}

struct PendingExtension {
    leases: Arc<Leases>,
    lease: Arc<Lease>,
    sent: Instant,
}

impl Waiter<Settlement> for PendingExtension {
    fn finish(self, result: Result<Answered<Settled>, StoreError>) {
        let answer = result.ok().map(|answered| answered.answer);
        let is_wanted = self.lease.state.lock().extension != Extension::NoMore;
        if matches!(answer, Some(Settled::Stale | Settled::PermitOnly)) && self.lease.is_series() && is_wanted
        {
            tokio::spawn(async move {
                let Self { leases, lease, .. } = &self;
                let postpone = |_: &_, progress| {
                    Some(Change { due: When::After(leases.length), progress, is_same_delivery: true })
                };
                // If the series is gone too, the first answer says whether there is still a permit to extend.
                let followed = leases.series.change(&lease.id, lease.token, postpone).await.ok();
                self.record(if followed == Some(Settled::Stale) { answer } else { followed });
            });
        } else {
            self.record(answer);
        }
    }
}

impl PendingExtension {
    /// `answer` is `None` if the call failed.
    fn record(&self, answer: Option<Settled>) {
        let mut state = self.lease.state.lock();
        state.is_superseded |=
            matches!(answer, Some(Settled::Stale | Settled::PermitOnly)) && Instant::now() < state.end;
        match (state.extension, answer) {
            (Extension::NoMore, _) => {}
            (_, Some(Settled::Applied)) => {
                (state.end, state.extension) = (self.sent + self.leases.length, Extension::Wanted);
            }
            (_, Some(Settled::PermitOnly)) => {
                // It counts against its limits until its handler ends.
                (state.end, state.extension) = (self.sent + self.leases.length, Extension::Wanted);
                drop(state);
                self.leases.note_loss_unless_acked(&self.lease);
            }
            (_, Some(Settled::Stale)) => {
                state.extension = Extension::NoMore;
                drop(state);
                self.leases.note_loss_unless_acked(&self.lease);
            }
            (_, Some(Settled::Busy) | None) => state.extension = Extension::Wanted,
        }
    }
}
