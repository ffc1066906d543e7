//! Keeps the operations on one id in order.

use std::collections::VecDeque;
use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::Id;

/// A first-come, first-served lock per id.
#[derive(Debug, Default)]
pub(crate) struct Gate(Mutex<HashMap<Id, VecDeque<oneshot::Sender<Turn>>>>);

/// The right to act on an id, until it is dropped.
#[derive(Debug)]
pub(crate) struct Turn(Option<(Arc<Gate>, Id)>);

impl Gate {
    /// Joins the line for `id` when first polled.
    pub(crate) async fn enter(self: &Arc<Self>, id: &Id) -> Turn {
        let handed_over = match self.0.lock().entry(id.clone()) {
            Entry::Vacant(free) => {
                free.insert(VecDeque::new());
                return Turn(Some((self.clone(), id.clone())));
            }
            Entry::Occupied(mut line) => {
                let (sender, receiver) = oneshot::channel();
                line.get_mut().push_back(sender);
                receiver
            }
        };
        // The gate outlives this call, and it drops no sender unused.
        handed_over.await.unwrap_or(Turn(None))
    }

    fn next_in_line(&self, id: &Id) -> Option<oneshot::Sender<Turn>> {
        let mut lines = self.0.lock();
        let (id, mut line) = lines.remove_entry(id)?;
        let next = line.pop_front()?;
        lines.insert(id, line);
        Some(next)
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

    #[tokio::test]
    async fn turns_pass_in_order_over_waiters_that_gave_up_and_leave_nothing() {
        let (gate, id) = (Arc::new(Gate::default()), Id::new("a").unwrap());
        let first = gate.enter(&id).await;
        for _ in 0..100_000 {
            assert!(gate.enter(&id).now_or_never().is_none());
        }
        let (mut second, mut third) = (Box::pin(gate.enter(&id)), Box::pin(gate.enter(&id)));
        assert!(poll!(&mut second).is_pending() && poll!(&mut third).is_pending());
        assert!(gate.enter(&Id::new("b").unwrap()).now_or_never().is_some());

        drop(first);
        assert!(poll!(&mut third).is_pending());
        drop(second.await);
        drop(third.await);
        assert!(gate.0.lock().is_empty());
    }
}
