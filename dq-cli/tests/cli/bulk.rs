//! Filters, and the commands that change many messages.

use dq_harness::wait_until;
use serde_json::json;

use crate::support::{Dq, column, fields, on_both_stores};

on_both_stores!(
    live_messages_are_listed_and_cancelled_by_filter,
    parked_messages_are_summed_up_and_replayed_by_error,
    no_filter_ever_means_everything,
    a_purge_needs_a_yes_and_leaves_no_name,
    an_interrupted_cancel_says_what_it_did,
);

fn live_messages_are_listed_and_cancelled_by_filter(dq: Dq) {
    let line = |id| {
        format!(
            r#"{{"id":"m{id}","payload":1,"at":{id},"group":"g{}","headers":{{"n":"{}"}}}}"#,
            id % 3,
            id % 2
        )
    };
    dq.feed("import t -", Vec::from_iter((1000..3400).map(line)).join("\n")).exits(0);
    assert_eq!(column(&dq.all("list t --group g1 --header n=1 --limit 2"), "id"), json!(["m1003", "m1009"]));
    assert_eq!(dq.all("list t --id-prefix m33 --status due,running").len(), 100);
    assert_eq!(dq.all("list t --limit 1500").len(), 1500);
    assert!(dq.all("list t --model recurring").is_empty());

    assert_eq!(fields(&dq.one("cancel t --group g1 --dry-run"), "cancelled dry_run"), json!([800, true]));
    assert_eq!(dq.run("cancel t --header n=0 --dry-run").exits(0).out, "would cancel 1200\n");
    assert_eq!(dq.one("cancel t --group g1")["cancelled"], 800);
    assert_eq!(dq.run("cancel t --header n=0").exits(0).out, "cancelled 800\n");
    assert_eq!(dq.counts("t"), [0, 800, 0, 0]);
    assert_eq!(dq.one("cancel t --all")["cancelled"], 800);
}

fn parked_messages_are_summed_up_and_replayed_by_error(dq: Dq) {
    dq.fill("t", 5, "a payload that is long enough to need cutting in a table of eighty columns, and more");
    let script = "case $DQ_ID in 0|1|2) echo 'HTTP 503 from the mail provider, which asks to try again later' >&2;; esac; false";
    dq.run_with("listen t --count 5 --retries 1 --retry-after 1ms -- sh -c", &[script]).exits(0);
    dq.run("list t").exits(0).fits();
    let tries: u64 = dq.all("list t").iter().map(|one| 3 - one["attempt"].as_u64().unwrap()).sum();
    dq.run_with(&format!("listen t --count {tries} --retries 1 --retry-after 1ms -- sh -c"), &[script])
        .exits(0);

    let causes = dq.all("parked summary t");
    assert_eq!(column(&causes, "count"), json!([3, 2]));
    assert_eq!(
        fields(&causes[1], "reason error"),
        json!(["retries-exhausted", "sh ended with exit status: 1"])
    );
    dq.run("parked summary t").exits(0).prints("HTTP 503").fits();
    dq.run("parked list t").exits(0).prints("HTTP 503").fits();
    assert_eq!(dq.all("parked list t --error 503 --reason retries-exhausted --limit 2").len(), 2);
    assert_eq!(dq.one("parked replay t --error 503 --dry-run")["replayed"], 3);
    assert_eq!(dq.one("parked discard t --reason expired")["discarded"], 0);
    assert_eq!(dq.one("parked replay t --error 503")["replayed"], 3);
    assert_eq!(dq.counts("t"), [0, 3, 0, 2]);
}

fn no_filter_ever_means_everything(dq: Dq) {
    dq.fill("t", 2, "x");
    dq.run("listen t --count 1 --retries 0 -- false").exits(0);
    for command in ["cancel t", "parked discard t", "parked replay t"] {
        for (flags, cause) in [
            ("", "required"),
            ("--dry-run", "required"),
            ("--grup g", "--grup"),
            ("--group=", "group"),
            ("--id-prefix=", "--id-prefix"),
            ("--error=", "--error"),
            ("--header =", "name is empty"),
            ("--header tenant", "NAME=VALUE"),
            ("--status dew", "waiting, due, running"),
            ("--status=", "waiting, due, running"),
            ("--reason timeout", "retries-exhausted"),
            ("--status due --reason expired", "invalid filter"),
            ("--all --group g", "cannot be used with"),
            ("0 --group g", "cannot be used with"),
            ("0 --dry-run", "cannot be used with"),
        ] {
            assert_eq!(dq.run(&format!("{command} {flags}")).exits(2).says(cause).out, "");
        }
    }
    assert_eq!(dq.counts("t"), [0, 1, 0, 1]);
}

fn a_purge_needs_a_yes_and_leaves_no_name(dq: Dq) {
    assert_eq!(dq.one("purge t --yes")["purged"], 0);
    dq.fill("t", 12_000, "x");
    dq.fill("other", 1, "x");
    dq.run("listen t --count 1 --retries 0 --ordered --history 1h -- false").exits(0);
    dq.run("purge t").exits(2).says("--yes");
    assert_eq!(dq.run("purge t --dry-run").exits(0).out, "would purge 12000\n");
    assert_eq!(dq.one("purge t --yes")["purged"], 12_000);
    assert_eq!(column(&dq.all("stats"), "topic"), json!(["other"]));
    assert_eq!(dq.one("limit t")["ordered"], false);
}

fn an_interrupted_cancel_says_what_it_did(dq: Dq) {
    const COUNT: u64 = 60_000;
    dq.fill("t", COUNT as usize, "x");
    let mut cancel = dq.spawn("--json cancel t --all", &[]);
    wait_until("it has begun", || dq.counts("t")[1] < COUNT);
    cancel.signal("INT");
    let report: serde_json::Value = serde_json::from_str(&cancel.next_line().unwrap()).unwrap();
    let left = dq.counts("t")[1];
    assert_eq!((cancel.wait().code(), report["cancelled"].as_u64()), (Some(1), Some(COUNT - left)));
    assert!(0 < left && left < COUNT);
}
