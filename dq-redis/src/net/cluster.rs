//! Learns from a Redis Cluster which primary has which slots.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use dq_core::StoreError;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use redis::{FromRedisValue, Value};
use tokio::time::{sleep, timeout};

use super::routes::Owners;
use super::{Address, Topology};

/// The longest and the shortest time between two refreshes. Failed calls and redirections ask for one.
const MAX_AGE: Duration = Duration::from_secs(30);
const MIN_AGE: Duration = Duration::from_millis(100);

/// How long a node has to answer before the next is asked as well.
const HEAD_START: Duration = Duration::from_millis(200);

pub(super) struct Cluster {
    topology: Arc<Topology>,
    seeds: Vec<Address>,
    /// The seeds, and every primary and replica last heard of.
    nodes: Vec<Address>,
    /// Each refresh starts at another node, so that one with a stale view cannot mislead for long.
    turn: usize,
}

#[derive(Default)]
struct View {
    owners: Owners,
    nodes: BTreeSet<Address>,
}

impl Cluster {
    pub(super) fn new(topology: Arc<Topology>, seeds: Vec<Address>) -> Self {
        Self { topology, nodes: seeds.clone(), seeds, turn: 0 }
    }

    pub(super) async fn follow(mut self) {
        loop {
            sleep(MIN_AGE).await;
            let _ = timeout(MAX_AGE, self.topology.refresh_requested()).await;
            if let Err(error) = self.refresh().await {
                tracing::debug!(%error, "cannot refresh the slots of the Redis Cluster");
            }
        }
    }

    pub(super) async fn refresh(&mut self) -> Result<(), StoreError> {
        let first = self.turn.checked_rem(self.nodes.len()).unwrap_or(0);
        self.nodes.rotate_left(first);
        self.turn = self.turn.wrapping_add(1);
        let mut view = self.first_view().await?;
        view.nodes.extend(self.seeds.iter().cloned());
        self.nodes = view.nodes.into_iter().collect();
        self.topology.update(view.owners);
        Ok(())
    }

    async fn first_view(&self) -> Result<View, StoreError> {
        let mut answers: FuturesUnordered<_> =
            (0..).zip(&self.nodes).map(|(place, node)| self.ask(node, HEAD_START * place)).collect();
        let mut failure = StoreError::unavailable("no node of the Redis Cluster is known");
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(view) => return Ok(view),
                // A refusal, such as of the password, tells more than a node that is down.
                Err(error) if failure.is_transient() => failure = error,
                Err(_) => {}
            }
        }
        Err(failure)
    }

    async fn ask(&self, node: &Address, wait: Duration) -> Result<View, StoreError> {
        sleep(wait).await;
        let connection = self.topology.dialer.dial(node, drop).await?;
        let reply =
            connection.send(redis::cmd("CLUSTER").arg("SLOTS")).await.map_err(|failure| {
                match failure.reply("ERR") {
                    Some(why) => {
                        StoreError::refused(format!("Redis at {node} is not part of a cluster: {why}"))
                    }
                    None => failure.into(),
                }
            })?;
        read_view(node, reply).filter(|view| !view.owners.is_empty()).ok_or_else(|| {
            StoreError::unavailable(format!("Redis at {node} knows of no node that serves a slot"))
        })
    }
}

/// Reads `CLUSTER SLOTS`: for each range its first and last slot, its primary, and its replicas.
fn read_view(asked: &Address, reply: Value) -> Option<View> {
    let mut view = View::default();
    for range in reply.as_sequence()? {
        let [first, last, primary, replicas @ ..] = range.as_sequence()? else { return None };
        let slots = u16::from_redis_value_ref(first).ok()?..=u16::from_redis_value_ref(last).ok()?;
        view.nodes.extend(replicas.iter().chain([primary]).filter_map(|node| read_node(asked, node)));
        view.owners.extend(read_node(asked, primary).map(|primary| (slots, primary)));
    }
    Some(view)
}

fn read_node(asked: &Address, node: &Value) -> Option<Address> {
    let [host, port, ..] = node.as_sequence()? else { return None };
    let host = Option::<String>::from_redis_value_ref(host).ok()?.unwrap_or_default();
    let port = u16::from_redis_value_ref(port).ok()?;
    (host != "?").then(|| asked.neighbour(&host, port))
}
