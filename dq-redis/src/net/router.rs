//! Sends a command to its slot's primary. It is sent again only after an answer that says it did not run.

use std::sync::Arc;
use std::time::Duration;

use dq_core::{Result, StoreError};
use redis::{Cmd, Value};
use tokio_util::task::AbortOnDropHandle;

use super::cluster::Cluster;
use super::dial::Dialer;
use super::routes::{Server, sole_owner};
use super::sentinel::Sentinels;
use super::{Deployment, Failure, Lane, Slot, Target, Timeouts, Topology};

/// How often one call follows a redirection, or waits for a slot that is on the move.
const MAX_DETOURS: u32 = 8;
const MOVE_PAUSE: Duration = Duration::from_millis(10);

pub(crate) struct Router {
    topology: Arc<Topology>,
    _follower: Option<AbortOnDropHandle<()>>,
}

impl Router {
    /// Finds the primaries, and starts to follow their changes.
    pub(crate) async fn discover(target: &Target, timeouts: Timeouts) -> Result<Self> {
        let dialer = Dialer::new(target, timeouts)?;
        let topology = Arc::new(Topology::new(dialer, target.deployment == Deployment::Cluster));
        let follower = match &target.deployment {
            Deployment::Single => {
                topology.update(target.seeds.iter().cloned().flat_map(sole_owner).collect());
                None
            }
            Deployment::Cluster => {
                let mut cluster = Cluster::new(Arc::clone(&topology), target.seeds.clone());
                cluster.refresh().await?;
                Some(tokio::spawn(cluster.follow()))
            }
            Deployment::Sentinel(primary) => {
                let sentinels = Sentinels::new(Arc::clone(&topology), target, primary);
                sentinels.refresh().await?;
                Some(tokio::spawn(sentinels.follow()))
            }
        };
        Ok(Self { topology, _follower: follower.map(AbortOnDropHandle::new) })
    }

    pub(crate) fn topology(&self) -> Arc<Topology> {
        Arc::clone(&self.topology)
    }

    pub(crate) fn is_cluster(&self) -> bool {
        self.topology.clustered
    }

    pub(crate) async fn send(&self, slot: Slot, lane: Lane, command: &Cmd) -> Result<Value, Failure> {
        let mut server = self.owner(slot)?;
        let mut reply = self.send_to(&server, lane, command, false).await;
        for detour in 1..=MAX_DETOURS {
            let Some(failure) = reply.as_ref().err().filter(|_| self.is_cluster()) else { break };
            let asking = failure.reply("ASK");
            if let Some(redirection) = asking.or(failure.reply("MOVED")) {
                let Some((host, port)) = destination(redirection) else { break };
                server = self.topology.server(&server.address.neighbour(host, port));
            } else if failure.reply("TRYAGAIN").is_some() {
                tokio::time::sleep(MOVE_PAUSE * detour).await;
                server = self.owner(slot)?;
            } else {
                break;
            }
            reply = self.send_to(&server, lane, command, asking.is_some()).await;
        }
        reply
    }

    fn owner(&self, slot: Slot) -> Result<Arc<Server>, StoreError> {
        self.topology.routes().owner(slot).cloned().ok_or_else(|| {
            self.topology.request_refresh();
            StoreError::unavailable("no node of the Redis Cluster serves the topic's slot")
        })
    }

    async fn send_to(
        &self,
        server: &Server,
        lane: Lane,
        command: &Cmd,
        asking: bool,
    ) -> Result<Value, Failure> {
        let reply = match server.connection(lane).await {
            Ok(connection) if asking => connection.send_pair(redis::cmd("ASKING"), command.clone(), 2).await,
            Ok(connection) => connection.send(command).await,
            Err(error) => Err(error.into()),
        };
        if reply.as_ref().is_err_and(Failure::suggests_stale_routes) {
            self.topology.request_refresh();
        }
        reply
    }
}

/// Reads `3999 host:6381`.
fn destination(redirection: &str) -> Option<(&str, u16)> {
    let (host, port) = redirection.split_once(' ')?.1.rsplit_once(':')?;
    Some((host, port.parse().ok()?))
}
