//! The conformance suite, and what the memory store promises beyond it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use dq_memory::MemoryStore;
use dq_memory::store::*;
use futures::StreamExt;
use tokio::time::sleep;

dq_testkit::conformance!(async { MemoryStore::new() });

const MILLISECOND: Duration = Duration::from_millis(1);

fn topic() -> TopicName {
    "orders".parse().unwrap()
}

async fn put(store: &MemoryStore, id: &str, due: When) {
    store.put(&topic(), &[Put::new(id.parse().unwrap(), Stamp(1), due, Bytes::new())]).await.unwrap();
}

async fn claim(store: &MemoryStore, limit: usize) -> Vec<Id> {
    let claim = Claim::new("me".parse().unwrap(), Token(1), limit, Duration::from_hours(1));
    store.claim(&topic(), &claim).await.unwrap().value.records.into_iter().map(|record| record.id).collect()
}

async fn now(store: &MemoryStore) -> SystemTime {
    store.topics(&PageRequest::default()).await.unwrap().now.into()
}

#[tokio::test(start_paused = true)]
async fn whole_milliseconds_come_due_exactly() {
    for store in [MemoryStore::new(), MemoryStore::starting_at(UNIX_EPOCH + Duration::from_nanos(7_654_321))]
    {
        put(&store, "a", When::After(1500 * MILLISECOND)).await;
        sleep(1499 * MILLISECOND).await;
        assert!(claim(&store, 1).await.is_empty());
        sleep(MILLISECOND).await;
        assert_eq!(claim(&store, 1).await, ["a"]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_clock_starts_where_it_is_told_and_never_ahead() {
    let start = UNIX_EPOCH + Duration::from_secs(1_800_000_000);
    assert_eq!(now(&MemoryStore::starting_at(start + Duration::from_micros(999))).await, start);
    assert_eq!(now(&MemoryStore::starting_at(UNIX_EPOCH - MILLISECOND)).await, UNIX_EPOCH);
}

#[tokio::test(start_paused = true)]
async fn clones_share_the_data_and_new_stores_do_not() {
    let store = MemoryStore::default();
    put(&store.clone(), "a", When::At(Timestamp::MIN)).await;
    assert!(claim(&MemoryStore::new(), 1).await.is_empty());
    assert_eq!(claim(&store, 1).await, ["a"]);
}

#[tokio::test(start_paused = true)]
async fn ties_go_first_in_first_out_and_a_record_handed_back_keeps_its_place() {
    let (store, due) = (MemoryStore::new(), When::At(Timestamp::MIN));
    for id in ["m", "z", "a"] {
        put(&store, id, due).await;
    }
    let held = claim(&store, 1).await.remove(0);
    store
        .settle(&topic(), &[Settlement::new(held, Token(1), Action::Wait { due, state: Bytes::new() })])
        .await
        .unwrap();
    assert_eq!(claim(&store, 3).await, ["m", "z", "a"]);
}

#[tokio::test(start_paused = true)]
async fn unread_hints_are_bounded_and_keep_the_earliest_time() {
    let store = MemoryStore::new();
    let mut hints = store.watch(&topic());
    assert_eq!(hints.next().await, Some(Hint::LookNow));
    for at in 1..=5000 {
        put(&store, &at.to_string(), When::At(Timestamp::from_millis(at))).await;
    }
    let unread: Vec<_> = hints.take_until(sleep(MILLISECOND)).collect().await;
    assert!(unread.len() < 1000);
    assert_eq!(
        (unread.first(), unread.last()),
        (Some(&Hint::Due(Timestamp::from_millis(1))), Some(&Hint::Due(Timestamp::from_millis(5000))))
    );
}

#[tokio::test(start_paused = true)]
async fn a_loop_of_calls_lets_other_tasks_run() {
    let store = MemoryStore::new();
    let producer = store.clone();
    tokio::spawn(async move { put(&producer, "a", When::At(Timestamp::MIN)).await });
    for _ in 0..10_000 {
        if !claim(&store, 1).await.is_empty() {
            return;
        }
    }
    panic!("the producer never ran");
}

#[tokio::test(start_paused = true)]
async fn a_group_is_forgotten_once_its_spent_rate_is_over() {
    let (store, mut limits) = (MemoryStore::new(), Limits::default());
    limits.group_rate = Some(dq_memory::Rate::per_second(1));
    store.limits(&topic(), &LimitsUpdate::Declare(limits)).await.unwrap();
    for name in ["a", "b"] {
        let put = Put::new(name.parse().unwrap(), Stamp(1), When::At(Timestamp::MIN), Bytes::new());
        let grouping = Grouping::new(Some(name.parse().unwrap()), Priority::Normal);
        store.put(&topic(), &[put.with_grouping(grouping)]).await.unwrap();
    }
    for id in claim(&store, 2).await {
        let ack = Settlement::new(id, Token(1), Action::Remove).with_terms(Some(Box::default()));
        store.settle(&topic(), &[ack]).await.unwrap();
    }
    // A group that is not listed still takes up room in a page.
    let remain = async || store.groups(&topic(), &PageRequest::first(1)).await.unwrap().value.next.is_some();
    assert!(remain().await);
    sleep(1000 * MILLISECOND).await;
    claim(&store, 1).await;
    assert!(!remain().await);
}
