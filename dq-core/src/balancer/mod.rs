//! Who runs a message.

mod activity;
mod candidate;
mod least_loaded;
mod node;
mod random;
mod round_robin;
mod sticky;

use std::time::Duration;

pub use self::activity::{Activity, RunningMessage};
pub use self::candidate::Candidate;
pub use self::least_loaded::LeastLoaded;
pub use self::node::{Cluster, Node};
pub use self::random::Random;
pub use self::round_robin::RoundRobin;
pub use self::sticky::Sticky;
use crate::NodeId;

/// Decides which worker runs a due message. Without one, workers compete, which is fastest.
///
/// Whichever worker claims a message asks its route's balancer, then runs it or hands it to the chosen node through
/// the store. It is asked for every first delivery, retry, renewal, segment and occurrence, and each is handed off
/// at most once. If the chosen node does not collect it in time, whoever claims it next runs it: a balancer gives
/// affinity, not exclusion. If it panics or names a node that is not live, the message runs where it is.
///
/// ```
/// use dq_core::{Candidate, Cluster, Headers, LoadBalancer, Node, Pick};
///
/// /// Prefers the least loaded node in the message's region.
/// #[derive(Clone)]
/// struct SameRegion;
///
/// impl LoadBalancer for SameRegion {
///     fn pick(&mut self, message: &Candidate<'_>, cluster: &Cluster<'_>) -> Pick {
///         let region = message.headers().get("region");
///         let near = cluster.nodes().iter().filter(|node| node.label("region") == region);
///         near.min_by_key(|node| node.load()).map_or(Pick::Here, Pick::from)
///     }
/// }
///
/// let nodes = [Node::new("a").with_label("region", "us"), Node::new("b").with_label("region", "eu")];
/// let headers = Headers::from_iter([("region", "eu")]);
/// let message = Candidate::new("orders", "17").with_headers(&headers);
/// assert_eq!(SameRegion.pick(&message, &Cluster::new(&nodes[0], &nodes)), Pick::from(&nodes[1]));
/// ```
pub trait LoadBalancer: Send + 'static {
    /// Chooses a node for `message`. It must not block.
    fn pick(&mut self, message: &Candidate<'_>, cluster: &Cluster<'_>) -> Pick;
}

impl<B: LoadBalancer + ?Sized> LoadBalancer for Box<B> {
    fn pick(&mut self, message: &Candidate<'_>, cluster: &Cluster<'_>) -> Pick {
        (**self).pick(message, cluster)
    }
}

/// A [`LoadBalancer`]'s answer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pick {
    /// Run it on this worker. If this worker has just failed it and another is live, that one gets it instead.
    Here,
    /// Run it on this node.
    Node(NodeId),
    /// Ask again after this long. Nothing is counted against the message.
    Later(Duration),
}

impl From<&Node> for Pick {
    fn from(node: &Node) -> Self {
        Self::Node(node.id().clone())
    }
}
