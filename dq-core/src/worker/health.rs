//! What a worker reports about itself.

use serde::Serialize;

use super::pipeline::Pipeline;
use super::stop::Stop;
use crate::policy::Effect;
use crate::{NodeId, TopicName};

/// A snapshot of a [`Worker`](crate::Worker), ready to serve from a health endpoint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Health {
    /// The worker's id.
    pub node_id: NodeId,
    /// Whether it is taking messages.
    pub state: WorkerState,
    /// Its routes, in the order of their topics.
    pub routes: Vec<RouteHealth>,
}

/// Where a worker is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum WorkerState {
    /// It takes messages.
    Running,
    /// It is shutting down.
    Stopping,
    /// It has shut down.
    Stopped,
}

/// One route's part of [`Health`]. The counts are since the worker started, and of what the store confirmed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RouteHealth {
    /// Its topic or channel.
    pub topic: TopicName,
    /// Why the store is failing it, if it is. A result that did not reach the store counts until a later one does.
    pub error: Option<String>,
    /// Handlers running now.
    pub running: usize,
    /// Deliveries acknowledged.
    pub done: u64,
    /// Deliveries that failed and will be retried.
    pub retried: u64,
    /// Deliveries renewed.
    pub renewed: u64,
    /// Messages parked.
    pub parked: u64,
    /// Messages dropped by a final handler or a setting, and broadcast copies whose node was gone.
    pub discarded: u64,
    /// Messages handed to other nodes.
    pub handed_off: u64,
    /// Deliveries whose message could not be decoded, and was left for a newer instance.
    pub undecodable: u64,
    /// Listeners that failed, panicked or timed out.
    pub listener_failures: u64,
    /// Deliveries whose lease ran out, or whose message was replaced or cancelled under them.
    pub lost_leases: u64,
    /// Deliveries whose settlement the store never confirmed. Their messages may be delivered again.
    pub unconfirmed: u64,
}

impl Health {
    /// Whether the worker is running and the store answers all its routes.
    pub fn is_ok(&self) -> bool {
        self.state == WorkerState::Running && self.routes.iter().all(|route| route.error.is_none())
    }

    pub(super) fn of(node_id: &NodeId, stop: &Stop, pipelines: &[Pipeline]) -> Self {
        let state = match (stop.stopping.is_cancelled(), stop.stopped.is_cancelled()) {
            (_, true) => WorkerState::Stopped,
            (true, false) => WorkerState::Stopping,
            (false, false) => WorkerState::Running,
        };
        Self { node_id: node_id.clone(), state, routes: pipelines.iter().map(RouteHealth::of).collect() }
    }
}

impl RouteHealth {
    fn of(Pipeline { topic, slots, counters, settler, .. }: &Pipeline) -> Self {
        Self {
            topic: topic.clone(),
            error: counters.error().or_else(|| settler.error()).map(|error| error.to_string()),
            running: slots.running(),
            done: counters.count(Effect::Done),
            retried: counters.count(Effect::Retried),
            renewed: counters.count(Effect::Renewed),
            parked: counters.count(Effect::Parked),
            discarded: counters.count(Effect::Discarded),
            handed_off: counters.count(Effect::HandedOff),
            undecodable: counters.count(Effect::Undecodable),
            listener_failures: counters.listener_failures.get(),
            lost_leases: counters.lost_leases.get(),
            unconfirmed: counters.unconfirmed.get(),
        }
    }
}
