//! What a worker's tasks share.

use std::sync::{Arc, OnceLock};

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::ShutdownReport;
use super::decision::Settling;
use super::lease::Leases;
use super::outlook::Outlook;
use super::peers::Peers;
use super::quarantine::Quarantine;
use super::slots::Slots;
use super::tally::Tally;
use crate::handler::{Erased, Handlers, Origin};
use crate::lane::Lane;
use crate::settings::{RouteConfig, WorkerConfig};
use crate::store::client::Client;
use crate::store::{Claim, Claimed, Reply, Settlement, Timestamp};
use crate::{Failure, Final, Node, NodeId, Queue, TopicName};

/// What all routes of a worker share.
pub(super) struct Shared {
    pub config: WorkerConfig,
    pub node: Node,
    /// The three steps of a shutdown: claim no more, drop running handlers, and end every task.
    pub stopping: CancellationToken,
    pub aborting: CancellationToken,
    pub closed: CancellationToken,
    pub report: OnceLock<ShutdownReport>,
    /// Some route has nothing in hand any more.
    pub quieter: Arc<Notify>,
    pub quarantine: Quarantine,
}

impl Shared {
    pub(super) fn new(config: WorkerConfig, node: Node) -> Self {
        let (stopping, aborting, closed, report, quieter, quarantine) = Default::default();
        Self { config, node, stopping, aborting, closed, report, quieter, quarantine }
    }
}

/// One route at work.
pub(super) struct Station {
    pub shared: Arc<Shared>,
    pub origin: Arc<Origin>,
    pub config: RouteConfig,
    pub handlers: Handlers,
    pub on_final: Option<Erased<Failure, Final>>,
    pub slots: Slots,
    pub outlook: Outlook,
    pub leases: Leases,
    pub peers: Peers,
    pub settlements: Arc<Lane<Settlement, Settling>>,
    /// Apart from other settlements, since a handler's start waits for them and an ack may wait for a disk.
    pub hand_offs: Arc<Lane<Settlement, Settling>>,
    pub tally: Tally,
}

impl Station {
    pub(super) fn new(
        queue: &Queue,
        shared: &Arc<Shared>,
        topic: TopicName,
        config: RouteConfig,
        (handlers, on_final): (Handlers, Option<Erased<Failure, Final>>),
        balances: bool,
    ) -> Arc<Self> {
        let node = shared.node.clone().with_capacity(config.concurrency);
        Arc::new(Self {
            shared: shared.clone(),
            slots: Slots::new(config.concurrency, shared.quieter.clone(), balances),
            outlook: Outlook::default(),
            leases: Leases::default(),
            peers: Peers::new(&node),
            settlements: Lane::new(queue.client().clone(), topic.clone(), ()),
            hand_offs: Lane::new(queue.client().clone(), topic.clone(), ()),
            tally: Tally::new(&topic),
            origin: Arc::new(Origin { queue: queue.clone(), topic, node, stopping: shared.stopping.clone() }),
            config,
            handlers,
            on_final,
        })
    }

    pub(super) fn queue(&self) -> &Queue {
        &self.origin.queue
    }

    pub(super) fn client(&self) -> &Client {
        self.queue().client()
    }

    pub(super) fn topic(&self) -> &TopicName {
        &self.origin.topic
    }

    pub(super) fn node(&self) -> &NodeId {
        self.origin.node.id()
    }

    /// A claim by this node, with a fresh token and the route's lease.
    pub(super) fn new_claim(&self, limit: usize) -> Claim {
        Claim::new(self.node().clone(), self.queue().0.entropy.token(), limit, self.config.lease)
    }

    pub(super) async fn claim(&self, claim: &Claim) -> Reply<Claimed> {
        self.client().once("claim", |store| store.claim(self.topic(), claim)).await
    }

    /// The store's time. Nothing is claimed before the store has told it once.
    pub(super) fn now(&self) -> Timestamp {
        self.client().clock.now().unwrap_or_default()
    }
}
