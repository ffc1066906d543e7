//! Entries on their way to the store.

use std::collections::{HashSet, VecDeque};

use tokio::time::Instant;

use super::{Answered, Call, Waiter};
use crate::store::{MAX_BATCH, MAX_BATCH_BYTES, StoreError};

pub(crate) struct Entry<C, W> {
    pub(super) call: C,
    pub(super) ticket: Ticket<W>,
}

pub(super) struct Ticket<W> {
    waiter: W,
    deadline: Instant,
    /// An earlier attempt may have been applied.
    in_doubt: bool,
    /// Stored bytes that the store has to move for it, beside those of the call itself.
    moved: usize,
    /// How many answers the lane had had when the entry joined it.
    pub(super) answers_before: u64,
}

impl<C, W> Entry<C, W> {
    /// The entry is not sent, or sent again, after `deadline`. Waiting behind calls that get answers moves that on.
    pub(crate) fn new(call: C, waiter: W, deadline: Instant) -> Self {
        Self { call, ticket: Ticket { waiter, deadline, in_doubt: false, moved: 0, answers_before: 0 } }
    }

    /// Counts `bytes` that are already in the store against the size of its batch.
    pub(crate) fn moving(mut self, bytes: usize) -> Self {
        self.ticket.moved = bytes;
        self
    }
}

impl<C: Call, W: Waiter<C>> Entry<C, W> {
    pub(super) fn can_wait(&self) -> bool {
        self.ticket.waiter.can_wait()
    }

    pub(super) fn met_a_lock(&self) {
        self.ticket.waiter.met_a_lock();
    }

    pub(super) fn answer(self, answer: C::Answer) {
        self.ticket.waiter.finish(self.call, Ok(Answered { answer, repeated: self.ticket.in_doubt }));
    }

    pub(super) fn fail(self, error: &StoreError) {
        let error = if self.ticket.in_doubt { error.clone().in_doubt() } else { error.clone() };
        self.ticket.waiter.finish(self.call, Err(error));
    }
}

/// The entries of one call, with the calls side by side as the store wants them.
pub(super) struct Batch<C, W> {
    pub calls: Vec<C>,
    tickets: Vec<Ticket<W>>,
}

impl<C: Call, W: Waiter<C>> Batch<C, W> {
    /// Takes from the front of `waiting` what fits in one call, up to `most` entries.
    pub(super) fn take(waiting: &mut VecDeque<Entry<C, W>>, most: usize) -> Self {
        let most = most.min(MAX_BATCH);
        let mut ids = HashSet::new();
        let mut bytes = 0;
        let fitting = waiting.iter().take(most).enumerate().take_while(|(place, entry)| {
            bytes += entry.call.bytes() + entry.ticket.moved;
            let is_new = entry.call.ungated_id().is_none_or(|id| {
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

    pub(super) fn entries(self) -> impl Iterator<Item = Entry<C, W>> {
        self.calls.into_iter().zip(self.tickets).map(|(call, ticket)| Entry { call, ticket })
    }

    pub(super) fn split_off_half(&mut self) -> Self {
        let half = self.calls.len() / 2;
        Self { calls: self.calls.split_off(half), tickets: self.tickets.split_off(half) }
    }

    /// Gives `deadline` to the entries that were waiting when the lane got its latest answer.
    pub(super) fn excuse_waiting(&mut self, answers: u64, deadline: Instant) {
        for ticket in self.tickets.iter_mut().filter(|ticket| ticket.answers_before < answers) {
            ticket.deadline = ticket.deadline.max(deadline);
        }
    }

    pub(super) fn cast_doubt(&mut self) {
        self.tickets.iter_mut().for_each(|ticket| ticket.in_doubt = true);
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

impl<C, W> FromIterator<Entry<C, W>> for Batch<C, W> {
    fn from_iter<I: IntoIterator<Item = Entry<C, W>>>(entries: I) -> Self {
        let (calls, tickets) = entries.into_iter().map(|entry| (entry.call, entry.ticket)).unzip();
        Self { calls, tickets }
    }
}
