//! Running routes.
//!
//! Each route of a worker is a [`Station`](station::Station) with four tasks:
//!
//! - `lookout` turns hints and safety polls into an `outlook`: when there may be work.
//! - `poll` asks the scheduler when to claim, claims as `pace` allows, and has `dispatch` send each `job` on its way: to
//!   `run`, perhaps by way of `quarantine`; through `place` or `everywhere` to other nodes; or straight to `settle`.
//! - `lease` extends the leases of running jobs.
//! - `peers` keeps the worker in the topic's node list.

#![expect(clippy::vec_box, reason = "a job is large, and stays in its box from claim to settlement")]

mod builder;
mod decision;
mod dispatch;
mod everywhere;
mod health;
mod job;
mod lease;
mod lookout;
mod outlook;
mod pace;
mod peers;
mod place;
mod poll;
mod quarantine;
mod run;
mod series;
mod settle;
mod shutdown;
mod slots;
mod station;
mod tally;
mod timer;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use self::builder::WorkerBuilder;
pub use self::health::{Health, RouteHealth, WorkerState};
pub(crate) use self::lease::Hold;
pub use self::shutdown::ShutdownReport;
use self::station::{Shared, Station};
use crate::Node;

/// Runs handlers until it is shut down. No error of the store ends it: it backs off, and [`health`](Self::health)
/// says why.
///
/// Clones are handles on the same worker. Dropping the last one is a shutdown with no grace, so keep it.
///
/// ```
/// use dq_memory::{Delivery, MemoryStore, Queue, Topic};
///
/// const JOBS: Topic<u32> = Topic::new("jobs");
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() -> dq_memory::Result<()> {
/// let queue = Queue::new(MemoryStore::new());
/// let worker = queue.worker().route(JOBS.handle(|_: Delivery<u32>| async { Ok(()) })).start().await?;
/// assert!(worker.health().is_ok());
///
/// let report = worker.shutdown().await;
/// assert!(report.is_clean());
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use = "a worker stops when it is dropped"]
pub struct Worker(Arc<Handle>);

struct Handle {
    shared: Arc<Shared>,
    stations: Vec<Arc<Station>>,
}

impl Handle {
    fn stop_without_grace(&self) {
        self.shared.stopping.cancel();
        self.shared.aborting.cancel();
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.stop_without_grace();
    }
}

impl Worker {
    /// Stops the worker gracefully.
    ///
    /// It leaves the node list, stops claiming, gives back what has not started, and
    /// [signals](crate::Meta::interrupted) running handlers, whose leases it keeps extending. When the grace ends it
    /// drops those that are left and gives their messages back, in their old place and at no cost in attempts. It
    /// returns within the grace plus one store timeout. Every caller gets the same report.
    ///
    /// Among other workers it takes at least 300 ms, in which it gives back what they still hand it. The memory store
    /// needs no such wait.
    pub async fn shutdown(&self) -> ShutdownReport {
        let shared = &self.0.shared;
        shared.stopping.cancel();
        shared.closed.cancelled().await;
        shared.report.get().cloned().unwrap_or_default()
    }

    /// As [`shutdown`](Self::shutdown) with no grace: running handlers are dropped, and their messages given back.
    /// It also cuts short a shutdown that is under way, as a second Ctrl-C should.
    pub async fn shutdown_now(&self) -> ShutdownReport {
        self.0.stop_without_grace();
        self.shutdown().await
    }

    /// How the worker is doing. It makes no call to the store.
    pub fn health(&self) -> Health {
        Health::of(&self.0.shared, &self.0.stations)
    }

    /// This worker's id, name and labels. Capacity and load belong to a route: [`Queue::nodes`](crate::Queue::nodes)
    /// has those.
    pub fn node(&self) -> &Node {
        &self.0.shared.node
    }

    /// For tests: waits until this worker has settled all that it took, and nothing is due on its routes.
    ///
    /// It does not wait for messages that are due later, such as retries; on paused time, sleep past those first. It
    /// ends at once on a worker that is shutting down.
    pub async fn idle(&self) {
        let Handle { shared, stations } = &*self.0;
        let activity = || stations.iter().map(|station| station.slots.quiet_since()).sum::<Option<u64>>();
        let becomes_idle = async {
            loop {
                let quieter = shared.quieter.notified();
                let before = activity();
                if before.is_some() && lookout::nothing_is_due(stations).await && activity() == before {
                    return;
                }
                // Another worker may take what is due, and that is not announced.
                let _ = tokio::time::timeout(Duration::from_millis(50), quieter).await;
            }
        };
        shared.stopping.run_until_cancelled(becomes_idle).await;
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("node", self.node().id()).finish_non_exhaustive()
    }
}
