//! Failures, and what an operator does about them.

use serde_json::json;

use crate::support::{Dq, column, fields, on_both_stores};

on_both_stores!(
    a_durable_at_with_retries,
    retries_follow_their_steps,
    parked_messages_go_one_by_one_or_all_at_once
);

/// As docs/command.md shows it.
fn a_durable_at_with_retries(dq: Dq) {
    dq.run_with("send jobs --id backup --after 100ms", &["cp notes.txt notes.bak"]).exits(0);
    let failed = dq.run("--json listen jobs --count 3 --retries 2 --retry-after 10ms -- sh").exits(0);
    assert_eq!(
        column(&failed.says("retrying").says("message parked").objects(), "attempt"),
        json!([1, 2, 3])
    );

    let parked = dq.one("parked list jobs");
    assert_eq!(
        fields(&parked, "id payload attempt reason"),
        json!(["backup", "cp notes.txt notes.bak", 3, "retries-exhausted"])
    );
    assert!(parked["error"].as_str().unwrap().starts_with("sh ended with exit status: 1: cp: "), "{parked}");
    assert!(parked["due_ms"].as_u64().unwrap() < parked["parked_ms"].as_u64().unwrap());
    let key = parked["key"].as_str().unwrap();
    dq.run("parked list jobs").exits(0).prints(key).prints("retries-exhausted").prints("sh ended");

    dq.write("notes.txt", "precious");
    assert_eq!(dq.one(&format!("parked replay jobs {key}"))["id"], "backup");
    assert_eq!(dq.one("listen jobs --count 1 -- sh")["attempt"], 1);
    assert_eq!((dq.read("notes.bak").as_str(), dq.counts("jobs")), ("precious", [0; 4]));
}

fn retries_follow_their_steps(dq: Dq) {
    dq.one("send t x --id a");
    let failed = dq.all("listen t --count 3 --retry-after 0s,10ms,100h -- false");
    assert_eq!(column(&failed, "attempt"), json!([1, 2, 3]));
    let delay = dq.one("get t a")["due_ms"].as_u64().unwrap() - failed[2]["due_ms"].as_u64().unwrap();
    assert!((80..=100).contains(&(delay / 3_600_000)), "{delay} ms");
    dq.run("listen t --count 0 --retry-after 0,5s").exits(0).says("one delay of 500ms");
}

fn parked_messages_go_one_by_one_or_all_at_once(dq: Dq) {
    dq.fill("t", 4, "old");
    dq.all("listen t --count 4 --retries 0 -- false");
    let parked = dq.all("parked list t");
    let key_of = |id: &str| parked.iter().find(|copy| copy["id"] == id).unwrap()["key"].as_str().unwrap();

    dq.run_with("parked discard t", &[key_of("0")]).exits(0);
    dq.one("send t new --id 1");
    dq.run_with("parked replay t", &[key_of("1")]).exits(1).says("a live message has its id");
    assert_eq!(dq.one("parked replay t --all"), json!({"replayed": 2, "skipped": 1}));
    assert_eq!(dq.run("parked discard t --all").exits(0).out, "discarded 1\n");
    assert_eq!((dq.all("list t").len(), dq.all("parked list t").len()), (3, 0));
    assert_eq!(dq.one("get t 1")["payload"], "new");
}
