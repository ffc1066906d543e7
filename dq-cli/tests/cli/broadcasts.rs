//! `dq send --broadcast` and `--everywhere`.

use dq_harness::wait_until;
use serde_json::{Value, json};

use crate::support::{Dq, FAR_MS, fields, on_both_stores};

on_both_stores!(a_broadcast_has_the_options_of_a_send, only_everywhere_reaches_every_listener);

fn a_broadcast_has_the_options_of_a_send(dq: Dq) {
    dq.one("send t first --broadcast --id a --at 4102444800 --expires-after 1s --header k=v");
    assert_eq!(dq.one("send t second --everywhere --id a --if-absent")["outcome"], "kept");
    assert_eq!(
        fields(&dq.one("get t a"), "payload due_ms expires_after_ms headers"),
        json!(["first", FAR_MS, 1000, {"k": "v"}])
    );
    dq.one("send t later --everywhere --after 1h");
    assert_eq!(dq.counts("t"), [2, 0, 0, 0]);
}

fn only_everywhere_reaches_every_listener(dq: Dq) {
    let mut workers = ["a", "b"].map(|name| dq.spawn("--json listen t --node", &[name]));
    wait_until("both are live", || dq.all("nodes t").len() == 2);
    dq.one("send t one --broadcast");
    dq.one("send t all --everywhere");
    wait_until("all are handled", || dq.all("list t").is_empty());
    let mut printed = Vec::new();
    for worker in &mut workers {
        worker.signal("TERM");
        assert_eq!(worker.wait().code(), Some(0));
        printed.extend(std::iter::from_fn(|| worker.next_line()).map(|line| line.parse::<Value>().unwrap()));
    }
    let nodes_of = |payload: &str| {
        Vec::from_iter(printed.iter().filter(|line| line["payload"] == payload).map(|line| &line["node"]))
    };
    assert_eq!(nodes_of("all"), ["a", "b"]);
    assert_eq!(nodes_of("one").len(), 1);
}
