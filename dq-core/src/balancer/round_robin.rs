use super::{Candidate, Cluster, LoadBalancer, Pick};

/// Gives each live node a message in turn.
///
/// ```
/// use dq_core::{Candidate, Cluster, LoadBalancer, Node, Pick, RoundRobin};
///
/// let nodes = [Node::new("a"), Node::new("b")];
/// let mut balancer = RoundRobin::default();
/// let picks = [(); 3].map(|()| balancer.pick(&Candidate::new("orders", "1"), &Cluster::new(&nodes[0], &nodes)));
/// assert_eq!(picks, [&nodes[0], &nodes[1], &nodes[0]].map(Pick::from));
/// ```
#[derive(Clone, Debug, Default)]
pub struct RoundRobin {
    turns: usize,
}

impl LoadBalancer for RoundRobin {
    fn pick(&mut self, _: &Candidate<'_>, cluster: &Cluster<'_>) -> Pick {
        let place = self.turns.checked_rem(cluster.nodes().len());
        self.turns = self.turns.wrapping_add(1);
        place.and_then(|place| cluster.nodes().get(place)).map_or(Pick::Here, Pick::from)
    }
}
