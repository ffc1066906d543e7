//! The stored format. The fixtures are what released versions wrote, so they never change.

use std::time::Duration;

use dq_harness::{RedisServer, eventually};
use dq_redis::store::{
    Action, Claim, Count, Grouping, Hint, HistoryUpdate, Holder, Lease, Limits, LimitsUpdate, NewEntry,
    NodeEntry, NodeUpdate, Override, PageRequest, ParkedCopy, Place, Priority, Put, PutResult, Record,
    Remove, Retention, Scope, Shelf, Stamp, StoredEntry, Throttle, Timestamp, Token, TopicName, When,
};
use dq_redis::{Rate, RedisStore, Store};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use redis::TypedCommands;

use crate::support::*;

/// The commands that rebuild a namespace, one a line, with their words percent-encoded.
const FIXTURE: &str = include_str!("../fixtures/layout-1.txt");
const GROUPS_FIXTURE: &str = include_str!("../fixtures/layout-2.txt");
const HISTORY_FIXTURE: &str = include_str!("../fixtures/history-1.txt");
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

/// Ends at the last possible time, whatever the clock says.
const FOREVER: Duration = Duration::MAX;
const TOKEN: Token = Token(0x0123_4567_89ab_cdef);

fn raw(server: &RedisServer) -> redis::Connection {
    redis::Client::open(server.url()).unwrap().get_connection().unwrap()
}

fn escape(bytes: &[u8]) -> String {
    percent_encode(bytes, ESCAPED).to_string()
}

fn dump(server: &RedisServer) -> String {
    let mut redis = raw(server);
    let mut lines = Vec::new();
    for key in keys(server) {
        let (read, write) = match server.cli(&["TYPE", &key]).as_str() {
            "hash" => (redis::cmd("HGETALL").arg(&key).take(), "HSET"),
            "zset" => (redis::cmd("ZRANGE").arg(&key).arg(&["0", "-1", "WITHSCORES"]).take(), "ZADD"),
            _ => {
                lines.push(format!("SET {key} {}\n", escape(redis.get(&key).unwrap().unwrap().as_bytes())));
                continue;
            }
        };
        for (name, value) in read.query::<Vec<(Vec<u8>, Vec<u8>)>>(&mut redis).unwrap() {
            let (first, second) = if write == "ZADD" { (value, name) } else { (name, value) };
            lines.push(format!("{write} {key} {} {}\n", escape(&first), escape(&second)));
        }
    }
    lines.sort();
    lines.concat()
}

async fn restore(fixture: &str) -> (RedisServer, RedisStore) {
    let (server, store) = private().await;
    let mut redis = raw(&server);
    for line in fixture.lines() {
        let words: Vec<Vec<u8>> = line.split(' ').map(|word| percent_decode_str(word).collect()).collect();
        redis::Cmd::new().arg(words).exec(&mut redis).unwrap();
    }
    (server, store)
}

fn message(name: &str, stamp: u64) -> Put {
    Put::new(id(name), Stamp(stamp), When::At(PAST), format!("{{\"n\":\"{name}\"}}").into())
}

fn fixture_node() -> NodeEntry {
    NodeEntry::new(node(), "data".into())
}

async fn take(store: &RedisStore, lease: Duration) -> Vec<Record> {
    store.claim(&topic(), &Claim::new(node(), TOKEN, 10, lease)).await.unwrap().value.records
}

#[tokio::test]
async fn version_1_is_written() {
    let (server, store) = private().await;
    put(&store, &[message("reclaimed", 1)]).await;
    take(&store, Duration::ZERO).await;
    eventually("the lease has ended", || async { !take(&store, FOREVER).await.is_empty() }).await;
    put(&store, &["assigned", "failed", "resent", "retried", "running"].map(|name| message(name, 2))).await;
    let held = take(&store, FOREVER).await;
    let all = [
        settlement(&held[0], Action::Assign { node: node(), lease: FOREVER, state: "handed".into() }),
        settlement(&held[1], Action::Remove).with_park(ParkedCopy::new(id("copy"), Stamp(3), "why".into())),
        settlement(&held[3], Action::Wait { due: When::After(FOREVER), state: "again".into() }),
    ];
    let parked_at = store.settle(&topic(), &all).await.unwrap().now.round_up().as_millis();
    put(&store, &[message("replaced", 4)]).await;
    let stateful = message("stateful", 6).with_state("state".into());
    put(&store, &[message("replaced", 5), message("resent", 5), message("waiting", u64::MAX), stateful])
        .await;
    store.nodes(&topic(), &NodeUpdate::Announce { entry: fixture_node(), lifetime: FOREVER }).await.unwrap();
    store.set_paused(&topic(), true).await.unwrap();

    // Only the time of parking depends on the clock.
    let in_record = |millis: u64| escape(&millis.to_be_bytes()[2..]);
    let written = dump(&server)
        .replace(&parked_at.to_string(), &PAST.as_millis().to_string())
        .replace(&in_record(parked_at), &in_record(PAST.as_millis()));
    assert!(written == FIXTURE, "the format has changed to:\n{written}");
}

#[tokio::test]
async fn version_1_is_read() {
    let (_server, store) = restore(FIXTURE).await;

    let expect = |name, stamp, state: &'static str, revision, claims, holder: Option<Holder>| {
        let mut record = Record::new(id(name), Stamp(stamp), PAST, message(name, stamp).body, state.into());
        (record.revision, record.claims) = (revision, claims);
        record.lease = holder.map(|holder| Lease::new(holder, Timestamp::MAX));
        record
    };
    let mut live = [
        expect("replaced", 5, "", 0, 0, None),
        expect("resent", 5, "", 0, 0, None),
        expect("stateful", 6, "state", 0, 0, None),
        expect("waiting", u64::MAX, "", 0, 0, None),
        expect("retried", 2, "again", 1, 0, None),
        expect("assigned", 2, "handed", 1, 0, Some(Holder::Assignee(node()))),
        expect("reclaimed", 1, "", 0, 2, Some(Holder::Claim(TOKEN))),
        expect("running", 2, "", 0, 1, Some(Holder::Claim(TOKEN))),
    ];
    live[4].due = Timestamp::MAX;
    let mut parked = expect("failed", 3, "why", 0, 0, None);
    parked.id = id("copy");

    let page = PageRequest::default();
    assert_eq!(store.list(&topic(), Shelf::Live, &page).await.unwrap().value.items, live);
    assert_eq!(store.list(&topic(), Shelf::Parked, &page).await.unwrap().value.items, [parked]);
    assert_eq!(store.topics(&page).await.unwrap().value.items, [topic()]);
    assert_eq!(store.nodes(&topic(), &NodeUpdate::Read).await.unwrap().value, [fixture_node()]);
    assert!(stats(&store).await.unwrap().value.paused);
    let first_outcomes = [false, true].map(|was_running| PutResult::Replaced { due: PAST, was_running });
    assert_eq!(put(&store, &[message("replaced", 5), message("resent", 5)]).await, first_outcomes);

    store.set_paused(&topic(), false).await.unwrap();
    ack(&store, &live[6..]).await;
    let collect = Claim::new(node(), TOKEN, 10, HOUR).with_scope(Scope::Assigned);
    assert_eq!(ids(&store.claim(&topic(), &collect).await.unwrap().value.records), ["assigned"]);
}

fn fixture_limits() -> (Limits, Override) {
    let mut limits = Limits::default();
    (limits.ordered, limits.total_concurrency) = (true, Some(9));
    (limits, Override::new(Some(2), Some(Rate::per_minute(100).burst(10))))
}

#[tokio::test]
async fn version_2_is_written() {
    let (server, store) = private().await;
    let (limits, own) = fixture_limits();
    update(&store, LimitsUpdate::Declare(limits)).await;
    let names = ["assigned", "failed", "running", "running-next", "throttled"];
    put(&store, &names.map(|name| in_group(&name[..1], message(name, 1)))).await;
    let held = take(&store, FOREVER).await;
    let mut throttled = settlement(&held[3], Action::Wait { due: When::At(PAST), state: "again".into() });
    throttled.terms.as_mut().unwrap().throttle = Some(Throttle::Group(FOREVER));
    let all = [
        settlement(&held[0], Action::Assign { node: node(), lease: FOREVER, state: "handed".into() }),
        settlement(&held[1], Action::Remove).with_park(ParkedCopy::new(id("copy"), Stamp(3), "why".into())),
        throttled,
    ];
    let parked_at = store.settle(&topic(), &all).await.unwrap().now.round_up().as_millis();
    put(&store, &[message("urgent", 2).with_grouping(Grouping::new(None, Priority::High))]).await;
    update(&store, LimitsUpdate::Override(Some(group("paused")), own)).await;
    update(&store, LimitsUpdate::Pause(group("paused"))).await;

    let in_record = |millis: u64| escape(&millis.to_be_bytes()[2..]);
    let written = dump(&server)
        .replace(&parked_at.to_string(), &PAST.as_millis().to_string())
        .replace(&in_record(parked_at), &in_record(PAST.as_millis()))
        // Servers differ in how they print a large score.
        .replace("2.5340230079999901e+17", "253402300799999000")
        .replace("2.53402300799999e+17", "253402300799999000")
        .replace("253402300799999008", "253402300799999000");
    assert!(written == GROUPS_FIXTURE, "the format has changed to:\n{written}");
}

#[tokio::test]
async fn version_2_is_read() {
    let (_server, store) = restore(GROUPS_FIXTURE).await;
    let (topic, page) = (topic(), PageRequest::default());
    let stored = store.limits(&topic, &LimitsUpdate::Read(Some(group("paused")))).await.unwrap().value;
    assert_eq!((stored.declared, stored.group_override), fixture_limits());
    let groups = store.groups(&topic, &page).await.unwrap().value.items;
    let [none, one] = [0, 1].map(Count::Exactly);
    assert_eq!(
        Vec::from_iter(groups.iter().map(|g| (
            g.group.as_str(),
            g.running,
            g.due,
            g.paused,
            g.throttled_until
        ))),
        [
            ("a", 1, none, false, None),
            ("paused", 0, none, true, None),
            ("r", 1, one, false, None),
            ("t", 0, one, false, Some(Timestamp::MAX)),
        ]
    );
    let copy = store.get(&topic, Shelf::Parked, &id("copy")).await.unwrap().value.unwrap();
    let grouping = Grouping::new(Some(group("f")), Priority::Normal).unwrap();
    assert_eq!(copy.grouping, Some(grouping.with_place(Some(Place::new(PAST, 2)))));
    assert_eq!((copy.body, copy.state), (message("failed", 0).body, "why".into()));

    assert_eq!(ids(&take(&store, HOUR).await), ["assigned", "urgent"]);
    ack(&store, &[store.get(&topic, Shelf::Live, &id("running")).await.unwrap().value.unwrap()]).await;
    update(&store, LimitsUpdate::Resume(group("t"))).await;
    assert_eq!(ids(&take(&store, HOUR).await), ["running-next", "throttled"]);
}

fn fixture_entries() -> Vec<NewEntry> {
    let entry = |name, group, data: &'static str| NewEntry::new(id(name), group, data.into());
    vec![entry("a", Some(group("g")), "first"), entry("b", None, ""), entry("a", Some(group("g")), "second")]
}

#[tokio::test]
async fn a_history_is_written() {
    let (server, store) = private().await;
    store.history(&topic(), &HistoryUpdate::Declare(Retention::new(HOUR, 10))).await.unwrap();
    let at = store.history(&topic(), &HistoryUpdate::Add(fixture_entries())).await.unwrap().now;
    // The time of the entries and their first number are the clock's.
    let bytes = |number: u64, length: usize| escape(&number.to_be_bytes()[8 - length..]);
    let written = dump(&server).replace(&bytes(at.as_millis(), 6), &bytes(9_000_000_000_000, 6));
    let first = at.as_micros() / 16 * 16 + 16;
    let written =
        written.replace(&bytes(first, 7), &bytes(16, 7)).replace(&bytes(first + 2, 7), &bytes(18, 7));
    assert!(written == HISTORY_FIXTURE, "the format has changed to:\n{written}");
}

#[tokio::test]
async fn a_history_is_read() {
    let (_server, store) = restore(HISTORY_FIXTURE).await;
    let state = store.history(&topic(), &HistoryUpdate::Read).await.unwrap().value;
    assert_eq!(state.retention, Retention::new(HOUR, 10));
    let at = Timestamp::from_millis(9_000_000_000_000);
    for only in [None, Some(id("a"))] {
        let wanted = fixture_entries().into_iter().filter(|one| only.as_ref().is_none_or(|id| one.id == *id));
        let page = store.entries(&topic(), only.as_ref(), &PageRequest::default()).await.unwrap().value;
        assert_eq!(page.items, Vec::from_iter(wanted.rev().map(|entry| StoredEntry::new(at, entry))));
    }
}

#[tokio::test]
async fn a_newer_layout_is_refused_by_name() {
    let (server, store) = private().await;
    put(&store, &[due("a")]).await;
    server.cli(&["SET", "dq:layout", "2"]);
    let before = dump(&server);

    for refusal in [
        RedisStore::connect(server.url()).await.unwrap_err().to_string(),
        store.put(&topic(), &[due("b")]).await.unwrap_err().to_string(),
        store.claim(&topic(), &Claim::new(node(), TOKEN, 1, HOUR)).await.unwrap_err().to_string(),
        store.topics(&PageRequest::default()).await.unwrap_err().to_string(),
        stats(&store).await.unwrap_err().to_string(),
    ] {
        assert!(refusal.contains("layout version 2, which is newer than the version 1"), "{refusal}");
    }
    assert_eq!(dump(&server), before);
}

#[tokio::test]
async fn a_topic_in_a_newer_layout_is_refused_alone() {
    let (server, store) = private().await;
    server.cli(&["SET", "dq:{t}:layout", "2"]);
    let refusal = store.put(&topic(), &[due("a")]).await.unwrap_err().to_string();
    assert!(refusal.contains("layout version 2"), "{refusal}");
    store.put(&TopicName::new("other").unwrap(), &[due("a")]).await.unwrap();
}

#[tokio::test]
async fn version_1_hints_are_heard() {
    let (server, store) = private().await;
    let mut hints = store.watch(&topic());
    wait_for(&mut hints, Hint::LookNow).await;
    for (text, hint) in [("due 1000000000000", Hint::Due(PAST)), ("node node", Hint::Assigned(node()))] {
        assert_eq!(server.cli(&["PUBLISH", "dq:{t}:hints@0", text]), "1");
        wait_for(&mut hints, hint).await;
    }
}

#[tokio::test]
async fn a_call_in_doubt_leaves_a_fence_that_expires() {
    let (server, proxy, store) = proxied().await;
    proxy.swallow();
    store.put(&topic(), &[due("a")]).await.unwrap_err();
    proxy.heal();
    put(&store, &[due("a")]).await;
    let fence = server.cli(&["KEYS", "dq:{t}:fence:????????????????"]);
    assert_eq!(server.cli(&["GET", &fence]), "1");
    assert!((3600..=86_400).contains(&server.cli(&["TTL", &fence]).parse::<i64>().unwrap()));
}

#[tokio::test]
async fn an_empty_topic_leaves_only_its_name_and_its_pause() {
    let (server, store) = private().await;
    put(&store, &["a", "b", "c", "d"].map(due)).await;
    let held = claim(&store, 3, HOUR).await;
    let assign = |record| settlement(record, Action::Assign { node: node(), lease: HOUR, state: "".into() });
    let park = settlement(&held[2], Action::Remove).with_park(ParkedCopy::new(id("p"), Stamp(1), "".into()));
    settle(&store, &[assign(&held[0]), assign(&held[1]), park]).await;
    ack(&store, &claim(&store, 1, HOUR).await).await;
    store.remove(&topic(), Shelf::Live, &["b", "d"].map(|name| Remove::new(id(name)))).await.unwrap();
    store.remove(&topic(), Shelf::Parked, &[Remove::new(id("p"))]).await.unwrap();
    let lifetime = Duration::from_millis(20);
    store.nodes(&topic(), &NodeUpdate::Announce { entry: fixture_node(), lifetime }).await.unwrap();
    store.set_paused(&topic(), true).await.unwrap();

    eventually("only the name and the pause are left", || async {
        keys(&server) == ["dq:layout", "dq:topics", "dq:{t}:paused"]
    })
    .await;
}

#[tokio::test]
async fn a_topic_is_listed_again_after_the_server_was_emptied() {
    let (server, store) = private().await;
    put(&store, &[due("a")]).await;
    server.cli(&["FLUSHALL"]);
    server.cli(&["SCRIPT", "FLUSH"]);
    put(&store, &[due("a")]).await;
    assert_eq!(store.topics(&PageRequest::default()).await.unwrap().value.items, [topic()]);
}
