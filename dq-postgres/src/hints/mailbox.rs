//! The hints that one watcher has yet to read.

use std::collections::VecDeque;

use dq_core::store::Hint;
use parking_lot::Mutex;
use tokio::sync::Notify;

const CAPACITY: usize = 128;

#[derive(Default)]
pub(super) struct Mailbox {
    hints: Mutex<VecDeque<Hint>>,
    arrived: Notify,
}

impl Mailbox {
    pub(super) fn push(&self, hint: Hint) {
        let mut hints = self.hints.lock();
        if hints.len() >= CAPACITY {
            condense(&mut hints);
        }
        hints.push_back(hint);
        self.arrived.notify_one();
    }

    pub(super) async fn next(&self) -> Hint {
        loop {
            if let Some(hint) = self.hints.lock().pop_front() {
                return hint;
            }
            self.arrived.notified().await;
        }
    }
}

/// Merges the hints into fewer. `LookNow` is the last resort, since it costs a scan from the very start.
fn condense(hints: &mut VecDeque<Hint>) {
    let mut earliest = None;
    let mut kept = VecDeque::new();
    for hint in hints.drain(..) {
        match hint {
            Hint::Due(due) => earliest = Some(due.min(earliest.unwrap_or(due))),
            hint if !kept.contains(&hint) => kept.push_back(hint),
            _ => {}
        }
    }
    if kept.len() > CAPACITY / 2 {
        kept = [Hint::LookNow].into();
    }
    kept.extend(earliest.map(Hint::Due));
    *hints = kept;
}

#[cfg(test)]
mod tests {
    use dq_core::store::{NodeId, Timestamp};

    use super::*;

    fn unread(hints: impl Iterator<Item = Hint>) -> VecDeque<Hint> {
        let mailbox = Mailbox::default();
        hints.for_each(|hint| mailbox.push(hint));
        let unread = mailbox.hints.into_inner();
        assert!(unread.len() <= CAPACITY);
        unread
    }

    #[test]
    fn a_flood_keeps_its_earliest_time_and_its_nodes() {
        let assigned = Hint::Assigned(NodeId::new("a").unwrap());
        let dues = (7..10_000).map(|millis| Hint::Due(Timestamp::from_millis(millis)));
        let unread = unread([assigned.clone()].into_iter().chain(dues));
        assert!(unread.contains(&assigned) && unread.contains(&Hint::Due(Timestamp::from_millis(7))));
        assert!(!unread.contains(&Hint::LookNow));
    }

    #[test]
    fn too_many_nodes_become_a_look() {
        let nodes = (0..1000).map(|n| Hint::Assigned(NodeId::new(n.to_string()).unwrap()));
        assert_eq!(unread(nodes)[0], Hint::LookNow);
    }
}
