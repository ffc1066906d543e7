//! The request and answer of [`Store::nodes`](super::Store::nodes).

use std::time::Duration;

use bytes::Bytes;

use super::NodeId;

/// A change to the list of a topic's workers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeUpdate {
    /// Change nothing.
    Read,
    /// Add this entry, or replace the one with its id.
    Announce {
        /// The node.
        entry: NodeEntry,
        /// How long from now it stays listed. Each entry has its own, of up to a century.
        lifetime: Duration,
    },
    /// Delete this node's entry, if it has one.
    Leave(NodeId),
}

/// A worker, as its topic's list holds it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeEntry {
    /// Unique in the list.
    pub id: NodeId,
    /// Opaque bytes.
    pub data: Bytes,
}

impl NodeEntry {
    /// An entry from its parts.
    pub fn new(id: NodeId, data: Bytes) -> Self {
        Self { id, data }
    }
}
