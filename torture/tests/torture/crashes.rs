use std::time::Duration;

use dq_torture::check::check;
use dq_torture::crash::{Backend, Crash};
use dq_torture::history::FaultKind::{Cut, Kill, LostReply, ServerRestart, Shutdown, Stall, Swallow};

fn survives(backend: Backend) {
    let (program, directory) = (env!("CARGO_BIN_EXE_dq-torture").as_ref(), tempfile::tempdir().unwrap());
    let crash =
        Crash { backend, length: Duration::from_secs(8), seed: 1, program, directory: directory.path() };
    let report = check(&crash.run().unwrap());
    assert_eq!(report.violations, [], "the history is in {}", directory.keep().display());
    assert!(report.totals.messages > 0 && report.totals.deliveries > 0, "{}", report.totals);
    for kind in [Kill, Shutdown, Stall, ServerRestart, Cut, Swallow, LostReply] {
        assert!(report.totals.faults.contains_key(&kind), "no {kind:?} in:\n{}", report.totals);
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
