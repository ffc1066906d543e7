//! What a worker reports about itself.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;

use super::station::{Shared, Station};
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
    /// Why the store is failing it, if it is.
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

    pub(super) fn of(shared: &Shared, stations: &[Arc<Station>]) -> Self {
        let state = match (shared.stopping.is_cancelled(), shared.closed.is_cancelled()) {
            (_, true) => WorkerState::Stopped,
            (true, false) => WorkerState::Stopping,
            (false, false) => WorkerState::Running,
        };
        Self {
            node_id: shared.node.id().clone(),
            state,
            routes: stations.iter().map(|one| RouteHealth::of(one)).collect(),
        }
    }
}

impl RouteHealth {
    fn of(station: &Station) -> Self {
        let tally = &station.tally;
        Self {
            topic: station.topic().clone(),
            error: tally.error(),
            running: station.slots.running(),
            done: tally.count(Effect::Done),
            retried: tally.count(Effect::Retried),
            renewed: tally.count(Effect::Renewed),
            parked: tally.count(Effect::Parked),
            discarded: tally.count(Effect::Discarded),
            handed_off: tally.count(Effect::HandedOff),
            undecodable: tally.count(Effect::Undecodable),
            listener_failures: tally.listener_failures.load(Relaxed),
            lost_leases: tally.lost_leases.load(Relaxed),
            unconfirmed: tally.unconfirmed.load(Relaxed),
        }
    }
}
