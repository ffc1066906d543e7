//! Learning of work: from hints, and from the safety polls that make up for lost ones.

use std::sync::Arc;

use futures::StreamExt;
use tokio::time::{Instant, sleep};

use super::outlook::Known;
use super::station::Station;
use super::tally::Activity;
use crate::settings::WorkerConfig;
use crate::store::{Hint, Reply, Timed, Timestamp};

/// A safety poll may take one part in this many of the time, as when an old snapshot slows Postgres down.
const POLL_SPACING: u32 = 20;

pub(super) async fn keep(station: Arc<Station>) {
    let follow = async {
        if let Err(panic) = crate::panics::catch_async(follow_hints(&station)).await {
            tracing::error!(topic = %station.topic(), error = ?panic, "the store's hints panicked; polling instead");
        }
    };
    let watch = futures::future::join(follow, poll_for_safety(&station));
    station.shared.stopping.run_until_cancelled(watch).await;
}

async fn follow_hints(station: &Station) {
    let mut hints = station.client().store.watch(station.topic());
    while let Some(hint) = hints.next().await {
        station.outlook.tell(match hint {
            Hint::Due(due) => Known::due_at(due),
            Hint::Assigned(node) if node == *station.node() => Known::ASSIGNMENTS,
            Hint::Assigned(_) => Known::NOTHING,
            Hint::LookNow if station.client().capabilities.lossless => {
                // Exact times let tick schedulers sleep through idle ticks; a guess would cost them one.
                let _ =
                    look(station).await.inspect_err(|_| station.outlook.tell(Known::due_at(Timestamp::MIN)));
                Known::ASSIGNMENTS
            }
            Hint::LookNow => Known { has_assignments: true, ..Known::due_at(Timestamp::MIN) },
        });
        tokio::task::coop::consume_budget().await;
    }
}

async fn poll_for_safety(station: &Station) {
    loop {
        let began = Instant::now();
        let answered = look(station).await.is_ok();
        if answered && station.client().capabilities.lossless {
            return;
        }
        let spacing = if answered { began.elapsed() * POLL_SPACING } else { Default::default() };
        sleep(spacing.min(WorkerConfig::LONGEST_POLL_INTERVAL).max(station.shared.config.poll_interval))
            .await;
    }
}

/// Makes a claim of zero, and tells the outlook what it found.
async fn look(station: &Station) -> Reply<Option<Timestamp>> {
    let reply = station.claim(&station.new_claim(0)).await;
    station.tally.note(Activity::Background, reply.as_ref().err());
    let Timed { now, value } = reply?;
    // What is due may be an assignment whose hint was lost, and that must not wait for the scheduler.
    let has_assignments =
        !station.client().capabilities.lossless && value.next.is_some_and(|next| next <= now);
    let mark = value.next.map_or(Known::NOTHING.mark, |next| (next, value.tiebreak));
    station.outlook.merge(Known { earliest_due: value.next, mark, has_assignments });
    // Even with no news, the store's clock may have stepped under a sleeping poller.
    station.outlook.changed.notify_one();
    Ok(Timed::new(now, value.next))
}

pub(super) async fn nothing_is_due(stations: &[Arc<Station>]) -> bool {
    for station in stations.iter().filter(|station| !station.peers.is_retired()) {
        // Due times round up, so what was sent for "now" may be up to a millisecond ahead.
        if !look(station).await.is_ok_and(|reply| reply.value.is_none_or(|next| next > reply.now.round_up()))
        {
            return false;
        }
    }
    true
}
