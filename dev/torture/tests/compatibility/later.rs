//! What the first release does with expiry, debounce, triggers and the later kinds of series.

use std::process::Stdio;

use dq_harness::wait_until;
use serde_json::{Value, json};

use crate::dq::Dq;
use crate::messages::{assert_has, due, look, take};

pub(crate) fn meet_the_old_release(old: &Dq, new: &Dq) {
    for meet in [series, triggered, triggered_while_running, expiring, debounced, expired] {
        meet(old, new);
    }
}

fn series(old: &Dq, new: &Dq) {
    for (topic, flags) in [
        ("last-day", "--repeat '* * * L,1-31 * *'"),
        ("wrapping", "--repeat '* * * * * TUE-MON'"),
        ("until", "--repeat '@every 300ms' --until 2100-01-01T00:00:00Z"),
        ("starting", "--repeat '@every 300ms' --starting 2020-01-01T00:00:00Z"),
        ("jitter", "--repeat '@every 300ms' --jitter 100ms"),
    ] {
        let send = format!("send {topic} job --id a {flags}");
        new.one(&send);
        let delivery = left_to_the_new(old, new, topic);
        assert!(due(&new.one(&format!("get {topic} a"))) > due(&delivery), "{topic} should go on");
        assert_has(&new.one(&send), json!({"outcome": "kept"}));
    }
}

fn triggered(old: &Dq, new: &Dq) {
    let beat = due(&old.one("send triggered job --id a --repeat '@every 1h'"));
    new.one("trigger triggered a");
    left_to_the_new(old, new, "triggered");
    assert_has(&look(old, new, "get triggered a"), json!({"due_ms": beat, "repeat": "@every 1h"}));
}

/// The old worker cannot settle its occurrence any more, so that runs again when its lease is over.
fn triggered_while_running(old: &Dq, new: &Dq) {
    let beat = due(&old.one("send busy job --id a --repeat '@every 1h'"));
    old.one("reschedule busy a --after 0");
    let folder = tempfile::tempdir().unwrap();
    let end = folder.path().join("end");
    let handler = format!("sh -c 'until [ -e \"$0\" ]; do sleep 0.05; done' '{}'", end.display());
    let mut listener = old.spawn(&format!("listen busy --count 1 --lease 1s -- {handler}"), Stdio::null());
    wait_until("the old listener runs it", || !listener.new_objects().is_empty());
    assert_has(&new.one("trigger busy a"), json!({"outcome": "next"}));
    std::fs::write(end, "").unwrap();
    listener.stop_despite_warnings();

    for attempt in [2, 1] {
        assert_has(&take(new, "busy"), json!({"attempt": attempt}));
    }
    assert_has(&look(old, new, "get busy a"), json!({"due_ms": beat + 3_600_000}));
}

fn expiring(old: &Dq, new: &Dq) {
    new.one("send expiring job --id a --expires-after 1h");
    left_to_the_new(old, new, "expiring");
    assert!(old.run("list expiring").is_empty());
}

fn debounced(old: &Dq, new: &Dq) {
    new.one("send debounced first --id a --debounce 1h,2h");
    let sent = new.one("send debounced last --id a --debounce 300ms,2h");
    let message = json!({"payload": "last", "attempt": 1, "due_ms": sent["due_ms"]});
    assert_has(&look(old, new, "get debounced a"), message.clone());
    assert_has(&take(old, "debounced"), message);
    assert!(new.run("list debounced").is_empty());
}

/// One expires by its route's limit, and the old release can read and replay it. The other has a limit of its own.
fn expired(old: &Dq, new: &Dq) {
    for (topic, own_limit, is_readable) in
        [("by-route", "", true), ("by-itself", "--expires-after 1h", false)]
    {
        new.one(&format!("send {topic} job --id a --at 1700000000 {own_limit}"));
        new.one(&format!("send {topic} job --id timely"));
        assert_has(&take(new, &format!("{topic} --expires-after 1h")), json!({"id": "timely"}));
        let list = format!("parked list {topic}");
        let copy = new.one(&list);
        assert_has(&copy, json!({"id": "a", "reason": "expired"}));

        let listed = old.one(&list);
        assert_has(&listed, json!({"id": "a", "key": copy["key"], "reason": "unknown"}));
        assert_eq!(listed.get("unreadable").is_none(), is_readable, "{listed}");
        let replay = format!("parked replay {topic} {}", copy["key"].as_str().unwrap());
        assert_has(&old.one(&replay), json!({"replayed": 1}));
        assert_has(&take(new, topic), json!({"id": "a", "payload": "job", "attempt": 1}));
    }
}

/// Lets an old listener meet the message "a" twice, and gives the delivery that a new one then makes of it.
#[track_caller]
fn left_to_the_new(old: &Dq, new: &Dq, topic: &str) -> Value {
    let config = tempfile::Builder::new().suffix(".yaml").tempfile().unwrap();
    std::fs::write(&config, "undecodable_every: 100ms").unwrap();
    let stored_due = || due(&new.one(&format!("get {topic} a")));
    let mut last = stored_due();
    let mut listener =
        old.spawn(&format!("listen {topic} --config '{}'", config.path().display()), Stdio::null());
    for _ in 0..2 {
        wait_until("the old listener puts it off", || {
            assert!(listener.new_objects().is_empty(), "the old listener ran {topic}");
            stored_due() > last
        });
        last = stored_due();
    }
    assert!(listener.stop_despite_warnings().is_empty(), "the old listener ran {topic}");
    assert!(old.one(&format!("get {topic} a"))["unreadable"].is_string());

    let delivery = take(new, topic);
    assert_has(&delivery, json!({"id": "a", "payload": "job", "attempt": 1}));
    assert!(new.run(&format!("parked list {topic}")).is_empty());
    delivery
}
