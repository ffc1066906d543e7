//! Keeps the operations on one id in order.

use std::collections::VecDeque;
use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use crate::Id;

/// A first-come, first-served lock per id.
#[derive(Debug, Default)]
pub(crate) struct IdLocks(Mutex<HashMap<Id, Waiters>>);

#[derive(Debug, Default)]
struct Waiters {
    waiting: VecDeque<oneshot::Sender<IdGuard>>,
    /// When the store last answered for this id while others were waiting.
    answered_at: Option<Instant>,
    /// The store has found the record locked since.
    is_locked: bool,
}

/// The right to act on an id, until it is dropped.
#[derive(Debug)]
pub(crate) struct IdGuard(Option<(Arc<IdLocks>, Id)>);

/// Why an id did not come free in time.
#[derive(Debug, PartialEq)]
pub(crate) enum Stalled {
    Locked,
    Unanswered,
}

impl IdLocks {
    /// Queues for `id` when first polled, and gives the guard with the deadline for using it. That is `timeout`
    /// after joining, or after the latest answer to those ahead. Unless the record is locked, `extend` may move it on.
    pub(crate) async fn lock(
        self: &Arc<Self>,
        id: &Id,
        timeout: Duration,
        extend: impl Fn(Instant) -> Instant,
    ) -> Result<(IdGuard, Instant), Stalled> {
        let mut deadline = Instant::now() + timeout;
        let mut handed_over = match self.0.lock().entry(id.clone()) {
            Entry::Vacant(free) => {
                free.insert(Waiters::default());
                return Ok((IdGuard(Some((self.clone(), id.clone()))), deadline));
            }
            Entry::Occupied(mut waiters) => {
                let (sender, receiver) = oneshot::channel();
                waiters.get_mut().waiting.push_back(sender);
                receiver
            }
        };
        loop {
            let guard = timeout_at(deadline, &mut handed_over).await;
            let (answered_at, is_locked) = self
                .0
                .lock()
                .get(id)
                .map_or((None, false), |waiters| (waiters.answered_at, waiters.is_locked));
            deadline = answered_at.map_or(deadline, |answered_at| deadline.max(answered_at + timeout));
            if !is_locked {
                deadline = extend(deadline);
            }
            if deadline <= Instant::now() {
                return Err(if is_locked { Stalled::Locked } else { Stalled::Unanswered });
            }
            if let Ok(guard) = guard {
                // `self` outlives this call, and drops no sender unused.
                return Ok((guard.unwrap_or(IdGuard(None)), deadline));
            }
        }
    }

    fn next_waiter(&self, id: &Id) -> Option<oneshot::Sender<IdGuard>> {
        let mut all = self.0.lock();
        let (id, mut waiters) = all.remove_entry(id)?;
        let next = waiters.waiting.pop_front()?;
        all.insert(id, waiters);
        Some(next)
    }
}

impl IdGuard {
    /// Notes that the store has answered its holder, which gives those behind it more time.
    pub(crate) fn answered(&self) {
        self.note(|waiters| {
            waiters.answered_at = (!waiters.waiting.is_empty()).then(Instant::now);
            waiters.is_locked = false;
        });
    }

    pub(crate) fn met_a_lock(&self) {
        self.note(|waiters| waiters.is_locked = true);
    }

    fn note(&self, change: impl FnOnce(&mut Waiters)) {
        if let Some((locks, id)) = &self.0 {
            locks.0.lock().get_mut(id).map(change);
        }
    }
}

impl Drop for IdGuard {
    fn drop(&mut self) {
        while let Some((locks, id)) = self.0.take() {
            let Some(next) = locks.next_waiter(&id) else { return };
            // A loop rather than a nested drop, since any number of waiters may have given up.
            if let Err(mut unwanted) = next.send(IdGuard(Some((locks, id)))) {
                self.0 = unwanted.0.take();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::convert::identity;

    use futures::{FutureExt, poll};

    use super::*;

    const HOUR: Duration = Duration::from_hours(1);

    #[tokio::test]
    async fn guards_pass_in_order_over_waiters_that_gave_up_and_leave_nothing() {
        let (locks, id) = (Arc::new(IdLocks::default()), Id::new("a").unwrap());
        let first = locks.lock(&id, HOUR, identity).await;
        for _ in 0..100_000 {
            assert!(locks.lock(&id, HOUR, identity).now_or_never().is_none());
        }
        let (mut second, mut third) =
            (Box::pin(locks.lock(&id, HOUR, identity)), Box::pin(locks.lock(&id, HOUR, identity)));
        assert!(poll!(&mut second).is_pending() && poll!(&mut third).is_pending());
        assert!(locks.lock(&Id::new("b").unwrap(), HOUR, identity).now_or_never().is_some());

        drop(first);
        assert!(poll!(&mut third).is_pending());
        drop(second.await);
        drop(third.await);
        assert!(locks.0.lock().is_empty());
    }
}
