//! The simulation: producers and workers on paused time, each behind its own faults, on one memory store.

mod cluster;
mod link;
mod scenario;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use futures::future::{join, join_all};
use parking_lot::Mutex;
use tokio::time::sleep;

use self::cluster::Cluster;
use self::scenario::Scenario;
use crate::check::{Totals, Violation, check};
use crate::history::History;
use crate::workload::millis;

/// How long the queue may take to drain once the faults have stopped.
const PATIENCE: Duration = Duration::from_secs(120);

/// Runs one seed. The same seed always gives the same history. One in five has no faults, and one in three no
/// groups, priorities or limits. Expiry, debounce, triggers and batches are each in about half.
pub fn simulate(seed: u64) -> History {
    run(seed, true)
}

/// Runs one seed on a store that accepts every late put and removal, which breaks a promise in some seeds.
pub fn simulate_without_fence(seed: u64) -> History {
    run(seed, false)
}

fn run(seed: u64, is_fenced: bool) -> History {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let mut random = Rng::with_seed(seed);
    let scenario = Scenario::draw(seed, &mut random);
    runtime.expect("cannot start a runtime").block_on(play(scenario, is_fenced, random))
}

async fn play(scenario: Scenario, is_fenced: bool, mut random: Rng) -> History {
    let mut cluster = Cluster::start(scenario.clone(), is_fenced, random.fork()).await;
    let producers = [cluster.producer(), cluster.producer()];
    let calls: Vec<_> = (1..=scenario.calls)
        .map(|number| {
            // Calls come in bursts, so that they share batches and race.
            let start = millis(&mut random, 0..=8) * 25 + scenario.length * number / scenario.calls;
            let call = producers[random.usize(..producers.len())].clone().act(number.into(), random.fork());
            tokio::spawn(async move {
                sleep(Duration::from_millis(start.as_millis() as u64 / 25 * 25)).await;
                call.await;
            })
        })
        .collect();
    for call in join(join_all(calls), cluster.suffer()).await.0 {
        call.expect("a producer panicked");
    }
    cluster.heal();
    if scenario.has_faults {
        sleep(scenario.setup.linger).await;
    }
    cluster.inspector().drain(PATIENCE).await.expect("the inspector meets no faults");
    History { setup: scenario.setup, entries: cluster.journal.take() }
}

/// What many seeds came to.
#[derive(Debug, Default)]
pub struct Campaign {
    /// The sum over all seeds.
    pub totals: Totals,
    /// The seeds that broke a rule, lowest first.
    pub failures: Vec<(u64, Vec<Violation>)>,
}

/// Runs and checks `seeds` on all cores, and begins no more once `most_failures` have failed.
pub fn campaign(seeds: Range<u64>, most_failures: usize) -> Campaign {
    let (next, campaign) = (AtomicU64::new(seeds.start), Mutex::new(Campaign::default()));
    let work = || {
        while campaign.lock().failures.len() < most_failures {
            let seed = next.fetch_add(1, Relaxed);
            if !seeds.contains(&seed) {
                break;
            }
            let report = std::panic::catch_unwind(|| check(&simulate(seed)));
            let report = report.unwrap_or_else(|_| panic!("seed {seed} panicked"));
            let mut campaign = campaign.lock();
            campaign.totals.add(&report.totals);
            if !report.violations.is_empty() {
                campaign.failures.push((seed, report.violations));
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let mut campaign = campaign.into_inner();
    campaign.failures.sort_by_key(|(seed, _)| *seed);
    campaign
}
