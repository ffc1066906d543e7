//! Sends, broadcasts and cancels in the application's transaction.

use std::sync::Arc;
use std::time::SystemTime;

use dq_harness::{eventually, postgres_url};
use dq_postgres::sqlx::{Connection, PgPool};
use dq_postgres::store::Hint;
use dq_postgres::{Cancelled, Channel, Delivery, InTransaction, PageRequest, Queue, Sent};
use tokio::sync::Notify;

use crate::support::*;

async fn payload_of(queue: &Queue, id: &str) -> Option<u32> {
    queue.get(&JOBS, id).await.unwrap().map(|message| message.payload().unwrap())
}

#[tokio::test]
async fn sends_and_cancels_take_effect_if_and_only_if_the_transaction_commits() {
    let (store, mut session) = fresh().await;
    let queue = Queue::new(store);
    for id in ["replaced", "kept", "cancelled"] {
        queue.send(&JOBS, &1).id(id).await.unwrap();
    }
    let stored = async || {
        let all = ["created", "replaced", "kept", "cancelled"].map(|id| payload_of(&queue, id));
        futures::future::join_all(all).await
    };
    let before = [None, Some(1), Some(1), Some(1)];

    for commit in [false, true] {
        let mut tx = session.0.begin().await.unwrap();
        for (send, outcome) in [
            (queue.send(&JOBS, &2).id("created"), Sent::Created),
            (queue.send(&JOBS, &2).id("replaced"), Sent::Replaced),
            (queue.send(&JOBS, &2).id("kept").if_absent(), Sent::Kept),
        ] {
            assert_eq!(send.in_tx(&mut tx).await.unwrap().outcome, outcome);
        }
        for outcome in [Cancelled::Removed, Cancelled::NotFound] {
            assert_eq!(queue.cancel(&JOBS, "cancelled").in_tx(&mut tx).await.unwrap(), outcome);
        }
        assert_eq!(stored().await, before);
        if commit { tx.commit().await } else { tx.rollback().await }.unwrap();
        assert_eq!(stored().await, if commit { [Some(2), Some(2), Some(1), None] } else { before });
    }
}

#[tokio::test]
async fn the_hint_comes_with_the_commit() {
    let (store, mut session) = fresh().await;
    let (mut hints, queue) = (watch(&store).await, Queue::new(store));
    let mut tx = session.0.begin().await.unwrap();
    queue.send(&JOBS, &1).at(past(1)).in_tx(&mut tx).await.unwrap();
    queue.send(&JOBS, &2).at(past(2)).await.unwrap();
    assert_eq!(next_hint(&mut hints).await, Hint::Due(past(2)));
    tx.commit().await.unwrap();
    assert_eq!(next_hint(&mut hints).await, Hint::Due(past(1)));
    assert_eq!(queue.topics(&PageRequest::default()).await.unwrap().items, ["jobs"]);
}

#[tokio::test]
async fn a_delay_counts_from_the_call_and_not_from_the_start_of_the_transaction() {
    let (store, mut session) = fresh().await;
    let queue = Queue::new(store);
    session.run("BEGIN; SELECT pg_sleep(0.01)").await;
    let later: SystemTime = queue.now().await.unwrap();
    assert!(queue.send(&JOBS, &1).after(HOUR).in_tx(&mut session.0).await.unwrap().due >= later + HOUR);
}

#[tokio::test]
async fn an_open_transaction_holds_up_only_its_own_messages() {
    let (store, mut session) = fresh().await;
    let queue = Queue::new(store);
    let mut consumer = Consumer::start(&queue).await;
    let mut tx = session.0.begin().await.unwrap();
    // It is also the first to use the topic.
    queue.send(&JOBS, &100).id("contested").in_tx(&mut tx).await.unwrap();
    queue.send(&JOBS, &200).in_tx(&mut tx).await.unwrap();
    let rival = tokio::spawn(queue.send(&JOBS, &0).id("contested").after(HOUR).into_future());

    for job in 1..=5 {
        queue.send(&JOBS, &job).await.unwrap();
        assert_eq!(consumer.next().await, job);
    }
    queue.cancel(&JOBS, "contested").in_tx(&mut tx).await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(consumer.next().await, 200);
    // On a loaded machine the rival's deadline may have passed first.
    match rival.await.unwrap() {
        Ok(_) => assert_eq!(payload_of(&queue, "contested").await, Some(0)),
        Err(error) => assert!(error.is_transient(), "{error}"),
    }
}

#[tokio::test]
async fn an_ack_outlasts_a_cancel_that_is_rolled_back() {
    let (store, mut session) = fresh().await;
    let (queue, started, finish) = (Queue::new(store), Arc::new(Notify::new()), Arc::new(Notify::new()));
    let signals = (Arc::clone(&started), Arc::clone(&finish));
    let route = JOBS.handle(move |job: Delivery<u32>| async move {
        if *job == 1 {
            signals.0.notify_one();
            signals.1.notified().await;
        }
        Ok(())
    });
    let worker = queue.worker().route(route).start().await.unwrap();
    queue.send(&JOBS, &1).id("locked").await.unwrap();
    started.notified().await;

    let mut tx = session.0.begin().await.unwrap();
    assert_eq!(queue.cancel(&JOBS, "locked").in_tx(&mut tx).await.unwrap(), Cancelled::RemovedWhileRunning);
    finish.notify_one();
    queue.send(&JOBS, &2).id("free").await.unwrap();
    eventually("the other is acknowledged", || async { payload_of(&queue, "free").await.is_none() }).await;
    tx.rollback().await.unwrap();
    eventually("the first is acknowledged", || async { payload_of(&queue, "locked").await.is_none() }).await;
    worker.shutdown().await;
}

#[tokio::test]
async fn a_broadcast_goes_out_from_a_spawned_task_through_a_wrapped_store() {
    const NEWS: Channel<u32> = Channel::new("news");
    let queue = Queue::new(Arc::new(fresh().await.0));
    let (sender, mut heard) = tokio::sync::mpsc::unbounded_channel();
    let route = NEWS.listen(move |news: Delivery<u32>| async move { Ok(sender.send(*news)?) });
    let _worker = queue.worker().route(route).start().await.unwrap();
    let pool = PgPool::connect(&postgres_url()).await.unwrap();
    tokio::spawn(async move {
        for (news, commit) in [(1, false), (2, true)] {
            let mut tx = pool.begin().await.unwrap();
            queue.broadcast(&NEWS, &news).in_tx(&mut tx).await.unwrap();
            if commit { tx.commit().await } else { tx.rollback().await }.unwrap();
        }
    })
    .await
    .unwrap();
    assert_eq!(tokio::time::timeout(PATIENCE, heard.recv()).await.unwrap(), Some(2));
}

#[tokio::test]
async fn the_callers_settings_stay_as_they_were() {
    let (store, mut session) = fresh().await;
    let queue = Queue::new(store);
    let settings = "SELECT string_agg(name || '=' || setting, ' ' ORDER BY name) FROM pg_settings";
    session.run("BEGIN ISOLATION LEVEL SERIALIZABLE; DO 'BEGIN END'; SET LOCAL lock_timeout = '7min'").await;
    let before = session.run(settings).await;
    queue.send(&JOBS, &1).id("a").in_tx(&mut session.0).await.unwrap();
    queue.cancel(&JOBS, "a").in_tx(&mut session.0).await.unwrap();
    assert_eq!(session.run(settings).await, before);
}

#[tokio::test]
async fn a_second_transaction_waits_for_the_first() {
    let (store, mut first) = fresh().await;
    let queue = Queue::new(store);
    let mut second = Session::open(&postgres_url()).await;
    let pid = second.run("BEGIN; SELECT pg_backend_pid()").await;
    first.run("BEGIN").await;
    queue.send(&JOBS, &1).id("a").in_tx(&mut first.0).await.unwrap();

    let (receipt, _) = tokio::join!(queue.send(&JOBS, &2).id("a").in_tx(&mut second.0), async {
        while first.run(format!("SELECT cardinality(pg_blocking_pids({pid}))")).await == "0" {}
        first.run("SELECT pg_sleep(0.05); COMMIT").await
    });
    assert_eq!(receipt.unwrap().outcome, Sent::Replaced);
}

#[tokio::test]
async fn refusals_say_why_and_leave_the_transaction_usable() {
    let (store, mut session) = fresh().await;
    let memory = Queue::new(dq_memory::MemoryStore::new());
    session.run("BEGIN").await;
    assert_says(refusal(memory.send(&JOBS, &1).id("a").in_tx(&mut session.0).await), "PostgresStore");
    assert_says(refusal(memory.cancel(&JOBS, "a").in_tx(&mut session.0).await), "PostgresStore");
    assert_eq!(payload_of(&memory, "a").await, None);
    assert_says(
        refusal(Queue::new(store).send(&JOBS, &1).id("\0").in_tx(&mut session.0).await),
        "invalid id",
    );
    assert_eq!(session.run("SELECT count(*) FROM messages").await, "0");
}
