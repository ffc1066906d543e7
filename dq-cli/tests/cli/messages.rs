//! Sending, looking at and steering messages.

use serde_json::json;

use crate::support::{Dq, FAR_MS, column, fields, on_both_stores};

on_both_stores!(
    a_message_is_sent_replaced_moved_and_cancelled,
    tables_are_aligned_and_times_relative,
    a_series_is_registered_once,
    debounced_sends_wait_no_longer_than_their_maximum,
    a_paused_topic_gives_nothing_until_resumed,
    hostile_bytes_are_shown_inert_and_survive,
    what_is_unknown_is_empty,
);

fn a_message_is_sent_replaced_moved_and_cancelled(dq: Dq) {
    let sent = dq.one("send t first --id 17 --at 2100-01-01T00:00:00Z");
    assert_eq!(fields(&sent, "id due_ms outcome"), json!(["17", FAR_MS, "created"]));
    assert_eq!(dq.one("send t {\"n\":1.10} --id 17 --at 4102444801 --header k=a=b")["outcome"], "replaced");
    let kept = dq.one("send t third --id 17 --if-absent");
    assert_eq!(fields(&kept, "due_ms outcome"), json!([FAR_MS + 1000, "kept"]));
    assert_eq!(
        fields(&dq.one("get t 17"), "id payload due_ms status headers"),
        json!(["17", "{\"n\":1.10}", FAR_MS + 1000, "waiting", {"k": "a=b"}])
    );

    let early = dq.one("send t -5 --at 1700000000");
    assert_eq!(column(&dq.all("list t"), "id"), json!([early["id"], "17"]));
    assert_eq!(
        fields(&dq.one("stats"), "topic waiting due running parked oldest_due_ms paused at_least"),
        json!(["t", 1, 1, 0, 0, 1_700_000_000_000_u64, false, []])
    );

    assert_eq!(dq.one("reschedule t 17 --at 4102444800005")["due_ms"], FAR_MS + 5);
    dq.run("reschedule t 17 --after 0").exits(0).prints("moved 17");
    dq_harness::wait_until("both are due", || dq.counts("t") == [0, 2, 0, 0]);
    dq.run("cancel t 17").exits(0).prints("cancelled 17");
    assert_eq!(column(&dq.all("list t"), "payload"), json!(["-5"]));
}

fn tables_are_aligned_and_times_relative(dq: Dq) {
    dq.run("send t hello --id a --after 500h").exits(0).prints("created a, due ").prints("(in 20d)");
    dq.run("send t world --id longer --after 1000h").exits(0);
    assert_eq!(
        dq.run("list t").exits(0).out,
        "ID      STATUS   DUE     ATTEMPT  PAYLOAD\n\
         a       waiting  in 20d  1        hello\n\
         longer  waiting  in 41d  1        world\n"
    );
    assert_eq!(
        dq.run("stats").exits(0).out,
        "TOPIC  WAITING  DUE  RUNNING  PARKED  WORKERS\n\
         t      2        0    0        0       0\n"
    );
    dq.run("get t a").exits(0).prints("status      waiting\n").prints("payload     hello\n");
}

fn a_series_is_registered_once(dq: Dq) {
    for outcome in ["created", "kept"] {
        let sent = dq.run_with("--json send t tick --id series --repeat", &["@every 50ms"]).exits(0);
        assert_eq!(sent.objects()[0]["outcome"], outcome);
    }
    assert_eq!(column(&dq.all("listen t --count 3"), "id"), json!(["series", "series", "series"]));
    assert_eq!(dq.one("get t series")["repeat"], "@every 50ms");
}

fn debounced_sends_wait_no_longer_than_their_maximum(dq: Dq) {
    let first = dq.one("send t first --id a --debounce 1h,3h")["due_ms"].as_u64().unwrap();
    let last = dq.one("send t last --id a --debounce 3h,3h");
    assert_eq!(fields(&last, "outcome due_ms"), json!(["replaced", first + 2 * 3_600_000]));
    assert_eq!(fields(&dq.one("list t"), "payload status"), json!(["last", "waiting"]));
}

fn a_paused_topic_gives_nothing_until_resumed(dq: Dq) {
    assert_eq!(dq.one("pause t"), json!({"topic": "t", "paused": true}));
    dq.one("send t hello");
    assert!(dq.all("listen t --for 200ms").is_empty());
    assert_eq!(dq.one("stats t")["paused"], true);
    assert_eq!(dq.one("resume t")["paused"], false);
    assert_eq!(dq.one("listen t --count 1")["payload"], "hello");
}

fn hostile_bytes_are_shown_inert_and_survive(dq: Dq) {
    dq.feed("send t - --id x --header k=\u{1b}[2J", b"\x1b[2J\xc2\x9b\x7f\xff\n").exits(0);
    for line in ["list t", "get t x", "--json list t", "--json get t x"] {
        let shown = dq.run(line).exits(0).prints("[2J").out;
        assert!(!shown.contains(|c: char| c.is_control() && c != '\n'), "{shown:?}");
    }
    let stored = dq.one("get t x");
    assert_eq!(stored["payload_base64"], "G1sySsKbf/8K");
    dq.feed("import copy -", json!({"payload_base64": stored["payload_base64"]}).to_string()).exits(0);
    assert_eq!(dq.one("listen copy --count 1")["payload_base64"], "G1sySsKbf/8K");
    dq.run("listen t --count 1").exits(0).prints(r"\u{1b}[2J\u{9b}\u{7f}\xff\n");
}

pub(crate) fn what_is_unknown_is_empty(dq: Dq) {
    assert_eq!(dq.one("resume t")["paused"], false);
    for line in ["stats", "list t", "nodes t", "parked list t"] {
        assert!(dq.all(line).is_empty(), "{line}");
    }
    assert_eq!(dq.counts("t"), [0; 4]);
    for line in [
        "get t x",
        "cancel t x",
        "reschedule t x --after 1s",
        "trigger t x",
        "parked replay t x",
        "parked discard t x",
    ] {
        assert_eq!(dq.run(line).exits(1).says("not found").out, "");
    }
    assert_eq!(dq.one("parked replay t --all")["replayed"], 0);
    assert_eq!(dq.one("parked discard t --all")["discarded"], 0);
}
