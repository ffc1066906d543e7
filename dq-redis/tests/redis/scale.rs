//! Many or large records. The server's own counters show that each call's work is bounded.

use std::time::Duration;

use dq_redis::store::{PageRequest, Put, Remove, Shelf, Stamp, Wanted, When};
use dq_redis::{Queue, Raw, Sent, Store, Topic};

use crate::support::*;

#[tokio::test]
async fn leases_that_end_together_drain_in_bounded_calls() {
    let (server, store) = private().await;
    fill(&store, due).await;
    for _ in 0..MANY / 1000 {
        claim(&store, 1000, HOUR).await;
    }
    server.cli(&["ZUNIONSTORE", "dq:{t}:ends", "1", "dq:{t}:ends", "WEIGHTS", "0"]);
    let (counts, commands) = counting(&server, stats(&store)).await;
    let counts = counts.unwrap().value;
    assert!(counts.due == MANY as u64 && counts.oldest_due == Some(PAST) && commands < 50, "{commands}");

    for _ in 0..MANY / 1000 {
        let (records, to_claim) = counting(&server, claim(&store, usize::MAX, HOUR)).await;
        assert!(records.len() == 1000 && records.iter().all(|record| record.claims == 2));
        let ((), to_ack) = counting(&server, ack(&store, &records)).await;
        assert!(to_claim < 50 && to_ack < 20, "{to_claim} and {to_ack} commands");
    }
    assert_eq!(keys(&server), ["dq:layout", "dq:topics"]);
}

#[tokio::test]
async fn a_listing_finds_its_place_among_equal_due_times() {
    let (server, store) = private().await;
    let name = |n: usize| format!("{}{n}", ["a", "B", "é", "_"][n % 4]);
    fill(&store, |n| due(name(n))).await;

    let (mut seen, mut request) = (Vec::new(), PageRequest::first(1000));
    loop {
        let (page, commands) = counting(&server, store.list(&topic(), Shelf::Live, &request)).await;
        assert!(commands < 60, "{commands} commands");
        let page = page.unwrap().value;
        seen.extend(page.items.iter().map(|record| record.id.to_string()));
        let Some(cursor) = page.next else { break };
        store.remove(&topic(), Shelf::Live, &[Remove::new(id(seen.last().unwrap()))]).await.unwrap();
        request = request.after(cursor);
    }
    let mut all: Vec<_> = (0..MANY).map(name).collect();
    all.sort();
    assert!(seen == all);
}

#[tokio::test]
async fn a_waiting_message_is_small() {
    let (server, store) = private().await;
    let later = When::After(HOUR);
    fill(&store, |n| Put::new(id(format!("{n:022}")), Stamp(7), later, vec![b'x'; 100].into())).await;
    let size = |key: &String| server.cli(&["MEMORY", "USAGE", key, "SAMPLES", "0"]).parse::<usize>().unwrap();
    let each = keys(&server).iter().map(size).sum::<usize>() / MANY;
    assert!(each <= 360, "a body of 100 bytes takes {each}");
}

#[tokio::test]
async fn small_messages_replace_large_ones_in_bounded_calls() {
    const FILES: Topic<Vec<u8>, Raw> = Topic::new("t");
    let (server, store) = private().await;
    let queue = Queue::builder(store).store_timeout(PATIENCE).build().unwrap();
    let send_all = |size: usize| {
        let payload = vec![b'x'; size];
        queue.send_all(Vec::from_iter((0..100).map(|n| queue.send(&FILES, &payload).id(n))))
    };
    send_all(1 << 20).await.into_result().unwrap();

    server.cli(&["CONFIG", "RESETSTAT"]);
    assert!(send_all(1).await.into_result().unwrap().iter().all(|sent| sent.outcome == Sent::Replaced));
    let stats = server.cli(&["INFO", "commandstats"]);
    let writes = stats.split_once("cmdstat_hset:calls=").and_then(|(_, rest)| rest.split(',').next());
    assert!(writes.unwrap().parse::<usize>().unwrap() >= 100 / 16, "{stats}");
}

#[tokio::test]
async fn a_listing_goes_straight_to_what_is_wanted() {
    let (_server, store) = private().await;
    let at = |n: usize| PAST + Duration::from_millis(n as u64);
    fill(&store, |n| Put::new(id(n), Stamp(1), When::At(at(n)), "".into())).await;
    claim(&store, 1, HOUR).await;
    for (wanted, expected) in [
        (Wanted::DueIn(at(9000)..=at(9002)), &["9000", "9001", "9002", "9003", "0"][..]),
        (Wanted::Leased, &["0"]),
    ] {
        let (mut request, mut listed) = (PageRequest::first(2), Vec::new());
        request.wanted = wanted;
        loop {
            let page = store.list(&topic(), Shelf::Live, &request).await.unwrap().value;
            listed.extend(page.items.iter().map(|record| record.id.to_string()));
            let Some(cursor) = page.next else { break };
            request = request.after(cursor);
        }
        assert_eq!(listed, expected);
    }
}
