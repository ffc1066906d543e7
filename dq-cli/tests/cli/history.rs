//! `history`, and what `get`, `stats` and `nodes` say of what is stuck.

use dq_harness::wait_until;
use serde_json::json;

use crate::support::{Dq, column, fields, on_both_stores};

on_both_stores!(
    four_attempts_are_shown_with_their_errors,
    get_says_where_a_message_went,
    a_hung_message_shows_its_node_and_holds_up_the_next,
);

fn four_attempts_are_shown_with_their_errors(dq: Dq) {
    dq.run("send t x --id 17").exits(0);
    let failing = "echo starting >&2; echo \"no stock on try $DQ_ATTEMPT\" >&2; exit 3";
    dq.run_with("listen t --history 1h --count 2 --retry-after 1ms --node a -- sh -c", &[failing])
        .exits(0)
        .says("no stock on try 1\n");
    let mut killed = dq.spawn("listen t --lease 200ms -- sh -c", &["kill -9 $PPID"]);
    assert_eq!(killed.wait().code(), None);
    dq.run("listen t --count 1 --node b").exits(0);

    let entries = dq.all("history t 17");
    assert_eq!(column(&entries, "attempt"), json!([1, 2, 3, 4]));
    assert_eq!(column(&entries, "outcome"), json!(["retried", "retried", "vanished", "done"]));
    let error = |attempt| format!("sh ended with exit status: 3: starting\nno stock on try {attempt}");
    assert_eq!(column(&entries, "error"), json!([error(1), error(2), null, null]));
    assert_eq!(fields(&entries[2], "id node duration_ms"), json!(["17", null, null]));
    assert!(entries[3]["node"].as_str().unwrap().starts_with('b') && entries[3]["at_ms"].is_u64());
    assert_eq!(column(&dq.all("history t --limit 2"), "attempt"), json!([4, 3]));
    assert_eq!(column(&dq.all("history t 17 --limit 2"), "attempt"), json!([3, 4]));
    dq.run("history t 17").exits(0).prints("vanished").prints("no stock on try 2").fits();
}

fn get_says_where_a_message_went(dq: Dq) {
    dq.run("get t a").exits(1).says("not found").says("keeps no history");
    dq.run("history t").exits(0).says("--history");
    for id in ["parked", "parked-too"] {
        dq.run(&format!("send t x --id {id}")).exits(0);
    }
    dq.run("listen t --history 1h --count 2 --retries 0 -- false").exits(0);
    dq.run("send t x --id cancelled").exits(0);
    dq.run("get t cancelled").exits(0).prints("why         the topic has no worker\n");
    assert_eq!(dq.one("get t cancelled")["blocked"], "no-worker");
    dq.run("cancel t cancelled").exits(0);

    let copies = dq.all("parked list t");
    let key = copies.iter().find(|copy| copy["id"] == "parked").unwrap()["key"].as_str().unwrap();
    dq.run("get t parked").exits(1).says("parked as retries-exhausted").says(key);
    assert_eq!(dq.run("get t cancelled").exits(1).says("ends with cancelled").out, "");
    dq.run("get t never").exits(1).says("no entry");
}

fn a_hung_message_shows_its_node_and_holds_up_the_next(dq: Dq) {
    dq.write("quick.toml", "heartbeat = '400ms'\ngrace = '0s'");
    dq.run("send t x --id hung").exits(0);
    let hang = "while kill -0 $PPID; do sleep 0.1; done 2>/dev/null";
    let _listener = dq.spawn("--config quick.toml listen t --concurrency 1 --node n -- sh -c", &[hang]);
    wait_until("a heartbeat names the message", || dq.one("get t hung")["running_since_ms"].is_u64());
    dq.run("get t hung").exits(0).prints("node        n").prints("since       ");
    dq.run("send t x --id next --at 1").exits(0);
    wait_until("the worker is seen to be full", || dq.one("get t next")["blocked"] == "workers-full");
    wait_until("it is listed with the message", || {
        dq.run("nodes t").exits(0).fits().out.contains("hung for ")
    });

    dq.run("send t x --after 90m").exits(0);
    let stats = dq.one("stats t --ahead 1h,2h");
    assert_eq!(fields(&stats, "done_per_s failed_per_s"), json!([0.0, 0.0]));
    assert_eq!(column(stats["ahead"].as_array().unwrap(), "count"), json!([0, 1]));
    wait_until("stats counts the worker", || dq.one("stats t")["workers"] == 1);
    dq.run("stats --ahead 1h,2h").exits(0).prints("WORKERS").prints("0 by 1h, then 1 by 2h").fits();
}
