use super::{Candidate, Cluster, LoadBalancer, Pick};
use crate::hash::stable_hash;

/// Gives all messages with one key to one node. When a node leaves or joins, only its own keys move.
///
/// This is rendezvous hashing of the key with each node's [name](crate::WorkerBuilder::node), so workers that keep
/// their names keep their keys over a restart. The hash is fixed for all releases: 64-bit FNV-1a of the name, a zero
/// byte, the key and a zero byte, then the SplitMix64 finaliser. The highest wins.
///
/// ```
/// use dq_core::{Candidate, Cluster, LoadBalancer, Node, Pick, Sticky};
///
/// let nodes = ["a", "b", "c"].map(Node::new);
/// for id in (0..100).map(|id| id.to_string()) {
///     let pick = |live| Sticky::by_id().pick(&Candidate::new("carts", &id), &Cluster::new(&nodes[0], live));
///     let c_had_it = pick(&nodes) == Pick::from(&nodes[2]);
///     assert!(c_had_it || pick(&nodes) == pick(&nodes[..2]));
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Sticky {
    header: Option<String>,
}

impl Sticky {
    /// The key is the message's id.
    pub fn by_id() -> Self {
        Self { header: None }
    }

    /// The key is this header, or the id of a message that lacks it.
    pub fn by_header(name: impl Into<String>) -> Self {
        Self { header: Some(name.into()) }
    }
}

impl LoadBalancer for Sticky {
    fn pick(&mut self, message: &Candidate<'_>, cluster: &Cluster<'_>) -> Pick {
        let key = self.header.as_deref().and_then(|name| message.headers().get(name)).unwrap_or(message.id());
        // Nodes that share a name share its keys.
        let weight =
            |node: &&crate::Node| (stable_hash(&[node.name(), key]), stable_hash(&[node.id().as_str(), key]));
        cluster.nodes().iter().max_by_key(weight).map_or(Pick::Here, Pick::from)
    }
}
