//! Choosing the node that runs a job, and handing it there.

use std::sync::Arc;
use std::time::Duration;

use super::job::Job;
use super::peers;
use super::station::Station;
use crate::policy::Ending;
use crate::{Cluster, LoadBalancer, Node, NodeId, Pick, panics};

pub(super) struct Placer {
    station: Arc<Station>,
    balancer: Option<Box<dyn LoadBalancer>>,
}

impl Placer {
    pub(super) fn new(station: Arc<Station>, balancer: Option<Box<dyn LoadBalancer>>) -> Self {
        Self { station, balancer }
    }

    pub(super) fn has_balancer(&self) -> bool {
        self.balancer.is_some()
    }

    /// Hands off or defers the jobs that should not run here, and gives back the rest.
    pub(super) async fn place(&mut self, jobs: Vec<Box<Job>>) -> Vec<Box<Job>> {
        let station = self.station.clone();
        let mut nodes = peers::recent_view(&station).await;
        let mut here = Vec::new();
        for job in jobs {
            let node = match self.pick(&job, &nodes) {
                Ok(node) => node,
                Err(delay) => {
                    job.settle(Ending::Deferred(delay.max(Duration::from_millis(1))), None);
                    continue;
                }
            };
            nodes
                .iter_mut()
                .filter(|live| *live.id() == node)
                .for_each(|live| live.set_load(live.load().saturating_add(1)));
            if node == *station.node() {
                here.push(job);
            } else {
                station.peers.picked(&node);
                job.hand_off(node);
            }
        }
        here
    }

    /// A live node for the job, or how long to put it off. `nodes` includes the local one.
    fn pick(&mut self, job: &Job, nodes: &[Node]) -> Result<NodeId, Duration> {
        let station = &self.station;
        let local = nodes.iter().find(|node| node.id() == station.node()).unwrap_or(&station.origin.node);
        let others: Vec<_> = match &job.progress.failed_on {
            Some(failed) => nodes.iter().filter(|node| node.id() != failed).cloned().collect(),
            None => Vec::new(),
        };
        let eligible = if others.is_empty() { nodes } else { &others };
        let cluster = Cluster::new(local, eligible);
        let pick = self
            .balancer
            .as_mut()
            .map_or(Ok(Pick::Here), |balancer| panics::catch(|| balancer.pick(&job.candidate(), &cluster)));
        let wanted = match pick {
            Ok(Pick::Later(delay)) => return Err(delay),
            Ok(Pick::Node(node)) => node,
            Ok(Pick::Here) => station.node().clone(),
            Err(panic) => {
                tracing::error!(topic = %station.topic(), id = %job.id(), error = ?panic, "the balancer panicked");
                station.node().clone()
            }
        };
        let find = |id: &NodeId| eligible.iter().find(|node| node.id() == id);
        let by_chance = || eligible.get(station.queue().0.entropy.next() as usize % eligible.len().max(1));
        Ok(find(&wanted).or_else(|| find(station.node())).or_else(by_chance).unwrap_or(local).id().clone())
    }
}
