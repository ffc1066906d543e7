//! The pub/sub channels that are being watched.

use std::collections::HashMap;
use std::sync::Arc;

use dq_core::backend::Watchers;
use dq_core::store::{BoxStream, Hint};
use parking_lot::Mutex;
use redis::{PushInfo, PushKind, Value};
use tokio::sync::watch;

use crate::net::Slot;

/// A channel that is dropped and watched again gets a new generation, which the server must confirm anew.
pub(super) type Generation = u64;

#[derive(Default)]
pub(super) struct Channels {
    by_name: Mutex<HashMap<String, Channel>>,
    /// Counts the changes to the set of channels.
    changes: watch::Sender<Generation>,
}

struct Channel {
    slot: Slot,
    generation: Generation,
    watchers: Watchers,
}

impl Channels {
    pub(super) fn watch(self: &Arc<Self>, name: String, slot: Slot) -> BoxStream<'static, Hint> {
        let mut channels = self.by_name.lock();
        let channel = channels.entry(name.clone()).or_insert_with(|| Channel {
            slot,
            generation: self.note_change(),
            watchers: Watchers::default(),
        });
        let this = Arc::clone(self);
        channel.watchers.watch_with(move || this.remove_if_unwatched(&name))
    }

    fn remove_if_unwatched(&self, name: &str) {
        let mut channels = self.by_name.lock();
        if channels.get(name).is_some_and(|channel| channel.watchers.is_empty()) {
            channels.remove(name);
            self.note_change();
        }
    }

    pub(super) fn changes(&self) -> watch::Receiver<Generation> {
        self.changes.subscribe()
    }

    /// The watched channels in the slots that `is_mine` picks.
    pub(super) fn wanted(&self, is_mine: impl Fn(Slot) -> bool) -> HashMap<String, Generation> {
        let channels = self.by_name.lock();
        let mine = channels.iter().filter(|(_, channel)| is_mine(channel.slot));
        mine.map(|(name, channel)| (name.clone(), channel.generation)).collect()
    }

    /// Passes on a message, or the server's confirmation of a subscription.
    pub(super) fn deliver(&self, push: &PushInfo) {
        let [Value::BulkString(name), content] = push.data.as_slice() else { return };
        let mut channels = self.by_name.lock();
        let Some(channel) = str::from_utf8(name).ok().and_then(|name| channels.get_mut(name)) else { return };
        match (&push.kind, content) {
            (PushKind::Subscribe | PushKind::SSubscribe, _) => channel.watchers.set_subscribed(true),
            (PushKind::Message | PushKind::SMessage, Value::BulkString(text)) => {
                channel.watchers.send(&super::parse(text));
            }
            _ => {}
        }
    }

    fn note_change(&self) -> Generation {
        self.changes.send_modify(|count| *count += 1);
        *self.changes.borrow()
    }
}
