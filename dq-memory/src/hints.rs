//! Hints on their way to the watchers of each topic.

use std::collections::{BTreeMap, BTreeSet};

use dq_core::backend::Watchers;
use dq_core::store::{BoxStream, Hint, NodeId, Timestamp, TopicName};

#[derive(Default)]
pub(crate) struct Hints {
    by_topic: BTreeMap<TopicName, Watchers>,
}

impl Hints {
    pub(crate) fn watch(&mut self, topic: &TopicName) -> BoxStream<'static, Hint> {
        self.by_topic.retain(|_, watchers| !watchers.is_empty());
        let watchers = self.by_topic.entry(topic.clone()).or_insert_with(|| {
            let mut watchers = Watchers::default();
            watchers.set_subscribed(true);
            watchers
        });
        watchers.watch()
    }

    pub(crate) fn send(&mut self, topic: &TopicName, hints: impl IntoIterator<Item = Hint>) {
        let Some(watchers) = self.by_topic.get_mut(topic) else { return };
        hints.into_iter().for_each(|hint| watchers.send(&hint));
        if watchers.is_empty() {
            self.by_topic.remove(topic);
        }
    }
}

/// The hints that one call will send.
#[derive(Default)]
pub(crate) struct PendingHints {
    earliest: Option<Timestamp>,
    assignees: BTreeSet<NodeId>,
}

impl PendingHints {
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
