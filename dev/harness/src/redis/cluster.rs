//! Redis Cluster, with failovers and slot migration on request.

use std::time::Duration;

use super::{FAILURE_TIMEOUT, RedisServer};
use crate::wait_until;

const SHARDS: usize = 3;
const SLOTS: usize = 16_384;

/// A private cluster of three primaries with a replica each. Nodes are named by their index, 0 to 5.
///
/// A silent primary is replaced after three seconds. Thaw a frozen node before asking the cluster anything.
#[derive(Debug)]
pub struct RedisCluster {
    nodes: Vec<RedisServer>,
    ids: Vec<String>,
}

impl RedisCluster {
    /// Starts a cluster, and waits until every node knows every other's role.
    pub fn start() -> Self {
        Self::start_with_timeout(FAILURE_TIMEOUT)
    }

    pub(crate) fn start_with_timeout(timeout: Duration) -> Self {
        let arguments = [
            ["--cluster-enabled", "yes"],
            ["--cluster-node-timeout", "3000"],
            // A replica may always take over, and stays with its shard.
            ["--cluster-replica-validity-factor", "0"],
            ["--cluster-migration-barrier", "9"],
        ];
        let nodes: Vec<_> =
            (0..2 * SHARDS).map(|_| RedisServer::start_with(arguments.as_flattened())).collect();
        let ids = nodes.iter().map(|node| node.cli(&["CLUSTER", "MYID"])).collect();
        let cluster = Self { nodes, ids };
        cluster.form();
        // Set last, since nodes gossip more often while it is short.
        for node in &cluster.nodes {
            node.order(&["CONFIG", "SET", "cluster-node-timeout", &timeout.as_millis().to_string()]);
        }
        cluster
    }

    fn form(&self) {
        for (index, node) in self.nodes.iter().enumerate() {
            node.order(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]);
        }
        for (shard, primary) in self.nodes[..SHARDS].iter().enumerate() {
            let slots = shard * SLOTS / SHARDS..(shard + 1) * SLOTS / SHARDS;
            let slots: Vec<_> = slots.map(|slot| slot.to_string()).collect();
            let command = ["CLUSTER", "ADDSLOTS"].into_iter().chain(slots.iter().map(String::as_str));
            primary.order(&command.collect::<Vec<_>>());
        }
        for (index, node) in self.nodes.iter().enumerate() {
            for other in &self.nodes[..index] {
                node.order(&["CLUSTER", "MEET", "127.0.0.1", &other.port().to_string()]);
            }
        }
        for (replica, primary) in self.nodes[SHARDS..].iter().zip(&self.ids) {
            wait_until("the replica knows its primary", || {
                replica.cli(&["CLUSTER", "REPLICATE", primary]) == "OK"
            });
        }
        self.wait_until_whole();
    }

    /// Waits until all six nodes are up, serve, and list each other with their roles.
    pub fn wait_until_whole(&self) {
        for node in &self.nodes {
            wait_until("the cluster is whole", || {
                let slots = node.ask(&["CLUSTER", "SLOTS"]);
                self.ids.iter().all(|id| slots.contains(id)) && serves(node)
            });
        }
    }

    /// Every node's `127.0.0.1:PORT`.
    pub fn addresses(&self) -> Vec<String> {
        self.nodes.iter().map(RedisServer::address).collect()
    }

    /// A node, to run commands on.
    pub fn node(&self, index: usize) -> &RedisServer {
        &self.nodes[index]
    }

    /// A node, to kill or restart.
    pub fn node_mut(&mut self, index: usize) -> &mut RedisServer {
        &mut self.nodes[index]
    }

    /// The live nodes that are primaries.
    pub fn primaries(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&index| self.nodes[index].is_primary()).collect()
    }

    /// The slot that a key hashes to.
    pub fn slot_of(&self, key: &str) -> u16 {
        let slot = self.nodes.iter().find_map(|node| node.ask(&["CLUSTER", "KEYSLOT", key]).parse().ok());
        slot.expect("no node is up")
    }

    /// The live primary that serves a slot. During a failover this waits for the new one.
    pub fn primary_of(&self, slot: u16) -> usize {
        let mut owner = None;
        wait_until("a live node owns the slot", || {
            owner = self.nodes.iter().position(|node| owns(node, slot));
            owner.is_some()
        });
        owner.expect("the slot has an owner")
    }

    /// The replica of a primary, once it holds all that the primary has acknowledged.
    pub fn synced_replica_of(&self, primary: usize) -> usize {
        let replica = (primary + SHARDS) % self.nodes.len();
        self.nodes[primary].wait_until_copied_to(&self.nodes[replica]);
        replica
    }

    /// Kills a slot's primary once its replica has caught up, and waits until that has taken over.
    /// Returns the killed node.
    pub fn kill_primary_of(&mut self, slot: u16) -> usize {
        let primary = self.primary_of(slot);
        let replica = self.synced_replica_of(primary);
        self.nodes[primary].kill();
        self.wait_for_takeover(replica, slot);
        primary
    }

    /// Swaps the roles of a slot's primary and its replica, losing no write. Returns the new primary.
    pub fn fail_over(&self, slot: u16) -> usize {
        let primary = self.primary_of(slot);
        let replica = self.synced_replica_of(primary);
        self.nodes[replica].order(&["CLUSTER", "FAILOVER"]);
        self.wait_for_takeover(replica, slot);
        wait_until("the old primary has stepped down", || !self.nodes[primary].is_primary());
        replica
    }

    fn wait_for_takeover(&self, heir: usize, slot: u16) {
        wait_until("the replica has taken over", || owns(&self.nodes[heir], slot));
        for primary in self.primaries() {
            wait_until("the cluster serves again", || serves(&self.nodes[primary]));
        }
    }

    /// Moves a slot with its keys to the primary `to`.
    pub fn migrate_slot(&self, slot: u16, to: usize) {
        self.begin_migration(slot, to);
        self.finish_migration(slot, to);
    }

    /// Marks a slot as moving to the primary `to`. Clients now get `ASK` and `TRYAGAIN` for keys that have left.
    pub fn begin_migration(&self, slot: u16, to: usize) {
        let from = self.primary_of(slot);
        self.set_slot(to, slot, "IMPORTING", from);
        self.set_slot(from, slot, "MIGRATING", to);
    }

    /// Moves up to `limit` keys of a slot whose migration has begun, and returns how many it found.
    pub fn move_keys(&self, slot: u16, to: usize, limit: usize) -> usize {
        let source = &self.nodes[self.primary_of(slot)];
        let keys = source.cli(&["CLUSTER", "GETKEYSINSLOT", &slot.to_string(), &limit.to_string()]);
        if !keys.is_empty() {
            let port = self.nodes[to].port().to_string();
            let command =
                ["MIGRATE", "127.0.0.1", &port, "", "0", "60000", "KEYS"].into_iter().chain(keys.lines());
            let reply = source.cli(&command.collect::<Vec<_>>());
            assert!(reply == "OK" || reply == "NOKEY", "cannot move the keys of slot {slot}: {reply}");
        }
        keys.lines().count()
    }

    /// Moves the remaining keys and hands the slot over. Clients now get `MOVED`.
    pub fn finish_migration(&self, slot: u16, to: usize) {
        while self.move_keys(slot, to, 100) > 0 {}
        self.set_slot(to, slot, "NODE", to);
        for primary in self.primaries() {
            self.set_slot(primary, slot, "NODE", to);
        }
    }

    fn set_slot(&self, on: usize, slot: u16, state: &str, other: usize) {
        self.nodes[on].order(&["CLUSTER", "SETSLOT", &slot.to_string(), state, &self.ids[other]]);
    }
}

fn serves(node: &RedisServer) -> bool {
    node.ask(&["CLUSTER", "INFO"]).contains("cluster_state:ok")
}

fn owns(node: &RedisServer, slot: u16) -> bool {
    const FIELDS_BEFORE_SLOTS: usize = 8;
    let table = node.ask(&["CLUSTER", "NODES"]);
    let own_line = table.lines().find(|line| line.contains("myself,master")).unwrap_or_default();
    own_line.split(' ').skip(FIELDS_BEFORE_SLOTS).any(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        matches!((first.parse(), last.parse()), (Ok(first), Ok(last)) if (first..=last).contains(&slot))
    })
}
