//! Who watches which channel.

use std::collections::HashMap;
use std::sync::Arc;

use dq_core::store::{BoxStream, Hint};
use parking_lot::Mutex;
use redis::{PushInfo, PushKind, Value};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{broadcast, watch};

use crate::net::Slot;

/// How many hints wait for a watcher that does not read. Beyond that it is told to look.
const BACKLOG: usize = 64;

/// Tells apart the times that one channel came to be watched. Each needs its own confirmation from the server.
pub(super) type Generation = u64;

#[derive(Default)]
pub(super) struct Watchers {
    channels: Mutex<HashMap<String, Channel>>,
    /// Counts the changes to the set of channels.
    changes: watch::Sender<Generation>,
}

struct Channel {
    slot: Slot,
    generation: Generation,
    hints: broadcast::Sender<Hint>,
    watchers: usize,
    confirmed: bool,
}

impl Watchers {
    pub(super) fn add(self: &Arc<Self>, name: String, slot: Slot) -> BoxStream<'static, Hint> {
        let mut channels = self.channels.lock();
        let channel = channels.entry(name.clone()).or_insert_with(|| {
            let (generation, hints) = (self.note_change(), broadcast::Sender::new(BACKLOG));
            Channel { slot, generation, hints, watchers: 0, confirmed: false }
        });
        channel.watchers += 1;
        let first = channel.confirmed.then_some(Hint::LookNow);
        let watcher = Watcher { all: Arc::clone(self), name, first, hints: channel.hints.subscribe() };
        Box::pin(futures::stream::unfold(watcher, |mut watcher| async {
            Some((watcher.next().await?, watcher))
        }))
    }

    pub(super) fn changes(&self) -> watch::Receiver<Generation> {
        self.changes.subscribe()
    }

    /// The watched channels in the slots that `is_mine` picks.
    pub(super) fn wanted(&self, is_mine: impl Fn(Slot) -> bool) -> HashMap<String, Generation> {
        let channels = self.channels.lock();
        let mine = channels.iter().filter(|(_, channel)| is_mine(channel.slot));
        mine.map(|(name, channel)| (name.clone(), channel.generation)).collect()
    }

    /// Passes on a message, or the news that messages will arrive from now on.
    pub(super) fn deliver(&self, push: &PushInfo) {
        let [Value::BulkString(name), content] = push.data.as_slice() else { return };
        let mut channels = self.channels.lock();
        let Some(channel) = str::from_utf8(name).ok().and_then(|name| channels.get_mut(name)) else { return };
        let hint = match (&push.kind, content) {
            (PushKind::Subscribe | PushKind::SSubscribe, _) => {
                channel.confirmed = true;
                Hint::LookNow
            }
            (PushKind::Message | PushKind::SMessage, Value::BulkString(text)) if channel.confirmed => {
                super::parse(text)
            }
            _ => return,
        };
        // It fails only when the last watcher is just leaving.
        let _ = channel.hints.send(hint);
    }

    fn note_change(&self) -> Generation {
        self.changes.send_modify(|count| *count += 1);
        *self.changes.borrow()
    }
}

struct Watcher {
    all: Arc<Watchers>,
    name: String,
    first: Option<Hint>,
    hints: broadcast::Receiver<Hint>,
}

impl Watcher {
    async fn next(&mut self) -> Option<Hint> {
        if self.first.is_some() {
            return self.first.take();
        }
        match self.hints.recv().await {
            Ok(hint) => Some(hint),
            Err(RecvError::Lagged(_)) => Some(Hint::LookNow),
            Err(RecvError::Closed) => None,
        }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let mut channels = self.all.channels.lock();
        let Some(channel) = channels.get_mut(&self.name) else { return };
        channel.watchers -= 1;
        if channel.watchers == 0 {
            channels.remove(&self.name);
            self.all.note_change();
        }
    }
}
