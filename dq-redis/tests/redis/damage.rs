//! Parts of messages that vanish, and a server that is full.

use std::time::Duration;

use dq_harness::eventually;
use dq_redis::store::{
    Action, NodeEntry, NodeUpdate, PageRequest, ParkedCopy, Remove, Removed, Settled, Shelf, Stamp, When,
};
use dq_redis::{RedisStore, Store};

use crate::support::*;

const MOMENT: Duration = Duration::from_millis(1);

async fn wait_until_due(store: &RedisStore, count: u64) {
    eventually("the messages are due", || async { stats(store).await.unwrap().value.due == count }).await;
}

#[tokio::test]
async fn a_missing_or_mangled_record_is_reported_and_can_be_parked() {
    let (server, store) = private().await;
    put(&store, &["good", "mangled", "missing"].map(due)).await;
    server.cli(&["HDEL", "dq:{t}:records", "missing"]);
    server.cli(&["HSET", "dq:{t}:records", "mangled", "someone's note, longer than a header"]);

    let records = claim(&store, 10, HOUR).await;
    let damage: Vec<_> = records.iter().map(|record| record.damage.as_deref().unwrap_or_default()).collect();
    assert!(
        damage[0].is_empty() && damage[1].contains("format") && damage[2].contains("missing"),
        "{damage:?}"
    );

    let park = |record| {
        settlement(record, Action::Remove).with_park(ParkedCopy::new(
            record.id.clone(),
            Stamp(1),
            "why".into(),
        ))
    };
    settle(&store, &records.iter().map(park).collect::<Vec<_>>()).await;
    let parked = store.list(&topic(), Shelf::Parked, &PageRequest::default()).await.unwrap().value.items;
    let bodies: Vec<_> = parked.iter().map(|record| record.body.clone()).collect();
    assert_eq!(bodies, ["good", "someone's note, longer than a header", ""]);
    assert_eq!(keys(&server), ["dq:layout", "dq:topics", "dq:{t}:parked", "dq:{t}:parked-at"]);
}

#[tokio::test]
async fn a_missing_record_can_be_seen_and_cancelled() {
    let (server, store) = private().await;
    put(&store, &[due("a")]).await;
    server.cli(&["DEL", "dq:{t}:records"]);
    let record = store.get(&topic(), Shelf::Live, &id("a")).await.unwrap().value.unwrap();
    assert!(record.damage.is_some() && record.due == PAST);
    let removed =
        store.remove(&topic(), Shelf::Live, &[Remove::new(id("a")).with_version(record.version())]).await;
    assert_eq!(removed.unwrap().value, [Removed::Deleted { was_running: false }]);
    assert_eq!(keys(&server), ["dq:layout", "dq:topics"]);
}

#[tokio::test]
async fn the_holder_of_a_vanished_record_cannot_remove_its_successor() {
    let (server, store) = private().await;
    put(&store, &[due("a")]).await;
    let old = claim(&store, 1, HOUR).await;
    server.cli(&["DEL", "dq:{t}:records"]);
    put(&store, &[due("a")]).await;
    let late = store.settle(&topic(), &[settlement(&old[0], Action::Remove)]).await;
    assert_eq!(late.unwrap().value, [Settled::Stale]);
    assert_eq!(ids(&claim(&store, 10, HOUR).await), ["a"]);
}

#[tokio::test]
async fn a_message_whose_lease_vanishes_is_reported_and_runs_again() {
    let log = Log::start();
    let (server, store) = private().await;
    put(&store, &[due("a")]).await;
    claim(&store, 1, MOMENT).await;
    server.cli(&["HDEL", "dq:{t}:leases", "a"]);
    wait_until_due(&store, 1).await;

    let again = claim(&store, 10, HOUR).await;
    assert_eq!((ids(&again), again[0].claims), (vec!["a"], 2));
    assert!(log.warned("leases vanished"));
    ack(&store, &again).await;
}

#[tokio::test]
async fn vanished_index_entries_are_reported_and_restored() {
    let log = Log::start();
    let (server, store) = private().await;
    let mut later = due("later");
    later.due = When::After(HOUR);
    put(&store, &(0..600).map(due).chain([later]).collect::<Vec<_>>()).await;
    claim(&store, 100, HOUR).await;
    server.cli(&["DEL", "dq:{t}:due", "dq:{t}:ends"]);
    put(&store, &[due("unharmed")]).await;
    assert_eq!(ids(&claim(&store, 10, HOUR).await), ["unharmed"]);

    claim(&store, 0, HOUR).await;
    assert!(log.warned("vanished from their index"));
    eventually("the repair has ended", || async { log.text().contains("restored messages") }).await;
    let records = claim(&store, 1000, HOUR).await;
    assert_eq!((records.len(), records.iter().filter(|record| record.claims == 2).count()), (600, 100));
    assert_eq!(stats(&store).await.unwrap().value.waiting, 1);
}

#[tokio::test]
async fn a_foreign_index_entry_blocks_nothing() {
    let log = Log::start();
    let (server, store) = private().await;
    put(&store, &[due("a")]).await;
    server.cli(&["ZADD", "dq:{t}:due", "1", "bell\x07"]);
    assert_eq!(ids(&claim(&store, 10, HOUR).await), ["a"]);
    assert!(log.warned(r"bell\x07"), "{}", log.text());
}

#[tokio::test]
async fn a_full_server_refuses_sends_whole_and_still_drains() {
    let (server, store) = private().await;
    put(&store, &["assign", "ended", "extend", "park", "wait", "withdrawn"].map(due)).await;
    claim(&store, 2, MOMENT).await;
    wait_until_due(&store, 6).await;
    server.cli(&["CONFIG", "SET", "maxmemory", "1"]);

    let before = store.list(&topic(), Shelf::Live, &PageRequest::default()).await.unwrap().value;
    let mut replacement = due("ended");
    replacement.stamp = Stamp(8);
    let error = store.put(&topic(), &[replacement, due("new")]).await.unwrap_err();
    assert!(
        error.to_string().contains("out of memory") && !error.may_have_applied() && !error.is_transient()
    );
    assert_eq!(store.list(&topic(), Shelf::Live, &PageRequest::default()).await.unwrap().value, before);

    let announce = NodeUpdate::Announce { entry: NodeEntry::new(node(), "".into()), lifetime: HOUR };
    assert_eq!(store.nodes(&topic(), &announce).await.unwrap().value.len(), 1);
    store.set_paused(&topic(), true).await.unwrap();
    store.set_paused(&topic(), false).await.unwrap();
    store.remove(&topic(), Shelf::Live, &[Remove::new(id("withdrawn"))]).await.unwrap();

    let records = [claim(&store, 2, HOUR).await, claim(&store, 3, HOUR).await].concat();
    for each in [
        settlement(&records[0], Action::Assign { node: node(), lease: HOUR, state: "s".into() }),
        settlement(&records[2], Action::Extend { lease: HOUR }),
        settlement(&records[3], Action::Remove).with_park(ParkedCopy::new(id("p"), Stamp(1), "s".into())),
        settlement(&records[4], Action::Wait { due: When::At(PAST), state: "s".into() }),
    ] {
        settle(&store, &[each]).await;
    }
    ack(&store, &records[1..3]).await;
    let rest = claim(&store, 10, HOUR).await;
    assert_eq!(ids(&rest), ["assign", "wait"]);
    ack(&store, &rest).await;
    assert_eq!(server.cli(&["EXISTS", "dq:{t}:records"]), "0");
}
