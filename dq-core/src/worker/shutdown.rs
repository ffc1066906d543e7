//! Stopping a worker.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::OptionFuture;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tokio_util::task::TaskTracker;

use super::events::Events;
use super::pipeline::Pipeline;
use super::stop::Stop;
use crate::NodeId;

/// What became of the messages that a worker had in hand when it was shut down. None of them is lost.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct ShutdownReport {
    /// Messages given back unfinished, for another worker to take at once.
    pub handed_back: u64,
    /// Messages left until their lease ends: `hand_back` is off, or their handler blocks its thread.
    pub abandoned: u64,
    /// Messages whose settlement the store did not confirm. They may be delivered again.
    pub unconfirmed: u64,
}

impl ShutdownReport {
    /// Whether every message was settled or given back.
    pub fn is_clean(&self) -> bool {
        self.abandoned == 0 && self.unconfirmed == 0
    }
}

/// The task that takes a worker through the steps of [`Stop`].
pub(super) struct Shutdown {
    pub node: NodeId,
    pub stop: Stop,
    pub pipelines: Arc<[Pipeline]>,
    pub idled: Arc<Notify>,
    pub events: Option<Arc<Events>>,
    /// Those that end by themselves once the worker is stopping.
    pub tasks: TaskTracker,
    pub grace: Duration,
    pub store_timeout: Duration,
    pub report: Arc<OnceLock<ShutdownReport>>,
}

impl Shutdown {
    pub(super) fn spawn(self) {
        // Also if the runtime drops the task, so that no caller of `shutdown` waits for ever.
        let stopped = self.stop.stopped.clone().drop_guard();
        tokio::spawn(async move {
            self.stop.stopping.cancelled().await;
            self.run().await;
            drop(stopped);
        });
    }

    async fn run(&self) {
        let (began, unconfirmed_before) = (Instant::now(), self.sum(|one| one.counters.unconfirmed.get()));
        let _ = self.stop.aborting.run_until_cancelled(timeout(self.grace, self.until_idle())).await;
        self.stop.aborting.cancel();
        let everything_has_ended = async {
            self.tasks.wait().await;
            self.until_idle().await;
            OptionFuture::from(self.events.as_deref().map(Events::all_told)).await;
        };
        let _ = timeout(self.store_timeout, everything_has_ended).await;

        let stuck = self.sum(|one| one.slots.running().min(one.slots.unsettled()) as u64);
        let unanswered = self.sum(|one| one.slots.unsettled() as u64).saturating_sub(stuck);
        let report = ShutdownReport {
            handed_back: self.sum(|one| one.counters.handed_back_at_shutdown.get()),
            abandoned: self.sum(|one| one.counters.abandoned.get()) + stuck,
            unconfirmed: self.sum(|one| one.counters.unconfirmed.get()) - unconfirmed_before + unanswered,
        };
        self.pipelines.iter().for_each(|one| one.settler.stop_repeating());
        let ShutdownReport { handed_back, abandoned, unconfirmed } = *self.report.get_or_init(|| report);
        tracing::info!(node = %self.node, handed_back, abandoned, unconfirmed, took = ?began.elapsed(), "worker stopped");
    }

    fn sum(&self, count: impl Fn(&Pipeline) -> u64) -> u64 {
        self.pipelines.iter().map(count).sum()
    }

    async fn until_idle(&self) {
        loop {
            let idled = self.idled.notified();
            if self.pipelines.iter().all(|one| one.slots.claims_if_idle().is_some()) {
                return;
            }
            idled.await;
        }
    }
}
