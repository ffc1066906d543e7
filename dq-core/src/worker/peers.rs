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
pub(super) const RECENT: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(1);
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
    /// Nodes that went missing while the list was out of reach, and until when they may be on their way back.
    awaited: Vec<(NodeId, Instant)>,
}

impl View {
    fn renew(&mut self, nodes: Vec<Node>, station: &Station) {
        let (now, config) = (Instant::now(), &station.shared.config);
        let beats_regularly = !config.standalone && !station.client().capabilities.lossless;
        if beats_regularly && self.read_at.is_some_and(|read_at| now - read_at > config.heartbeat * 3 / 2) {
            let until = now + station.client().timeout + LONGEST_RETRY;
            self.awaited.extend(self.nodes.iter().map(|node| (node.id().clone(), until)));
        }
        self.awaited.retain(|(id, until)| now < *until && nodes.iter().all(|node| node.id() != id));
        (self.nodes, self.read_at) = (nodes, Some(now));
        if now - self.picks_since >= LOAD_INTERVAL {
            (self.picks, self.picks_since) = (Vec::new(), now);
        }
    }
}

impl Peers {
    pub(super) fn new(local: &Node) -> Self {
        let view = View {
            nodes: vec![local.clone()],
            read_at: None,
            picks: Vec::new(),
            picks_since: Instant::now(),
            awaited: Vec::new(),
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
    fn last_view(&self, station: &Station) -> Vec<Node> {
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

/// The live nodes, the local one included, or the last that were known.
pub(super) async fn recent_view(station: &Station) -> Vec<Node> {
    let is_recent = station.peers.view.lock().read_at.is_some_and(|read_at| read_at.elapsed() < RECENT);
    // On paused time a view never ages, however much happens.
    if !is_recent || station.client().capabilities.lossless {
        let _ = update(station, &NodeUpdate::Read).await;
    }
    station.peers.last_view(station)
}

/// The nodes that are live now, unless some may be missing: entries lapse in an outage, and come back one by one.
pub(super) async fn whole_view(station: &Station) -> Option<Vec<Node>> {
    update(station, &NodeUpdate::Read).await.ok()?;
    let is_whole = station.peers.view.lock().awaited.is_empty();
    is_whole.then(|| station.peers.last_view(station))
}

async fn update(station: &Station, update: &NodeUpdate) -> Result<(), StoreError> {
    let reply = station.client().once("nodes", |store| store.nodes(station.topic(), update)).await;
    station.tally.note(Activity::Background, reply.as_ref().err());
    let others = reply?.value.into_iter().filter(|entry| entry.id != *station.node());
    let mut nodes: Vec<_> =
        others.map(|entry| decode_node(&entry)).chain([station.origin.node.clone()]).collect();
    Node::sort(&mut nodes);
    station.peers.view.lock().renew(nodes, station);
    Ok(())
}

/// Says whether the node is in the list now, or need not be.
pub(super) async fn announce(station: &Station) -> bool {
    let config = &station.shared.config;
    let lifetime = if station.client().capabilities.lossless { A_CENTURY } else { config.heartbeat * 3 };
    let entry = encode_node(&station.origin.node.clone().with_load(station.slots.running()));
    config.standalone || update(station, &NodeUpdate::Announce { entry, lifetime }).await.is_ok()
}

/// Keeps the node listed until its route ends. Says whether others may then still have it in their views.
pub(super) async fn keep(station: Arc<Station>) -> bool {
    if station.shared.config.standalone {
        return false;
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
    let others = station.client().repeat("nodes", |store| store.nodes(station.topic(), &leave)).await;
    !station.client().capabilities.lossless && others.is_ok_and(|others| !others.value.is_empty())
}

async fn time_to_announce(station: &Station, listed: bool) {
    let heartbeat = station.shared.config.heartbeat;
    let next_beat = Instant::now() + if listed { heartbeat } else { heartbeat.min(LONGEST_RETRY) };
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
