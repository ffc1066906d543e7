//! A primary and a replica under three sentinels.

use std::time::Duration;

use super::{FAILURE_TIMEOUT, RedisServer};
use crate::wait_until;

pub(crate) const SERVICE: &str = "dq";

/// What a client needs to find a primary through Sentinel.
#[derive(Debug, Clone)]
pub struct Sentinels {
    /// The name under which the primary is watched.
    pub service: String,
    /// Every sentinel's `host:port`.
    pub addresses: Vec<String>,
}

/// A private primary and replica (servers 0 and 1, at first in that order) under three sentinels.
///
/// A silent primary is replaced after three seconds.
#[derive(Debug)]
pub struct RedisSentinel {
    sentinels: [RedisServer; 3],
    servers: [RedisServer; 2],
}

impl RedisSentinel {
    /// Starts the set, and waits until it could fail over.
    pub fn start() -> Self {
        Self::start_with_timeout(FAILURE_TIMEOUT)
    }

    pub(crate) fn start_with_timeout(timeout: Duration) -> Self {
        let primary = RedisServer::start();
        let (port, timeout) = (primary.port(), timeout.as_millis());
        let replica = RedisServer::start_with(&["--replicaof", "127.0.0.1", &port.to_string()]);
        // Sentinels that miss the replica at their start look again only after ten seconds.
        primary.wait_until_copied_to(&replica);
        let config = format!(
            "sentinel monitor {SERVICE} 127.0.0.1 {port} 2\n\
             sentinel down-after-milliseconds {SERVICE} {timeout}\n\
             sentinel failover-timeout {SERVICE} 5000\n"
        );
        let sentinels = std::array::from_fn(|_| RedisServer::start_sentinel(&config));
        for sentinel in &sentinels {
            wait_until("the sentinel knows the replica and its peers", || {
                sentinel.cli(&["INFO", "sentinel"]).contains("slaves=1,sentinels=3")
            });
        }
        Self { sentinels, servers: [primary, replica] }
    }

    /// Where a client finds the set.
    pub fn sentinels(&self) -> Sentinels {
        let addresses = self.sentinels.iter().map(RedisServer::address).collect();
        Sentinels { service: SERVICE.to_owned(), addresses }
    }

    /// One of the three sentinels, to kill or restart.
    pub fn sentinel_mut(&mut self, index: usize) -> &mut RedisServer {
        &mut self.sentinels[index]
    }

    /// One of the two servers, to run commands on.
    pub fn server(&self, index: usize) -> &RedisServer {
        &self.servers[index]
    }

    /// One of the two servers, to kill or restart.
    pub fn server_mut(&mut self, index: usize) -> &mut RedisServer {
        &mut self.servers[index]
    }

    /// The index of the server that the first live sentinel calls the primary.
    pub fn primary(&self) -> usize {
        self.opinions().next().expect("no sentinel is up")
    }

    /// The index of the replica, once it holds all that the primary has acknowledged.
    pub fn synced_replica(&self) -> usize {
        let primary = self.primary();
        self.servers[primary].wait_until_copied_to(&self.servers[1 - primary]);
        1 - primary
    }

    /// Kills the primary once the replica has caught up, and waits until that has taken over.
    /// Returns the killed server.
    pub fn kill_primary(&mut self) -> usize {
        let replica = self.synced_replica();
        self.servers[1 - replica].kill();
        self.wait_for_takeover(replica);
        1 - replica
    }

    /// Promotes the replica while the primary lives, and returns the new primary.
    ///
    /// The old one takes writes, and loses them, until the sentinels demote it some ten seconds later.
    pub fn fail_over(&self) -> usize {
        let replica = self.synced_replica();
        wait_until("a sentinel starts the failover", || {
            self.sentinels.iter().any(|sentinel| sentinel.ask(&["SENTINEL", "FAILOVER", SERVICE]) == "OK")
        });
        self.wait_for_takeover(replica);
        replica
    }

    fn wait_for_takeover(&self, heir: usize) {
        wait_until("the replica has taken over", || {
            self.servers[heir].is_primary() && self.opinions().all(|primary| primary == heir)
        });
    }

    /// The primary according to each live sentinel.
    fn opinions(&self) -> impl Iterator<Item = usize> {
        self.sentinels.iter().filter_map(|sentinel| {
            let address = sentinel.ask(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE]).replace('\n', ":");
            self.servers.iter().position(|server| server.address() == address)
        })
    }
}
