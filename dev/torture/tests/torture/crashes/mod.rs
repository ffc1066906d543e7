//! Real crashes: worker processes, a server and their connections all fail under load.
//!
//! `scripts/crash` runs these tests for longer, through `DQ_CRASH_FOR` and `DQ_CRASH_SEED`.

mod fleet;
mod server;

use std::env;
use std::path::Path;
use std::time::{Duration, Instant};

use dq_torture::check::{Case, check};
use dq_torture::crash::{Backend, Load};
use dq_torture::history::FaultKind::{
    Cut, Kill, LostReply, ServerRestart, Shutdown, Stall, StalledReply, Swallow,
};
use dq_torture::history::History;

use self::fleet::Fleet;

/// Every kind of fault strikes at least once, however short `length` is. The seed chooses the limits, the calls and the
/// faults; their timing is up to the machine.
fn run(backend: Backend, length: Duration, seed: u64, directory: &Path) -> anyhow::Result<History> {
    let mut fleet = Fleet::start(backend, directory, seed);
    let load = Load::start(backend, fleet.producer_port(), directory, seed)?;
    let end = Instant::now() + length;
    fleet.suffer_each_fault(&load, None);
    while Instant::now() < end {
        fleet.suffer_each_fault(&load, Some(end));
    }
    // No later fault closes this connection, so the queue has to drain while the server waits to write.
    fleet.stall_a_reply(&load);
    load.finish(fleet.server_port(), || fleet.stop())
}

fn survives(backend: Backend) {
    let length = dq_core::parse_duration(&env::var("DQ_CRASH_FOR").unwrap_or("8s".into())).unwrap();
    let seed = env::var("DQ_CRASH_SEED").map_or(1, |seed| seed.parse().expect("a seed is a whole number"));
    println!("seed        {seed}");
    let directory = tempfile::tempdir().unwrap();
    let history = run(backend, length, seed, directory.path()).unwrap();
    history.setup.limits.iter().for_each(|(topic, limits)| println!("limits      {topic:?}: {limits:?}"));
    let report = check(&history);
    println!("{}", report.totals);
    report.violations.iter().take(20).for_each(|violation| println!("  {violation}"));
    assert!(report.violations.is_empty(), "the history is in {}", directory.keep().display());
    assert!(report.totals.messages > 0 && report.totals.deliveries > 0);
    assert!(history.setup.limits.is_empty() || report.totals.grouped > 0);
    for case in [Case::ExpiredWaiting, Case::Debounced, Case::Batch] {
        assert!(report.totals.cases.contains_key(&case), "no {case:?}");
    }
    for kind in [Kill, Shutdown, Stall, ServerRestart, Cut, Swallow, LostReply, StalledReply] {
        assert!(report.totals.faults.contains_key(&kind), "no {kind:?}");
    }
}

#[test]
fn redis_keeps_the_promises() {
    survives(Backend::Redis);
}

#[test]
fn postgres_keeps_the_promises() {
    survives(Backend::Postgres);
}
