//! A node's entry in its topic's list.

use super::Unreadable;
use super::fields::{Reader, Writer};
use crate::Node;
use crate::store::NodeEntry;

const NAME: u8 = 1;
const LABEL: u8 = 2;
const CAPACITY: u8 = 3;
const LOAD: u8 = 4;

pub(crate) fn encode_node(node: &Node) -> NodeEntry {
    let mut out = Writer::with_capacity(64);
    out.bytes(NAME, node.name());
    node.labels().for_each(|(name, value)| out.pair(LABEL, name, value));
    out.numbers(CAPACITY, &[node.capacity() as u64]);
    out.numbers(LOAD, &[node.load() as u64]);
    NodeEntry::new(node.id().clone(), out.0.into())
}

/// An entry that cannot be read is still a live node, known by its id alone.
pub(crate) fn decode_node(entry: &NodeEntry) -> Node {
    read(entry).unwrap_or_else(|_| Node::with_id(entry.id.clone()))
}

fn read(entry: &NodeEntry) -> Result<Node, Unreadable> {
    let mut node = Node::with_id(entry.id.clone());
    let mut reader = Reader::open(&entry.data)?;
    while let Some((tag, mut value)) = reader.field()? {
        node = match tag {
            NAME => node.with_name(value.text()?),
            LABEL => {
                let (name, text) = value.pair()?;
                node.with_label(name, text)
            }
            CAPACITY => node.with_capacity(value.size()?),
            LOAD => node.with_load(value.size()?),
            _ => node,
        };
    }
    Ok(node)
}
