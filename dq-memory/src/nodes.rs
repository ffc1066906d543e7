//! The workers that have announced themselves, by topic.

use std::collections::BTreeMap;

use dq_core::store::{NodeEntry, NodeId, NodeUpdate, StoreError, Timestamp, TopicName};

#[derive(Default)]
pub(crate) struct Nodes {
    lists: BTreeMap<TopicName, BTreeMap<NodeId, Announcement>>,
}

struct Announcement {
    entry: NodeEntry,
    end: Timestamp,
}

impl Nodes {
    pub(crate) fn update(
        &mut self,
        topic: &TopicName,
        update: &NodeUpdate,
        now: Timestamp,
    ) -> Result<Vec<NodeEntry>, StoreError> {
        let list = self.lists.entry(topic.clone()).or_default();
        match update {
            NodeUpdate::Read => {}
            NodeUpdate::Announce { entry, lifetime } => {
                list.insert(entry.id.clone(), Announcement { entry: entry.clone(), end: now + *lifetime });
            }
            NodeUpdate::Leave(node) => drop(list.remove(node)),
            _ => return Err(StoreError::unsupported("this update of a node")),
        }
        list.retain(|_, announcement| announcement.end > now);
        let live: Vec<_> = list.values().map(|announcement| announcement.entry.clone()).collect();
        if live.is_empty() {
            self.lists.remove(topic);
        }
        Ok(live)
    }
}
