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
pub(crate) struct Gate(Mutex<HashMap<Id, Line>>);

#[derive(Debug, Default)]
struct Line {
    waiting: VecDeque<oneshot::Sender<Turn>>,
    /// When the store last answered for this id while others were waiting.
    answered_at: Option<Instant>,
    /// The store has found the record locked since.
    is_locked: bool,
}

/// The right to act on an id, until it is dropped.
#[derive(Debug)]
pub(crate) struct Turn(Option<(Arc<Gate>, Id)>);

/// Why a turn did not come in time.
#[derive(Debug, PartialEq)]
pub(crate) enum Stalled {
    Locked,
    Unanswered,
}

impl Gate {
    /// Joins the line for `id` when first polled, and gives the turn with the deadline for using it. That is `timeout`
    /// after joining, or after the latest answer to those ahead.
    pub(crate) async fn enter(
        self: &Arc<Self>,
        id: &Id,
        timeout: Duration,
    ) -> Result<(Turn, Instant), Stalled> {
        let mut deadline = Instant::now() + timeout;
        let mut handed_over = match self.0.lock().entry(id.clone()) {
            Entry::Vacant(free) => {
                free.insert(Line::default());
                return Ok((Turn(Some((self.clone(), id.clone()))), deadline));
            }
            Entry::Occupied(mut line) => {
                let (sender, receiver) = oneshot::channel();
                line.get_mut().waiting.push_back(sender);
                receiver
            }
        };
        loop {
            let turn = timeout_at(deadline, &mut handed_over).await;
            let (answered_at, is_locked) =
                self.0.lock().get(id).map_or((None, false), |line| (line.answered_at, line.is_locked));
            deadline = answered_at.map_or(deadline, |answered_at| deadline.max(answered_at + timeout));
            if deadline <= Instant::now() {
                return Err(if is_locked { Stalled::Locked } else { Stalled::Unanswered });
            }
            if let Ok(turn) = turn {
                // The gate outlives this call, and it drops no sender unused.
                return Ok((turn.unwrap_or(Turn(None)), deadline));
            }
        }
    }

    fn next_in_line(&self, id: &Id) -> Option<oneshot::Sender<Turn>> {
        let mut lines = self.0.lock();
        let (id, mut line) = lines.remove_entry(id)?;
        let next = line.waiting.pop_front()?;
        lines.insert(id, line);
        Some(next)
    }
}

impl Turn {
    /// Notes that the store has answered its holder, which gives those behind it more time.
    pub(crate) fn answered(&self) {
        self.note(|line| {
            line.answered_at = (!line.waiting.is_empty()).then(Instant::now);
            line.is_locked = false;
        });
    }

    pub(crate) fn met_a_lock(&self) {
        self.note(|line| line.is_locked = true);
    }

    fn note(&self, change: impl FnOnce(&mut Line)) {
        if let Some((gate, id)) = &self.0 {
            gate.0.lock().get_mut(id).map(change);
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        while let Some((gate, id)) = self.0.take() {
            let Some(next) = gate.next_in_line(&id) else { return };
            // A loop rather than a nested drop, since any number of waiters may have given up.
            if let Err(mut unwanted) = next.send(Turn(Some((gate, id)))) {
                self.0 = unwanted.0.take();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, poll};

    use super::*;

    const HOUR: Duration = Duration::from_hours(1);

    #[tokio::test]
    async fn turns_pass_in_order_over_waiters_that_gave_up_and_leave_nothing() {
        let (gate, id) = (Arc::new(Gate::default()), Id::new("a").unwrap());
        let first = gate.enter(&id, HOUR).await;
        for _ in 0..100_000 {
            assert!(gate.enter(&id, HOUR).now_or_never().is_none());
        }
        let (mut second, mut third) = (Box::pin(gate.enter(&id, HOUR)), Box::pin(gate.enter(&id, HOUR)));
        assert!(poll!(&mut second).is_pending() && poll!(&mut third).is_pending());
        assert!(gate.enter(&Id::new("b").unwrap(), HOUR).now_or_never().is_some());

        drop(first);
        assert!(poll!(&mut third).is_pending());
        drop(second.await);
        drop(third.await);
        assert!(gate.0.lock().is_empty());
    }
}
