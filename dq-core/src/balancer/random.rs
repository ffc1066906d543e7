use super::{Candidate, Cluster, LoadBalancer, Pick};
use crate::hash::{step, system_seed};

/// Gives each message to a live node chosen at random.
///
/// ```
/// use dq_core::{Candidate, Cluster, LoadBalancer, Node, Random};
///
/// let nodes = ["a", "b", "c"].map(Node::new);
/// let picks = |mut balancer: Random| {
///     [(); 20].map(|()| balancer.pick(&Candidate::new("orders", "1"), &Cluster::new(&nodes[0], &nodes)))
/// };
/// assert_eq!(picks(Random::seeded(7)), picks(Random::seeded(7)));
/// assert_ne!(picks(Random::seeded(7)), picks(Random::seeded(8)));
/// ```
#[derive(Clone, Debug)]
pub struct Random {
    state: u64,
}

impl Random {
    /// Makes the same picks every time, for tests.
    pub fn seeded(seed: u64) -> Self {
        Self { state: seed }
    }
}

impl Default for Random {
    fn default() -> Self {
        Self::seeded(system_seed())
    }
}

impl LoadBalancer for Random {
    fn pick(&mut self, _: &Candidate<'_>, cluster: &Cluster<'_>) -> Pick {
        let place = (step(&mut self.state) as usize).checked_rem(cluster.nodes().len());
        place.and_then(|place| cluster.nodes().get(place)).map_or(Pick::Here, Pick::from)
    }
}
