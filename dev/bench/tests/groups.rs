//! The scenarios with groups and limits pass their own checks, at small sizes on the memory store.

use serde_json::Value;

#[track_caller]
fn run(scenario: &str, options: &str) -> Value {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_dq-bench"));
    let output = command.args([scenario, "-"]).args(options.split(' ')).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn groups_drain_in_order_beside_blocked_messages() {
    for (cause, started) in [("pause", 0), ("concurrency", 1), ("time", 0)] {
        let line = run("drain", &format!("--n 500 --groups 7 --ordered --blocked 1200 --blocked-by {cause}"));
        let figures = ["handled", "out_of_order", "blocked_started", "blocked_left"].map(|name| &line[name]);
        assert_eq!(figures, [500, 0, started, 1200]);
    }
}

#[test]
fn every_message_but_a_groups_first_has_a_gap() {
    assert_eq!(run("gap", "--n 60 --groups 3")["gaps"], 57);
}

#[test]
fn a_backlog_keeps_to_its_rate() {
    let line = run("rate-limit", "--rate 200 --secs 0.5");
    assert_eq!((line["handled"].as_u64(), line["burst"].as_f64()), (Some(100), Some(5.0)));
}
