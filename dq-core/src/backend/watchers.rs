//! Passing a topic's hints on to its watchers.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::store::{BoxStream, Hint, Stream};

/// The most hints that wait for one watcher.
const CAPACITY: usize = 256;

/// The streams that [`Store::watch`](crate::Store::watch) has returned for one topic.
///
/// Sending never waits, and wakes the watchers in the order in which they came, so a seeded test replays exactly.
/// Each has a bounded backlog. A full one is condensed to its earliest due time and its distinct nodes, or to
/// [`Hint::LookNow`] if those are too many. The streams end when this is dropped.
///
/// A store keeps one for each watched topic, and says when it is [subscribed](Self::set_subscribed) to that topic's
/// hints. The default is not subscribed.
///
/// ```
/// use dq_core::backend::Watchers;
/// use dq_core::store::{Hint, Timestamp};
/// use futures::StreamExt;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let mut watchers = Watchers::default();
/// let mut hints = watchers.watch();
///
/// watchers.set_subscribed(true);
/// watchers.send(&Hint::Due(Timestamp::from_millis(7)));
/// assert_eq!(hints.next().await, Some(Hint::LookNow));
/// assert_eq!(hints.next().await, Some(Hint::Due(Timestamp::from_millis(7))));
///
/// drop(hints);
/// assert!(watchers.is_empty());
/// # }
/// ```
#[derive(Debug, Default)]
pub struct Watchers {
    /// Each is owned by its stream.
    backlogs: Vec<Weak<Mutex<Backlog>>>,
    is_subscribed: bool,
}

impl Watchers {
    /// Adds a watcher. Its first hint is [`Hint::LookNow`], as soon as the store is subscribed.
    pub fn watch(&mut self) -> BoxStream<'static, Hint> {
        self.watch_with(|| {})
    }

    /// As [`watch`](Self::watch), and calls `on_drop` when the stream is dropped, so that the store can unsubscribe.
    /// By then [`is_empty`](Self::is_empty) no longer counts that watcher.
    pub fn watch_with(&mut self, on_drop: impl FnOnce() + Send + 'static) -> BoxStream<'static, Hint> {
        let hints = self.is_subscribed.then_some(Hint::LookNow).into_iter().collect();
        let backlog = Arc::new(Mutex::new(Backlog { hints, waker: None, is_closed: false }));
        self.backlogs.retain(|backlog| backlog.strong_count() > 0);
        self.backlogs.push(Arc::downgrade(&backlog));
        Box::pin(Watcher { backlog, _on_drop: OnDrop(Some(Box::new(on_drop))) })
    }

    /// Says whether the topic's hints reach the store from now on. Some may have been lost before, so `true` sends
    /// [`Hint::LookNow`] every time.
    pub fn set_subscribed(&mut self, is_subscribed: bool) {
        self.is_subscribed = is_subscribed;
        self.send(&Hint::LookNow);
    }

    /// Gives every watcher the hint. It is dropped while the store is not subscribed, since `LookNow` will follow.
    pub fn send(&mut self, hint: &Hint) {
        if self.is_subscribed {
            self.update_each(|backlog| backlog.push(hint.clone()));
        }
    }

    /// Whether every stream has been dropped.
    pub fn is_empty(&self) -> bool {
        self.backlogs.iter().all(|backlog| backlog.strong_count() == 0)
    }

    /// Changes each backlog and wakes its reader.
    fn update_each(&mut self, update: impl Fn(&mut Backlog)) {
        self.backlogs.retain(|backlog| {
            let Some(backlog) = backlog.upgrade() else { return false };
            let waker = {
                let mut backlog = backlog.lock();
                update(&mut backlog);
                backlog.waker.take()
            };
            if let Some(waker) = waker {
                waker.wake();
            }
            true
        });
    }
}

impl Drop for Watchers {
    fn drop(&mut self) {
        self.update_each(|backlog| backlog.is_closed = true);
    }
}

/// The hints that one watcher has yet to read.
struct Backlog {
    hints: VecDeque<Hint>,
    waker: Option<Waker>,
    is_closed: bool,
}

impl Backlog {
    fn push(&mut self, hint: Hint) {
        if self.hints.len() >= CAPACITY {
            self.condense();
        }
        self.hints.push_back(hint);
    }

    /// Frees about half of the room, or more. `LookNow` is the last resort, since it costs a scan from the very start.
    fn condense(&mut self) {
        let mut earliest = None;
        let mut kept = VecDeque::new();
        for hint in self.hints.drain(..) {
            match hint {
                Hint::Due(due) => earliest = Some(due.min(earliest.unwrap_or(due))),
                hint if !kept.contains(&hint) => kept.push_back(hint),
                _ => {}
            }
        }
        if kept.len() > CAPACITY / 2 {
            kept = [Hint::LookNow].into();
        }
        self.hints.extend(kept.into_iter().chain(earliest.map(Hint::Due)));
    }
}

struct Watcher {
    /// Declared first, so that it is gone when the callback runs.
    backlog: Arc<Mutex<Backlog>>,
    _on_drop: OnDrop,
}

impl Stream for Watcher {
    type Item = Hint;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Hint>> {
        let mut backlog = self.backlog.lock();
        if backlog.hints.is_empty() && !backlog.is_closed {
            backlog.waker = Some(context.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(backlog.hints.pop_front())
    }
}

struct OnDrop(Option<Box<dyn FnOnce() + Send>>);

impl Drop for OnDrop {
    fn drop(&mut self) {
        if let Some(callback) = self.0.take() {
            callback();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, StreamExt};

    use super::*;
    use crate::store::{NodeId, Timestamp};

    fn due(millis: u64) -> Hint {
        Hint::Due(Timestamp::from_millis(millis))
    }

    fn assigned(node: u64) -> Hint {
        Hint::Assigned(NodeId::new(node.to_string()).unwrap())
    }

    fn read(stream: &mut BoxStream<'static, Hint>) -> Vec<Hint> {
        std::iter::from_fn(|| stream.next().now_or_never().flatten()).collect()
    }

    /// What a watcher finds that reads only after all of `hints` were sent.
    fn read_late(hints: impl Iterator<Item = Hint>) -> Vec<Hint> {
        let mut watchers = Watchers::default();
        watchers.set_subscribed(true);
        let mut stream = watchers.watch();
        assert_eq!(read(&mut stream), [Hint::LookNow]);
        hints.for_each(|hint| watchers.send(&hint));
        let unread = read(&mut stream);
        assert!(unread.len() <= CAPACITY);
        unread
    }

    #[test]
    fn a_flood_keeps_its_earliest_time_and_its_nodes() {
        let unread = read_late([assigned(1)].into_iter().chain((7..10_000).map(due)));
        assert_eq!(unread[..2], [assigned(1), due(7)]);
        assert!(!unread.contains(&Hint::LookNow));
    }

    #[test]
    fn too_many_nodes_become_a_look() {
        assert_eq!(read_late((0..1000).map(assigned))[0], Hint::LookNow);
    }

    #[test]
    fn every_subscription_begins_with_a_look() {
        let mut watchers = Watchers::default();
        let mut stream = watchers.watch();
        for _ in 0..2 {
            watchers.send(&due(1));
            assert_eq!(read(&mut stream), []);
            watchers.set_subscribed(true);
            watchers.send(&due(2));
            assert_eq!(read(&mut stream), [Hint::LookNow, due(2)]);
            watchers.set_subscribed(false);
        }
    }

    #[test]
    fn the_callback_no_longer_counts_its_watcher() {
        let watchers = Arc::new(Mutex::new(Watchers::default()));
        let seen = Arc::new(Mutex::new(Vec::new()));
        drop([(); 2].map(|()| {
            let (shared, seen) = (watchers.clone(), seen.clone());
            watchers.lock().watch_with(move || seen.lock().push(shared.lock().is_empty()))
        }));
        assert_eq!(*seen.lock(), [false, true]);
    }

    #[tokio::test]
    async fn watchers_wake_in_order_and_end_with_their_source() {
        let mut watchers = Watchers::default();
        let woken = Arc::new(Mutex::new(Vec::new()));
        let tasks = Vec::from_iter((0..20).map(|number| {
            let woken = woken.clone();
            tokio::spawn(watchers.watch().map(move |_| woken.lock().push(number)).count())
        }));
        tokio::task::yield_now().await;
        watchers.set_subscribed(true);
        tokio::task::yield_now().await;
        assert_eq!(*woken.lock(), Vec::from_iter(0..20));
        drop(watchers);
        for task in tasks {
            assert_eq!(task.await.unwrap(), 1);
        }
    }
}
