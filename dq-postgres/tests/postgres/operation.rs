//! Competing clients, large calls, and which calls hint.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use dq_harness::{postgres_url, unique_name};
use dq_postgres::Store;
use dq_postgres::store::{HINT_HORIZON, Hint, PutResult, Timestamp, TopicName, When};
use futures::StreamExt;
use futures::future::join_all;
use parking_lot::Mutex;

use crate::support::*;

#[tokio::test]
async fn competing_claims_honour_their_limits_whatever_the_statistics_and_isolation() {
    let name = unique_name("limits");
    let joint = if postgres_url().contains('?') { '&' } else { '?' };
    let url = format!("{}{joint}options[default_transaction_isolation]=serializable", postgres_url());
    let connect = async || builder(&url).namespace(&name).connect().await.unwrap();
    let store = connect().await;
    put_all(&store, &numbered(0..1, past)).await;
    Session::open(&url).await.run(format!("ANALYZE \"{name}\".messages")).await;
    put_all(&store, &numbered(1..1000, past)).await;

    let taken = join_all([1, 10, 1, 10].map(async |limit| {
        let (store, mut taken) = (connect().await, Vec::new());
        loop {
            let records = claim(&store, claim_of(limit)).await.records;
            assert!(records.len() <= limit);
            if records.is_empty() {
                break taken;
            }
            taken.extend(records.into_iter().map(|record| record.id));
        }
    }));
    let taken = taken.await.concat();
    assert_eq!((taken.len(), HashSet::<_>::from_iter(&taken).len()), (1000, 1000));
}

/// Each claimer follows only its marks, its next times and its hints: there is no safety poll to cover for them.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn marks_and_hints_alone_find_every_message() {
    const SENDERS: usize = 3;
    const EACH: usize = 200;
    let (store, _) = fresh().await;
    let taken = Arc::new(Mutex::new(Vec::new()));
    let mut claimers = tokio::task::JoinSet::new();
    for (limit, max_bytes) in [(1, usize::MAX), (7, 150), (50, usize::MAX)] {
        let (store, taken) = (store.clone(), Arc::clone(&taken));
        let mut hints = watch(&store).await.ready_chunks(1000);
        claimers.spawn(async move {
            let mut mark = Timestamp::MIN;
            loop {
                let request = claim_of(limit).with_max_bytes(max_bytes).with_mark(mark);
                let reply = store.claim(&topic(), &request).await.unwrap();
                taken.lock().extend(reply.value.records.into_iter().map(|record| record.id));
                mark = reply.value.mark;
                let pause = reply.value.next.map_or(HOUR, |next| next.since(reply.now));
                for hint in tokio::time::timeout(pause, hints.next()).await.into_iter().flatten().flatten() {
                    let Hint::Due(due) = hint else { panic!("{hint:?}") };
                    mark = mark.min(due);
                }
            }
        });
    }
    join_all((0..SENDERS).map(async |sender| {
        for n in 0..EACH {
            let mut put = message(format_args!("{sender}.{n}"), past(0));
            put.due = When::After(Duration::ZERO);
            put_all(&store, &[put]).await;
        }
    }))
    .await;
    dq_harness::eventually("all are taken", || async { taken.lock().len() >= SENDERS * EACH }).await;
    assert_eq!(HashSet::<_>::from_iter(taken.lock().iter()).len(), SENDERS * EACH);
    assert!(claimers.try_join_next().is_none(), "a claimer failed");
}

#[tokio::test]
async fn the_largest_calls_wake_a_watcher_once_and_distant_ones_not_at_all() {
    let (store, _) = fresh().await;
    let longest = TopicName::new("é".repeat(100)).unwrap();
    let mut hints = store.watch(&longest);
    assert_eq!(next_hint(&mut hints).await, Hint::LookNow);

    let mut distant = message("distant", past(0));
    distant.due = When::After(HINT_HORIZON * 2);
    let mut large = message("i".repeat(512), past(5));
    large.body = vec![7; 1 << 20].into();
    for puts in
        [vec![distant], vec![large], numbered(0..1000, |n| past(2000 - n)), vec![message("last", past(9))]]
    {
        assert!(!store.put(&longest, &puts).await.unwrap().value.contains(&PutResult::Busy));
    }
    for due in [5, 1001, 9] {
        assert_eq!(next_hint(&mut hints).await, Hint::Due(past(due)));
    }
}
