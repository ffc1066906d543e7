//! A series' start, end and jitter, and `dq trigger`.

use serde_json::json;

use crate::support::{Dq, FAR_MS, column, fields, on_both_stores};

on_both_stores!(
    a_series_shows_its_start_end_and_jitter,
    a_series_past_its_end_is_not_stored,
    a_trigger_runs_one_more_occurrence,
);

const DAY_MS: u64 = 86_400_000;

fn a_series_shows_its_start_end_and_jitter(dq: Dq) {
    let send = "send t x --id s --repeat @daily --starting 2100-01-01T08:00:00+08:00 --until 4102531200 \
                --jitter 20m --expires-after 5m";
    let due = dq.one(send)["due_ms"].as_u64().unwrap();
    assert!((FAR_MS + 1..FAR_MS + 1_200_000).contains(&due), "{due}");
    assert_eq!(fields(&dq.one(send), "outcome due_ms"), json!(["kept", due]));

    let names = "starting_ms until_ms jitter_ms expires_after_ms";
    assert_eq!(fields(&dq.one("list t"), names), json!([FAR_MS, FAR_MS + DAY_MS, 1_200_000, 300_000]));
    let shown = dq.run("get t s").exits(0).prints("starting    2100-01-01T00:00:00Z (in ");
    shown.prints("until       2100-01-02T00:00:00Z (in ").prints("jitter      below 20m\n");

    assert_eq!(dq.one("send t x --id s --repeat @daily")["outcome"], "replaced");
    assert_eq!(fields(&dq.one("get t s"), names), json!([null, null, null, null]));
}

fn a_series_past_its_end_is_not_stored(dq: Dq) {
    let ended = "send t x --id s --repeat @daily --until 1700000000";
    assert_eq!(fields(&dq.one(ended), "outcome due_ms"), json!(["past", 1_700_000_000_000_u64]));
    dq.run(ended).exits(0).prints("stored nothing");
    dq.one("send t x --id s --repeat @daily --starting 4102444800");
    assert_eq!(dq.one(ended)["outcome"], "past-and-removed");
    assert_eq!(dq.counts("t"), [0; 4]);
}

fn a_trigger_runs_one_more_occurrence(dq: Dq) {
    dq.one("send t x --id s --repeat @daily --starting 4102444800");
    assert_eq!(dq.one("trigger t s"), json!({"id": "s", "outcome": "now"}));
    dq.run("trigger t s").exits(0).prints("triggered s, due now");
    dq.one("listen t --count 1 --retry-after 0 -- false");
    assert_eq!(dq.one("trigger t s")["outcome"], "next");
    assert_eq!(column(&dq.all("listen t --count 2"), "attempt"), json!([2, 1]));
    assert_eq!(dq.one("get t s")["due_ms"], FAR_MS);

    dq.one("send t x --id single --at 4102444800");
    dq.run("trigger t single").exits(2).says("not a series");
    assert_eq!(dq.one("get t single")["due_ms"], FAR_MS);
}
