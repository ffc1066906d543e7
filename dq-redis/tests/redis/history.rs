//! What the conformance suite cannot see of a history and of a purge.

use dq_redis::store::{
    Action, HistoryUpdate, NewEntry, PageRequest, ParkedCopy, Remove, Retention, Shelf, Stamp,
};
use dq_redis::{RedisStore, Store};

use crate::support::*;

async fn keep(store: &RedisStore, limit: u64) {
    store.history(&topic(), &HistoryUpdate::Declare(Retention::new(HOUR, limit))).await.unwrap();
}

fn entry(name: impl std::fmt::Display) -> NewEntry {
    NewEntry::new(id(name), None, "data".into())
}

async fn ack_all_with_entries(store: &RedisStore) {
    let held = claim(store, 1000, HOUR).await;
    let all = held.iter().map(|one| settlement(one, Action::Remove).with_entries(vec![entry(&one.id)]));
    settle(store, &Vec::from_iter(all)).await;
}

async fn entered(store: &RedisStore, name: Option<&str>) -> Vec<String> {
    let page = store.entries(&topic(), name.map(id).as_ref(), &PageRequest::default()).await.unwrap().value;
    page.items.iter().map(|stored| stored.entry.id.to_string()).collect()
}

#[tokio::test]
async fn a_full_server_drops_entries_and_still_drains() {
    for is_grouped in [false, true] {
        let (server, store) = private().await;
        let message = |name| if is_grouped { in_group(name, due(name)) } else { due(name) };
        keep(&store, 10).await;
        put(&store, &[message("before")]).await;
        ack_all_with_entries(&store).await;
        put(&store, &["acked", "cancelled"].map(message)).await;

        server.cli(&["CONFIG", "SET", "maxmemory", "1"]);
        store.remove(&topic(), Shelf::Live, &[Remove::cancel(id("cancelled"))]).await.unwrap();
        ack_all_with_entries(&store).await;
        assert_eq!(store.list(&topic(), Shelf::Live, &PageRequest::default()).await.unwrap().value.items, []);
        assert_eq!(entered(&store, None).await, ["before"]);
        while !store.purge(&topic()).await.unwrap().value.is_done {}
        assert_eq!(keys(&server), ["dq:layout"]);
    }
}

#[tokio::test]
async fn a_history_does_not_change_a_topics_layout() {
    let (server, store) = private().await;
    keep(&store, 10).await;
    put(&store, &[due("a")]).await;
    ack_all_with_entries(&store).await;
    let expected = ["dq:layout", "dq:topics", "dq:{t}:entries", "dq:{t}:entries-by-id", "dq:{t}:history"];
    assert_eq!(keys(&server), expected);
}

#[tokio::test]
async fn the_index_by_id_shrinks_with_the_history() {
    let (server, store) = private().await;
    keep(&store, 10).await;
    for round in 0..5 {
        let entries = (0..1000).map(|n| entry(format_args!("{round}-{n}"))).collect();
        store.history(&topic(), &HistoryUpdate::Add(entries)).await.unwrap();
    }
    // The last ten lie in two chunks, of 16 and 8 entries.
    assert_eq!(server.cli(&["HLEN", "dq:{t}:entries"]), "3", "with its range");
    assert_eq!(server.cli(&["HLEN", "dq:{t}:entries-by-id"]), "24");
    assert_eq!(entered(&store, None).await, Vec::from_iter((990..1000).rev().map(|n| format!("4-{n}"))));
}

#[tokio::test]
async fn an_id_is_followed_through_more_chunks_than_a_call_reads() {
    let (_server, store) = private().await;
    keep(&store, 9000).await;
    for round in 0..10 {
        let name = |n: u32| if n % 21 < 2 { "often".into() } else { format!("{round}-{n}") };
        store.history(&topic(), &HistoryUpdate::Add((0..1000).map(name).map(entry).collect())).await.unwrap();
    }
    for limit in [7, 1000] {
        let (mut request, mut count) = (Some(PageRequest::first(limit)), 0);
        while let Some(current) = request {
            let page = store.entries(&topic(), Some(&id("often")), &current).await.unwrap().value;
            count += page.items.len();
            request = page.next.map(|cursor| current.after(cursor));
        }
        assert_eq!(count, 9 * 96, "in pages of {limit}");
    }
}

#[tokio::test]
async fn a_lost_key_of_the_history_stops_nothing() {
    for key in ["dq:{t}:entries", "dq:{t}:entries-by-id"] {
        let (server, store) = private().await;
        keep(&store, 10).await;
        for _ in 0..2 {
            server.cli(&["DEL", key]);
            put(&store, &[due("a")]).await;
            ack_all_with_entries(&store).await;
            assert_eq!(entered(&store, Some("a")).await[..1], ["a"], "{key}");
        }
    }
}

#[tokio::test]
async fn a_purge_leaves_no_key_and_lets_the_first_release_back_in() {
    let (server, store) = private().await;
    keep(&store, 100_000).await;
    declare(&store, |limits| limits.ordered = true).await;
    fill(&store, |n| if n % 2 == 0 { due(n) } else { in_group(n, due(n)) }).await;
    ack_all_with_entries(&store).await;
    let held = claim(&store, 10, HOUR).await;
    let copy = ParkedCopy::new(id("copy"), Stamp(1), "".into());
    settle(&store, &[settlement(&held[0], Action::Remove).with_park(copy)]).await;
    store.set_paused(&topic(), true).await.unwrap();
    assert_eq!(server.cli(&["GET", "dq:{t}:layout"]), "2 (groups)");

    while !store.purge(&topic()).await.unwrap().value.is_done {}
    assert_eq!(keys(&server), ["dq:layout"]);
    put(&store, &[due("a")]).await;
    assert_eq!(keys(&server), ["dq:layout", "dq:topics", "dq:{t}:due", "dq:{t}:records"]);
}
