//! A worker's place in its topic's node list, and its view of the others.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::station::Station;
use super::tally::Activity;
use crate::message::wire::{decode_node, encode_node};
use crate::store::{NodeUpdate, StoreError};
use crate::{Node, NodeId};

/// Under traffic, a worker with a balancer tells its load this often.
const LOAD_INTERVAL: Duration = Duration::from_millis(100);
/// How old a view may be for placing a message.
const RECENT: Duration = Duration::from_millis(250);
const A_CENTURY: Duration = Duration::from_hours(24 * 365 * 100);

pub(super) struct Peers {
    view: Mutex<View>,
    /// The route claims no more, so nothing should be handed to it.
    retired: CancellationToken,
}

struct View {
    /// Sorted, and always with the local node.
    nodes: Vec<Node>,
    read_at: Option<Instant>,
    /// Hand-offs that their nodes' loads may not show yet.
    picks: Vec<(NodeId, usize)>,
    picks_since: Instant,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Freshness {
    Now,
    Recent,
}

impl Peers {
    pub(super) fn new(local: &Node) -> Self {
        let view = View {
            nodes: vec![local.clone()],
            read_at: None,
            picks: Vec::new(),
            picks_since: Instant::now(),
        };
        Self { view: Mutex::new(view), retired: CancellationToken::new() }
    }

    pub(super) fn retire(&self) {
        self.retired.cancel();
    }

    pub(super) fn is_retired(&self) -> bool {
        self.retired.is_cancelled()
    }

    pub(super) fn may_have_rivals(&self, station: &Station) -> bool {
        station.shared.config.standalone || self.view.lock().nodes.len() > 1
    }

    pub(super) fn picked(&self, node: &NodeId) {
        let mut view = self.view.lock();
        match view.picks.iter_mut().find(|(picked, _)| picked == node) {
            Some((_, count)) => *count += 1,
            None => view.picks.push((node.clone(), 1)),
        }
    }

    /// The nodes as last read, with their loads brought up to date as far as this worker can.
    pub(super) fn last_view(&self, station: &Station) -> Vec<Node> {
        let view = self.view.lock();
        let mut nodes = view.nodes.clone();
        for node in &mut nodes {
            let picks =
                view.picks.iter().find(|(picked, _)| picked == node.id()).map_or(0, |(_, count)| *count);
            let is_local = node.id() == station.node();
            node.set_load(if is_local { station.slots.running() } else { node.load().saturating_add(picks) });
        }
        nodes
    }
}

/// The live nodes, the local one included.
pub(super) async fn view(station: &Station, freshness: Freshness) -> Result<Vec<Node>, StoreError> {
    let is_recent = station.peers.view.lock().read_at.is_some_and(|read_at| read_at.elapsed() < RECENT);
    // On paused time a view never ages, however much happens.
    if freshness == Freshness::Now || !is_recent || station.client().capabilities.lossless {
        update(station, &NodeUpdate::Read).await?;
    }
    Ok(station.peers.last_view(station))
}

async fn update(station: &Station, update: &NodeUpdate) -> Result<(), StoreError> {
    let reply = station.client().once("nodes", |store| store.nodes(station.topic(), update)).await;
    station.tally.note(Activity::Background, reply.as_ref().err());
    let others = reply?.value.into_iter().filter(|entry| entry.id != *station.node());
    let mut nodes: Vec<_> =
        others.map(|entry| decode_node(&entry)).chain([station.origin.node.clone()]).collect();
    Node::sort(&mut nodes);

    let now = Instant::now();
    let mut view = station.peers.view.lock();
    (view.nodes, view.read_at) = (nodes, Some(now));
    if now - view.picks_since >= LOAD_INTERVAL {
        (view.picks, view.picks_since) = (Vec::new(), now);
    }
    Ok(())
}

/// Says whether the node is in the list now, or need not be.
pub(super) async fn announce(station: &Station) -> bool {
    let config = &station.shared.config;
    let lifetime = if station.client().capabilities.lossless { A_CENTURY } else { config.heartbeat * 3 };
    let entry = encode_node(&station.origin.node.clone().with_load(station.slots.running()));
    config.standalone || update(station, &NodeUpdate::Announce { entry, lifetime }).await.is_ok()
}

pub(super) async fn keep(station: Arc<Station>) {
    if station.shared.config.standalone {
        return;
    }
    let mut listed = station.peers.view.lock().read_at.is_some();
    loop {
        // An announcement in flight is left to finish, so that it cannot land after the leave.
        tokio::select! {
            biased;
            () = station.shared.stopping.cancelled() => break,
            () = station.peers.retired.cancelled() => break,
            () = time_to_announce(&station, listed) => listed = announce(&station).await,
        }
    }
    let leave = NodeUpdate::Leave(station.node().clone());
    let _ = station.client().repeat("nodes", |store| store.nodes(station.topic(), &leave)).await;
}

async fn time_to_announce(station: &Station, listed: bool) {
    let heartbeat = station.shared.config.heartbeat;
    let next_beat = Instant::now() + if listed { heartbeat } else { heartbeat.min(Duration::from_secs(1)) };
    let load_changed = async {
        station.slots.load_changed.as_ref()?.notified().await;
        sleep(LOAD_INTERVAL).await;
        Some(())
    };
    tokio::select! {
        biased;
        () = sleep_until(next_beat), if !(listed && station.client().capabilities.lossless) => {}
        Some(()) = load_changed, if listed => {}
        else => std::future::pending().await,
    }
}
