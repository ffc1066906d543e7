//! Hints on their way to the watchers of each topic.

use std::collections::{BTreeMap, BTreeSet};

use dq_core::store::{BoxStream, Hint, NodeId, Timestamp, TopicName};
use futures::stream::{self, StreamExt};
use tokio::sync::broadcast::{self, error::RecvError};

/// How many hints wait for a watcher that does not read. Older ones become a single [`Hint::LookNow`].
const BACKLOG: usize = 256;

#[derive(Default)]
pub(crate) struct Hints {
    channels: BTreeMap<TopicName, broadcast::Sender<Hint>>,
}

impl Hints {
    pub(crate) fn watch(&mut self, topic: &TopicName) -> BoxStream<'static, Hint> {
        self.channels.retain(|_, channel| channel.receiver_count() > 0);
        let channel = self.channels.entry(topic.clone()).or_insert_with(|| broadcast::Sender::new(BACKLOG));
        let later = stream::unfold(channel.subscribe(), |mut receiver| async move {
            match receiver.recv().await {
                Ok(hint) => Some((hint, receiver)),
                Err(RecvError::Lagged(_)) => Some((Hint::LookNow, receiver)),
                Err(RecvError::Closed) => None,
            }
        });
        stream::iter([Hint::LookNow]).chain(later).boxed()
    }

    pub(crate) fn send(&mut self, topic: &TopicName, hints: impl IntoIterator<Item = Hint>) {
        let Some(channel) = self.channels.get(topic) else { return };
        let unwatched = hints.into_iter().any(|hint| channel.send(hint).is_err());
        if unwatched {
            self.channels.remove(topic);
        }
    }
}

/// What the watchers must hear of one call.
#[derive(Default)]
pub(crate) struct News {
    earliest: Option<Timestamp>,
    assignees: BTreeSet<NodeId>,
}

impl News {
    pub(crate) fn claimable_at(&mut self, time: Timestamp) {
        self.earliest = Some(self.earliest.map_or(time, |earliest| earliest.min(time)));
    }

    pub(crate) fn assigned_to(&mut self, node: &NodeId) {
        self.assignees.insert(node.clone());
    }

    pub(crate) fn into_hints(self) -> impl Iterator<Item = Hint> {
        self.assignees.into_iter().map(Hint::Assigned).chain(self.earliest.map(Hint::Due))
    }
}
