use super::{Candidate, Cluster, LoadBalancer, Node, Pick};

/// Gives each message to the node that uses the smallest share of its capacity. In a tie the local node
/// wins, which saves a hand-off.
///
/// ```
/// use dq_core::{Candidate, Cluster, LeastLoaded, LoadBalancer, Node, Pick};
///
/// let nodes = [Node::new("small").with_capacity(4).with_load(2), Node::new("big").with_capacity(64).with_load(9)];
/// let pick = LeastLoaded::default().pick(&Candidate::new("orders", "1"), &Cluster::new(&nodes[0], &nodes));
/// assert_eq!(pick, Pick::from(&nodes[1]));
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LeastLoaded {}

impl LoadBalancer for LeastLoaded {
    fn pick(&mut self, _: &Candidate<'_>, cluster: &Cluster<'_>) -> Pick {
        let share = |node: &Node| node.load() as f64 / node.capacity().max(1) as f64;
        let is_remote = |node: &Node| node.id() != cluster.local().id();
        let idlest = cluster
            .nodes()
            .iter()
            .min_by(|a, b| share(a).total_cmp(&share(b)).then(is_remote(a).cmp(&is_remote(b))));
        idlest.map_or(Pick::Here, Pick::from)
    }
}
