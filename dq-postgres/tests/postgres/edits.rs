//! `repeat`, `reschedule`, `trigger` and `debounce` in the application's transaction. Each reads before it writes.

use std::time::{Duration, SystemTime};

use dq_harness::postgres_url;
use dq_postgres::sqlx::Connection;
use dq_postgres::{
    InTransaction, Message, Queue, RepeatBuilder, Rescheduled, Schedule, SendBuilder, Sent, Settings,
    Triggered,
};
use futures::future::join_all;

use crate::support::*;

async fn fresh_queue() -> (Queue, Session) {
    let ((store, session), mut settings) = (fresh().await, Settings::default());
    settings.store_timeout = Some(PATIENCE);
    (Queue::builder(store).settings(settings).build().unwrap(), session)
}

async fn stored(queue: &Queue, id: &str) -> Option<Message<u32>> {
    queue.get(&JOBS, id).await.unwrap()
}

async fn due_of(queue: &Queue, id: &str) -> SystemTime {
    stored(queue, id).await.unwrap().due()
}

fn hourly(queue: &Queue, name: &str, payload: u32) -> RepeatBuilder {
    queue.repeat(&JOBS, name, Schedule::every(HOUR).unwrap(), &payload)
}

/// With `quiet` as long as `max_wait`, every send of one window has the same due time.
fn debounced(queue: &Queue, payload: u32) -> SendBuilder {
    queue.send(&JOBS, &payload).id("a").debounce(HOUR, HOUR)
}

/// Runs `waiter` in a second transaction until it waits for that of `first`, which `ending` then ends.
async fn behind<T>(first: &mut Session, ending: &str, waiter: impl AsyncFnOnce(&mut Session) -> T) -> T {
    let mut second = Session::open(&postgres_url()).await;
    let pid = second.run("BEGIN; SELECT pg_backend_pid()").await;
    let (result, _) = tokio::join!(waiter(&mut second), async {
        while first.run(format!("SELECT cardinality(pg_blocking_pids({pid}))")).await == "0" {}
        first.run(ending).await
    });
    second.run("COMMIT").await;
    result
}

#[tokio::test]
async fn repeat_takes_effect_if_and_only_if_the_transaction_commits() {
    let (queue, mut session) = fresh_queue().await;
    for name in ["redefined", "ended"] {
        hourly(&queue, name, 1).await.unwrap();
    }
    let payloads = async || {
        let all = join_all(["created", "redefined", "ended"].map(|name| stored(&queue, name))).await;
        Vec::from_iter(all.into_iter().map(|series| series.map(|series| series.payload().unwrap())))
    };
    let before = [None, Some(1), Some(1)];
    for commit in [false, true] {
        let mut tx = session.0.begin().await.unwrap();
        for (series, outcome) in [
            (hourly(&queue, "created", 2).group("g"), Sent::Created),
            (hourly(&queue, "created", 2).group("g"), Sent::Kept),
            (hourly(&queue, "redefined", 2), Sent::Replaced),
            (hourly(&queue, "ended", 2).until(past(0)), Sent::PastAndRemoved),
        ] {
            assert_eq!(series.in_tx(&mut tx).await.unwrap().outcome, outcome);
        }
        assert_eq!(payloads().await, before);
        if commit { tx.commit().await } else { tx.rollback().await }.unwrap();
        assert_eq!(payloads().await, if commit { [Some(2), Some(2), None] } else { before });
    }
}

#[tokio::test]
async fn a_reschedule_and_a_trigger_start_their_messages_only_after_a_commit() {
    let (queue, mut session) = fresh_queue().await;
    let mut consumer = Consumer::start(&queue).await;
    queue.send(&JOBS, &1).id("single").group("g").after(HOUR).await.unwrap();
    let first = hourly(&queue, "series", 2).await.unwrap().due;
    for ending in ["ROLLBACK", "COMMIT"] {
        session.run("BEGIN").await;
        let tx = &mut session.0;
        assert!(queue.reschedule(&JOBS, "single").in_tx(tx).await.unwrap().due().unwrap() < first);
        assert_eq!(queue.trigger(&JOBS, "series").in_tx(tx).await.unwrap(), Triggered::Now);
        assert_eq!(queue.reschedule(&JOBS, "none").in_tx(tx).await.unwrap(), Rescheduled::NotFound);
        assert_eq!(queue.trigger(&JOBS, "none").in_tx(tx).await.unwrap(), Triggered::NotFound);
        assert_says(refusal(queue.trigger(&JOBS, "single").in_tx(tx).await), "not a series");
        queue.send(&JOBS, &0).await.unwrap();
        assert_eq!(consumer.next().await, 0);
        assert_eq!(due_of(&queue, "series").await, first);
        session.run(ending).await;
    }
    let mut started = [consumer.next().await, consumer.next().await];
    started.sort_unstable();
    assert_eq!(started, [1, 2]);
    consumer.worker.shutdown().await;
    assert_eq!(due_of(&queue, "series").await, first);
}

#[tokio::test]
async fn a_reschedule_moves_what_the_transaction_sent_and_leaves_what_is_running() {
    let (store, mut session) = fresh().await;
    let queue = Queue::new(store.clone());
    queue.send(&JOBS, &1).id("running").at(past(0)).await.unwrap();
    takes(&store, &["running"]).await;
    let mut tx = session.0.begin().await.unwrap();
    let later = queue.send(&JOBS, &1).id("new").in_tx(&mut tx).await.unwrap().due + HOUR;
    assert_eq!(queue.reschedule(&JOBS, "new").at(later).in_tx(&mut tx).await.unwrap().due(), Some(later));
    assert_eq!(queue.reschedule(&JOBS, "running").in_tx(&mut tx).await.unwrap(), Rescheduled::Running);
    tx.commit().await.unwrap();
    assert_eq!(due_of(&queue, "new").await, later);
}

#[tokio::test]
async fn a_second_transaction_goes_by_what_the_first_left() {
    for (ending, commits) in [("ROLLBACK", false), ("COMMIT", true)] {
        let (queue, mut first) = fresh_queue().await;

        first.run("BEGIN").await;
        hourly(&queue, "series", 1).in_tx(&mut first.0).await.unwrap();
        let again = behind(&mut first, ending, async |tx| hourly(&queue, "series", 1).in_tx(&mut tx.0).await);
        assert_eq!(again.await.unwrap().outcome, if commits { Sent::Kept } else { Sent::Created });

        first.run("BEGIN").await;
        hourly(&queue, "series", 2).in_tx(&mut first.0).await.unwrap();
        let trigger =
            behind(&mut first, ending, async |tx| queue.trigger(&JOBS, "series").in_tx(&mut tx.0).await);
        assert_eq!(trigger.await.unwrap(), Triggered::Now);
        assert_eq!(stored(&queue, "series").await.unwrap().payload().unwrap(), if commits { 2 } else { 1 });

        first.run("BEGIN").await;
        let opened = debounced(&queue, 1).in_tx(&mut first.0).await.unwrap();
        first.run("SELECT pg_sleep(0.002)").await;
        let next =
            behind(&mut first, ending, async |tx| debounced(&queue, 2).in_tx(&mut tx.0).await).await.unwrap();
        assert_eq!(next.outcome, if commits { Sent::Replaced } else { Sent::Created });
        assert_eq!(next.due == opened.due, commits);

        first.run("BEGIN").await;
        queue.cancel(&JOBS, "a").in_tx(&mut first.0).await.unwrap();
        let moved =
            behind(&mut first, ending, async |tx| queue.reschedule(&JOBS, "a").in_tx(&mut tx.0).await);
        assert_eq!(moved.await.unwrap() == Rescheduled::NotFound, commits);
    }
}

#[tokio::test]
async fn a_debounce_puts_its_message_off_if_and_only_if_the_transaction_commits() {
    let (queue, mut session) = fresh_queue().await;
    let send = |payload, quiet| queue.send(&JOBS, &payload).id("a").debounce(quiet, HOUR * 3);
    let opened = send(1, HOUR).await.unwrap().due;
    for (ending, payload, due) in [("ROLLBACK", 1, opened), ("COMMIT", 3, opened + HOUR * 2)] {
        session.run("BEGIN; SELECT pg_sleep(0.002)").await;
        assert!(send(2, HOUR).in_tx(&mut session.0).await.unwrap().due > opened);
        assert_eq!(send(3, HOUR * 3).in_tx(&mut session.0).await.unwrap().due, opened + HOUR * 2);
        session.run(ending).await;
        let message = stored(&queue, "a").await.unwrap();
        assert_eq!((message.payload().unwrap(), message.due()), (payload, due));
    }
}

#[tokio::test]
async fn transactions_and_plain_senders_share_one_debounce_window() {
    let (queue, _) = fresh_queue().await;
    let queue = &queue;
    let senders = (0..6).map(async |sender| {
        let (mut session, mut receipts) = (Session::open(&postgres_url()).await, Vec::new());
        for round in 0..20 {
            if sender % 2 == 0 {
                receipts.push(debounced(queue, 1).await.unwrap());
                continue;
            }
            let commits = round % 2 == 1;
            session.run("BEGIN").await;
            let receipt = debounced(queue, commits.into()).in_tx(&mut session.0).await.unwrap();
            session.run(if commits { "COMMIT" } else { "ROLLBACK" }).await;
            receipts.extend(commits.then_some(receipt));
        }
        receipts
    });
    let (receipts, message) = (join_all(senders).await.concat(), stored(queue, "a").await.unwrap());
    assert_eq!(receipts.iter().filter(|receipt| receipt.outcome == Sent::Created).count(), 1);
    assert!(receipts.iter().all(|receipt| receipt.due == message.due()), "{receipts:?}");
    assert_eq!(message.payload().unwrap(), 1);
}

#[tokio::test]
async fn transactions_and_plain_callers_register_and_trigger_one_series() {
    let (queue, _) = fresh_queue().await;
    let queue = &queue;
    let callers = (0..6).map(async |caller| {
        if caller % 2 == 0 {
            return (hourly(queue, "a", 1).await.unwrap(), queue.trigger(&JOBS, "a").await.unwrap());
        }
        let mut session = Session::open(&postgres_url()).await;
        let mut tx = session.0.begin().await.unwrap();
        let receipt = hourly(queue, "a", 1).in_tx(&mut tx).await.unwrap();
        let triggered = queue.trigger(&JOBS, "a").in_tx(&mut tx).await.unwrap();
        tx.commit().await.unwrap();
        (receipt, triggered)
    });
    let (receipts, triggers): (Vec<_>, Vec<_>) = join_all(callers).await.into_iter().unzip();
    assert_eq!(triggers, [Triggered::Now; 6]);
    let changes = Vec::from_iter(receipts.iter().filter(|receipt| receipt.outcome != Sent::Kept));
    assert_eq!(Vec::from_iter(changes.iter().map(|receipt| receipt.outcome)), [Sent::Created]);

    let mut consumer = Consumer::start(queue).await;
    consumer.next().await;
    consumer.worker.shutdown().await;
    assert_eq!(due_of(queue, "a").await, changes[0].due);
}

/// Each would read the same snapshot for ever if its conditional write only failed to match.
#[tokio::test]
async fn under_repeatable_read_a_change_since_the_snapshot_is_a_serialization_failure() {
    let (queue, mut session) = fresh_queue().await;
    for call in 0..5 {
        session.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await;
        hourly(&queue, "a", call).await.unwrap();
        let tx = &mut session.0;
        let error = match call {
            0 | 1 => refusal(debounced(&queue, 9).in_tx(tx).await),
            2 => refusal(hourly(&queue, "a", 9).in_tx(tx).await),
            3 => refusal(queue.trigger(&JOBS, "a").in_tx(tx).await),
            _ => refusal(queue.reschedule(&JOBS, "a").after(Duration::ZERO).in_tx(tx).await),
        };
        assert_says(error, "could not serialize");
        session.run("ROLLBACK").await;
    }
}
