//! What public types look like as JSON and as text. Applications store and parse both.

use serde_json::{json, to_value};

use crate::rig::*;

#[test]
fn stats_are_plain_numbers_and_milliseconds() {
    let mut stats = Stats::default();
    (stats.waiting, stats.due, stats.parked) = (Count::AtLeast(9), Count::Exactly(5), Count::Exactly(2));
    stats.oldest_due = Some(UNIX_EPOCH + ms(1500));
    assert_eq!(
        to_value(stats).unwrap(),
        json!({
            "waiting": 9, "due": 5, "running": 0, "parked": 2, "oldest_due_ms": 1500, "paused": false,
            "at_least": ["waiting"],
        })
    );
}

#[test]
fn failures_and_nodes_are_flat() {
    assert_eq!(
        to_value(Failure::new(Reason::RetriesExhausted).with_error("no")).unwrap(),
        json!({ "reason": "retries-exhausted", "error": "no" })
    );
    assert_eq!(
        to_value(Node::new("a").with_label("region", "eu")).unwrap(),
        json!({ "id": "a", "name": "a", "labels": { "region": "eu" }, "capacity": 32, "load": 0 })
    );
}

#[tokio::test(start_paused = true)]
async fn a_workers_reports_are_flat() {
    let rig = Rig::new();
    let worker = rig.start(rig.route()).await;
    let route = json!({
        "topic": "jobs", "error": null, "running": 0, "done": 0, "retried": 0, "renewed": 0, "parked": 0,
        "discarded": 0, "handed_off": 0, "undecodable": 0, "listener_failures": 0, "lost_leases": 0, "unconfirmed": 0,
    });
    assert_eq!(
        to_value(worker.health()).unwrap(),
        json!({ "node_id": worker.node().id().as_str(), "state": "running", "routes": [route] })
    );
    assert_eq!(
        to_value(worker.shutdown().await).unwrap(),
        json!({ "handed_back": 0, "abandoned": 0, "unconfirmed": 0 })
    );
}

#[test]
fn names_and_cursors_are_their_text() {
    assert_eq!(format!("{JOBS:>5}|{NEWS}"), " jobs|jobs");
    assert_eq!([TopicName::new(JOBS).unwrap(), TopicName::new(NEWS).unwrap()], ["jobs"; 2]);
    let cursor = Cursor::new("1:a");
    assert_eq!(to_value(&cursor).unwrap(), "1:a");
    assert_eq!(cursor.to_string().parse(), Ok(cursor));
}

#[test]
fn routes_are_debug_whatever_their_payload() {
    #[derive(serde::Serialize, serde::Deserialize)]
    struct Opaque;
    let handler = Topic::<Opaque>::new("jobs").handle(async |_| Ok(()));
    let listener = Channel::<Opaque>::new("news").listen(async |_| Ok(()));
    let shown = format!("{handler:?} {listener:?}");
    assert!(shown.contains("jobs") && shown.contains("news"), "{shown}");
}
