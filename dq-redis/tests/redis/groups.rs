//! What is particular to groups on Redis: the topic's mark, bounded calls, leftovers, damage and a full server.

use std::time::Duration;

use dq_harness::{RedisServer, eventually};
use dq_redis::store::{
    Action, Grouping, LimitsUpdate, Override, PageRequest, ParkedCopy, Priority, Put, Record, Remove,
    Settlement, Shelf, Stamp, Throttle, When,
};
use dq_redis::{Rate, RedisStore, Store};

use crate::support::*;

const MARK: &str = "2 (groups)";
const MOMENT: Duration = Duration::from_millis(1);

/// All that is left of a topic that has had groups.
const EMPTY: [&str; 4] = ["dq:layout", "dq:topics", "dq:{t}:layout", "dq:{t}:limits"];

fn layout(server: &RedisServer) -> String {
    server.cli(&["GET", "dq:{t}:layout"])
}

/// Due records, each in the group of its first letter.
async fn put_grouped(store: &RedisStore, names: &[&str]) {
    put(store, &Vec::from_iter(names.iter().map(|name| in_group(&name[..1], due(name))))).await;
}

async fn ordered() -> (RedisServer, RedisStore) {
    let (server, store) = private().await;
    declare(&store, |limits| limits.ordered = true).await;
    (server, store)
}

fn throttling(record: &Record, throttle: Throttle) -> Settlement {
    let mut settlement = settlement(record, Action::Wait { due: When::At(PAST), state: "".into() });
    settlement.terms.get_or_insert_default().throttle = Some(throttle);
    settlement
}

/// Makes claims of zero and others, as a worker does, until one gives records.
async fn claim_eventually(store: &RedisStore) -> Vec<Record> {
    let records = std::cell::RefCell::new(Vec::new());
    eventually("a claim gives records", || async {
        claim(store, 0, HOUR).await;
        records.replace(claim(store, 1000, HOUR).await);
        !records.borrow().is_empty()
    })
    .await;
    records.take()
}

#[tokio::test]
async fn only_a_group_a_priority_a_limit_or_a_throttle_marks_a_topic() {
    let (server, store) = private().await;
    put(&store, &[due("a")]).await;
    declare(&store, |_| {}).await;
    for harmless in
        [LimitsUpdate::Read(None), LimitsUpdate::ClearOverride(None), LimitsUpdate::Resume(group("g"))]
    {
        update(&store, harmless).await;
    }
    store.groups(&topic(), &PageRequest::default()).await.unwrap();
    assert_eq!(keys(&server), ["dq:layout", "dq:topics", "dq:{t}:due", "dq:{t}:records"]);

    let puts = [in_group("g", due("a")), due("a").with_grouping(Grouping::new(None, Priority::Low))];
    for each in puts {
        server.cli(&["FLUSHALL"]);
        put(&store, &[each]).await;
        assert_eq!(layout(&server), MARK);
    }
    for each in [LimitsUpdate::Pause(group("g")), LimitsUpdate::Override(None, Override::new(Some(1), None))]
    {
        server.cli(&["FLUSHALL"]);
        update(&store, each).await;
        assert_eq!(layout(&server), MARK);
    }
    server.cli(&["FLUSHALL"]);
    put(&store, &[due("a")]).await;
    settle(&store, &[throttling(&claim(&store, 1, HOUR).await[0], Throttle::Topic(HOUR))]).await;
    assert_eq!(layout(&server), MARK);
}

#[tokio::test]
async fn a_client_learns_of_the_mark_in_whichever_call_comes_first() {
    let (server, store) = private().await;
    put(&store, &[due("plain")]).await;
    let held = claim(&store, 1, HOUR).await;
    put_grouped(&store, &["a1", "b1"]).await;
    let fresh = || connect(server.url());

    put(&fresh().await, &[due("other")]).await;
    ack(&fresh().await, &held).await;
    fresh().await.remove(&topic(), Shelf::Live, &[Remove::new(id("b1"))]).await.unwrap();
    assert_eq!(stats(&fresh().await).await.unwrap().value.due, 2);
    assert_eq!(ids(&claim(&fresh().await, 10, HOUR).await), ["a1", "other"]);
}

#[tokio::test]
async fn a_claim_costs_the_same_beside_blocked_records_and_future_groups() {
    let (server, store) = ordered().await;
    let cost = async || {
        put_grouped(&store, &["x"]).await;
        let (records, commands) = counting(&server, claim(&store, 100, HOUR)).await;
        assert_eq!(ids(&records), ["x"]);
        ack(&store, &records).await;
        commands
    };
    cost().await;
    let alone = cost().await;

    put_grouped(&store, &["f"]).await;
    claim(&store, 1, HOUR).await;
    update(&store, LimitsUpdate::Pause(group("paused"))).await;
    fill(&store, |n| in_group(["f", "paused"][n % 2], due(n))).await;
    fill(&store, |n| in_group(n, Put::new(id(MANY + n), Stamp(7), When::After(HOUR), "".into()))).await;
    assert_eq!(cost().await, alone);
}

#[tokio::test]
async fn nothing_remains_of_groups_that_were_used_once() {
    let (server, store) = private().await;
    declare(&store, |limits| (limits.ordered, limits.group_rate) = (true, Some(Rate::per_second(10)))).await;
    fill(&store, |n| in_group(n, due(n))).await;
    for _ in 0..MANY / 1000 {
        ack(&store, &claim(&store, 1000, HOUR).await).await;
    }
    put(&store, &[in_group("g", Put::new(id("later"), Stamp(7), When::After(HOUR), "".into()))]).await;
    store.remove(&topic(), Shelf::Live, &[Remove::new(id("later"))]).await.unwrap();

    eventually("the spent rates are forgotten", || async {
        claim(&store, 0, HOUR).await;
        keys(&server) == EMPTY
    })
    .await;
}

#[tokio::test]
async fn a_looser_rate_reaches_more_groups_than_one_call_visits() {
    let (server, store) = private().await;
    declare(&store, |limits| limits.group_rate = Some(Rate::per_hour(1))).await;
    for round in 0..4 {
        put(
            &store,
            &Vec::from_iter((0..1000).map(|n| in_group(n + round % 2 * 1000, due(n + round * 1000)))),
        )
        .await;
        ack(&store, &claim(&store, 1000, HOUR).await).await;
    }
    assert_eq!(stats(&store).await.unwrap().value.due, 2000);

    let ((), commands) = counting(&server, declare(&store, |_| {})).await;
    assert!(commands < 3000, "{commands} commands");
    while stats(&store).await.unwrap().value.due != 0 {
        ack(&store, &claim_eventually(&store).await).await;
    }
    assert_eq!(keys(&server), EMPTY);
}

#[tokio::test]
async fn permits_that_end_together_keep_every_order() {
    let (_server, store) = ordered().await;
    let groups = 2500;
    for round in ["first", "second"] {
        for batch in
            Vec::from_iter((0..groups).map(|n| in_group(n, due(format!("{round} {n}"))))).chunks(1000)
        {
            put(&store, batch).await;
        }
    }
    let mut held = Vec::new();
    while held.len() < groups {
        held.extend(claim(&store, 1000, HOUR).await);
    }
    // A claim would free the first of them, and a settlement does not.
    for batch in held.chunks(1000) {
        let cut_short = |record| settlement(record, Action::Extend { lease: MOMENT });
        settle(&store, &Vec::from_iter(batch.iter().map(cut_short))).await;
    }
    eventually("the leases have ended", || async { stats(&store).await.unwrap().value.running == 0 }).await;

    let mut again = Vec::new();
    while again.len() < groups {
        again.extend(claim_eventually(&store).await);
    }
    assert_eq!(ids(&again), ids(&held));
    assert!(again.iter().all(|record| record.claims == 2));
}

#[tokio::test]
async fn a_missing_or_mangled_head_is_reported_and_blocks_nothing() {
    let (server, store) = ordered().await;
    put_grouped(&store, &["a1", "a2", "a3", "a4", "a5"]).await;
    server.cli(&["HDEL", "dq:{t}:records", "a1", "a3", "a4"]);
    server.cli(&[
        "HSET",
        "dq:{t}:records",
        "a2",
        "someone's note, which is longer than the header of a record in a group",
    ]);
    store.remove(&topic(), Shelf::Live, &[Remove::new(id("a3"))]).await.unwrap();
    put(&store, &[Put::new(id("a4"), Stamp(8), When::After(HOUR), "".into())]).await;

    for (name, is_damaged) in [("a1", true), ("a2", true), ("a5", false)] {
        let records = claim_eventually(&store).await;
        assert_eq!((ids(&records), records[0].damage.is_some()), (vec![name], is_damaged));
        ack(&store, &records).await;
    }
    let stats = stats(&store).await.unwrap().value;
    assert_eq!([stats.waiting, stats.due, stats.running], [1, 0, 0]);
}

#[tokio::test]
async fn a_group_goes_on_in_order_after_a_key_has_vanished() {
    for lost in ["lines", "lined", "turns:normal", "orphans", "groups", "layout"] {
        let (server, store) = ordered().await;
        put_grouped(&store, &["a0", "a1", "a2"]).await;
        let first = claim(&store, 1, HOUR).await;
        if lost == "orphans" {
            store.remove(&topic(), Shelf::Live, &[Remove::new(id("a0"))]).await.unwrap();
        } else if lost != "groups" {
            ack(&store, &first).await;
        }
        server.cli(&["DEL", &format!("dq:{{t}}:{lost}")]);
        if lost == "groups" {
            ack(&store, &first).await;
        }

        let store = connect(server.url()).await;
        for name in ["a1", "a2"] {
            let records = claim_eventually(&store).await;
            assert_eq!((ids(&records), &records[0].damage), (vec![name], &None), "without {lost}");
            ack(&store, &records).await;
        }
        assert_eq!(layout(&server), MARK);
    }
}

#[tokio::test]
async fn a_record_whose_permit_vanishes_runs_again_in_its_place() {
    let (server, store) = ordered().await;
    put_grouped(&store, &["a1", "a2"]).await;
    claim(&store, 1, HOUR).await;
    server.cli(&["DEL", "dq:{t}:permits"]);
    let again = claim_eventually(&store).await;
    assert_eq!((ids(&again), again[0].claims), (vec!["a1"], 2));
}

#[tokio::test]
async fn a_full_server_refuses_grouped_sends_whole_and_still_drains() {
    let (server, store) = private().await;
    put_grouped(&store, &["a1", "a2", "b1", "b2", "c1", "d1", "d2", "e1"]).await;
    server.cli(&["CONFIG", "SET", "maxmemory", "1"]);

    let before = store.list(&topic(), Shelf::Live, &PageRequest::default()).await.unwrap().value;
    let mut replacement = in_group("z", due("a1"));
    replacement.stamp = Stamp(8);
    let error = store.put(&topic(), &[replacement, in_group("a", due("a3"))]).await.unwrap_err();
    assert!(error.to_string().contains("out of memory") && !error.may_have_applied(), "{error}");
    assert_eq!(store.list(&topic(), Shelf::Live, &PageRequest::default()).await.unwrap().value, before);

    declare(&store, |limits| (limits.ordered, limits.total_rate) = (true, Some(Rate::per_hour(1).burst(99))))
        .await;
    update(&store, LimitsUpdate::Pause(group("e"))).await;
    store.remove(&topic(), Shelf::Live, &[Remove::new(id("d1"))]).await.unwrap();
    let held = claim(&store, 10, HOUR).await;
    assert_eq!(ids(&held), ["a1", "b1", "c1", "d2"]);
    let of = |name: &str| held.iter().find(|record| record.id.as_str() == name).unwrap();
    for each in [
        settlement(of("a1"), Action::Remove),
        settlement(of("b1"), Action::Remove).with_park(ParkedCopy::new(id("p"), Stamp(1), "s".into())),
        settlement(of("c1"), Action::Extend { lease: MOMENT }),
        throttling(of("d2"), Throttle::Group(MOMENT)),
    ] {
        settle(&store, &[each]).await;
    }
    update(&store, LimitsUpdate::Resume(group("e"))).await;
    while server.cli(&["EXISTS", "dq:{t}:records"]) != "0" {
        ack(&store, &claim_eventually(&store).await).await;
    }
}
