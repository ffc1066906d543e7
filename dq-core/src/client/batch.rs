//! The entries of a [`Batcher`](super::Batcher), each with its deadline and its attempts, and those of one call.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use super::batched::Batched;
use crate::store::{MAX_BATCH, MAX_BATCH_BYTES, StoreError};

/// Whoever wants to know what became of an entry.
pub(crate) trait Waiter<R: Batched>: Send + 'static {
    fn finish(self, result: Result<Answered<R::Answer>, StoreError>);

    /// Whether nothing is held up if the entry leaves a few milliseconds late.
    fn can_wait(&self) -> bool {
        false
    }

    /// Bytes that are already in the store, and that it has to move for this entry.
    fn stored_bytes(&self) -> usize {
        0
    }

    /// The store found the record locked, and the entry will be tried again.
    fn met_a_lock(&self) {}
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Answered<A> {
    /// Never "busy".
    pub answer: A,
    /// An earlier attempt got no answer, and may have been applied.
    pub repeated: bool,
}

/// A request with its waiter.
pub(crate) struct Entry<R, W> {
    pub(super) request: R,
    ticket: Ticket<W>,
}

struct Ticket<W> {
    waiter: W,
    /// It is not sent, or sent again, after this.
    deadline: Instant,
    /// The batcher sets this when it is given the entry.
    submitted: Instant,
    attempts: Attempts,
}

/// What became of an entry's earlier calls.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Attempts {
    None,
    NotApplied,
    InDoubt,
}

impl<R: Batched, W: Waiter<R>> Entry<R, W> {
    pub(crate) fn new(request: R, waiter: W, deadline: Instant) -> Self {
        Self { request, ticket: Ticket { waiter, deadline, submitted: deadline, attempts: Attempts::None } }
    }

    pub(super) fn submitted_at(self, submitted: Instant) -> Self {
        Self { ticket: Ticket { submitted, ..self.ticket }, ..self }
    }

    pub(super) fn submitted(&self) -> Instant {
        self.ticket.submitted
    }

    pub(super) fn waiter(&self) -> &W {
        &self.ticket.waiter
    }

    pub(super) fn answer(self, answer: R::Answer) {
        let repeated = self.ticket.attempts == Attempts::InDoubt;
        self.ticket.waiter.finish(Ok(Answered { answer, repeated }));
    }

    pub(super) fn fail(self, error: &StoreError) {
        let in_doubt = self.ticket.attempts == Attempts::InDoubt;
        self.ticket.waiter.finish(Err(if in_doubt { error.clone().in_doubt() } else { error.clone() }));
    }
}

/// The entries of one call, with the requests side by side as the store wants them.
pub(super) struct Batch<R, W> {
    pub requests: Vec<R>,
    tickets: Vec<Ticket<W>>,
}

impl<R, W> FromIterator<Entry<R, W>> for Batch<R, W> {
    fn from_iter<I: IntoIterator<Item = Entry<R, W>>>(entries: I) -> Self {
        let (requests, tickets) = entries.into_iter().map(|entry| (entry.request, entry.ticket)).unzip();
        Self { requests, tickets }
    }
}

impl<R: Batched, W: Waiter<R>> Batch<R, W> {
    /// Takes from the front of `waiting` what fits in one call, up to `most` entries.
    pub(super) fn take(waiting: &mut VecDeque<Entry<R, W>>, most: usize) -> Self {
        let most = most.min(MAX_BATCH).min(waiting.len());
        let (mut ids, mut bytes) = (HashSet::new(), 0);
        let fitting = waiting.iter().take(most).enumerate().take_while(|(place, entry)| {
            bytes += entry.request.bytes() + entry.ticket.waiter.stored_bytes();
            let is_new = entry.request.shared_id().is_none_or(|id| {
                ids.reserve(if *place == 0 { most } else { 0 });
                ids.insert(id)
            });
            is_new && (*place == 0 || bytes <= MAX_BATCH_BYTES)
        });
        let count = fitting.count();
        waiting.drain(..count).collect()
    }

    pub(super) fn can_wait(&self) -> bool {
        self.tickets.iter().all(|ticket| ticket.waiter.can_wait())
    }

    pub(super) fn entries(self) -> impl DoubleEndedIterator<Item = Entry<R, W>> {
        self.requests.into_iter().zip(self.tickets).map(|(request, ticket)| Entry { request, ticket })
    }

    pub(super) fn split_off_half(&mut self) -> Self {
        let half = self.requests.len() / 2;
        Self { requests: self.requests.split_off(half), tickets: self.tickets.split_off(half) }
    }

    /// Gives `timeout` from `answered_at` to the entries that were then still waiting for their first call.
    pub(super) fn extend_deadlines(&mut self, answered_at: Instant, timeout: Duration) {
        for ticket in &mut self.tickets {
            if ticket.attempts == Attempts::None && ticket.submitted < answered_at {
                ticket.deadline = ticket.deadline.max(answered_at + timeout);
            }
        }
    }

    pub(super) fn note_attempt(&mut self, attempt: Attempts) {
        for ticket in self.tickets.iter_mut().filter(|ticket| ticket.attempts != Attempts::InDoubt) {
            ticket.attempts = attempt;
        }
    }

    /// Fails the entries whose deadline is not after `time`.
    pub(super) fn expire(self, time: Instant, error: impl FnOnce() -> StoreError) -> Self {
        if self.tickets.iter().all(|ticket| ticket.deadline > time) {
            return self;
        }
        let (alive, expired): (Vec<_>, Vec<_>) =
            self.entries().partition(|entry| entry.ticket.deadline > time);
        let error = error();
        expired.into_iter().for_each(|entry| entry.fail(&error));
        alive.into_iter().collect()
    }
}
