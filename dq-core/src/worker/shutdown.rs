//! Stopping a worker.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::TaskTracker;

use super::dispatch::{Dispatcher, Haul};
use super::peers::RECENT;
use super::station::{Shared, Station};
use crate::store::{MAX_BATCH, Scope, Timed};

const BETWEEN_LAST_LOOKS: Duration = Duration::from_millis(50);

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

/// `tasks` are those that end by themselves once the worker is stopping.
pub(super) async fn await_and_run(
    shared: Arc<Shared>,
    stations: Vec<Arc<Station>>,
    tasks: TaskTracker,
    store_timeout: Duration,
) {
    // Also if the runtime drops this task, so that no caller of `shutdown` waits for ever.
    let _closing = shared.closed.clone().drop_guard();
    shared.stopping.cancelled().await;
    let sum = |count: fn(&Station) -> u64| stations.iter().map(|station| count(station)).sum::<u64>();
    let unconfirmed_before = sum(|station| station.tally.unconfirmed.load(Relaxed));

    let began = Instant::now();
    let all_is_settled = timeout(shared.config.grace, until_quiet(&shared, &stations));
    let _ = shared.aborting.run_until_cancelled(all_is_settled).await;
    shared.aborting.cancel();
    let everything_has_ended = async {
        tasks.wait().await;
        until_quiet(&shared, &stations).await;
    };
    let _ = timeout(store_timeout, everything_has_ended).await;

    let stuck = sum(|station| station.slots.running().min(station.slots.held()) as u64);
    let unanswered = sum(|station| station.slots.held() as u64).saturating_sub(stuck);
    let report = ShutdownReport {
        handed_back: sum(|station| station.tally.handed_back_at_shutdown.load(Relaxed)),
        abandoned: sum(|station| station.tally.abandoned.load(Relaxed)) + stuck,
        unconfirmed: sum(|station| station.tally.unconfirmed.load(Relaxed)) - unconfirmed_before + unanswered,
    };
    let ShutdownReport { handed_back, abandoned, unconfirmed } = *shared.report.get_or_init(|| report);
    tracing::info!(node = %shared.node.id(), handed_back, abandoned, unconfirmed, took = ?began.elapsed(), "worker stopped");
}

/// Others hand messages to a node that has left until they renew their views. Those would wait out their assignment.
pub(super) async fn give_back_latecomers(mut dispatcher: Dispatcher) {
    let station = dispatcher.station.clone();
    let last_look = Instant::now() + RECENT + BETWEEN_LAST_LOOKS;
    while !station.shared.closed.is_cancelled() {
        let (claim, sent) = (station.new_claim(MAX_BATCH).with_scope(Scope::Assigned), Instant::now());
        let Ok(Timed { now, value: claimed }) = station.claim(&claim).await else { return };
        let is_full = claim.is_filled_by(&claimed.records);
        dispatcher
            .dispatch(Haul { records: claimed.records, token: claim.token, sent, now, round: None })
            .await;
        if sent >= last_look {
            return;
        }
        if !is_full {
            sleep(BETWEEN_LAST_LOOKS).await;
        }
    }
}

async fn until_quiet(shared: &Shared, stations: &[Arc<Station>]) {
    loop {
        let quieter = shared.quieter.notified();
        if stations.iter().all(|station| station.slots.quiet_since().is_some()) {
            return;
        }
        quieter.await;
    }
}
