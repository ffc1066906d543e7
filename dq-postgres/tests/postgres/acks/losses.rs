//! A delivery that no longer holds its message cannot acknowledge it.

use std::time::Duration;

use dq_harness::eventually;
use dq_postgres::store::Action;
use dq_postgres::{Cancelled, DeliveryOutcome, Error, InTransaction, Schedule};

use super::rig::*;
use crate::support::*;

/// Starts a delivery of `a` as each model, has `take_away` act on it, and checks that nothing can be acknowledged.
async fn assert_is_lost_by(take_away: impl AsyncFn(&mut Rig)) {
    for kind in ["single", "segments", "series"] {
        // With its only slot taken, the worker claims nothing more.
        let mut rig = Rig::with(|worker| worker.concurrency(1), Puppet::route).await;
        let send = rig.queue.send(&JOBS, &1).id("a");
        match kind {
            "single" => send.await,
            "segments" => send.segments([Duration::ZERO, HOUR]).await,
            _ => rig.queue.repeat(&JOBS, "a", Schedule::every(Duration::from_millis(1)).unwrap(), &1).await,
        }
        .unwrap();
        let run = rig.next().await;
        take_away(&mut rig).await;
        run.assert_ack_is_refused(&mut rig.session).await;
        assert!(run.meta.is_lease_lost(), "{kind}");
        run.succeed();
        assert_eq!(rig.event().await.outcome(), DeliveryOutcome::LeaseLost, "{kind}");
        assert_eq!(rig.counts(), [0, 0, 1, 0], "{kind}");
    }
}

/// Ends the lease behind the worker's back, and claims the message as another worker would.
async fn take_over(rig: &mut Rig) -> Vec<dq_postgres::store::Record> {
    rig.session.run("UPDATE messages SET lease_end = 1").await;
    takes(&rig.store, &["a"]).await
}

#[tokio::test]
async fn after_a_cancel() {
    assert_is_lost_by(async |rig| assert!(rig.queue.cancel(&JOBS, "a").await.unwrap().was_found())).await;
}

#[tokio::test]
async fn after_a_replacement() {
    assert_is_lost_by(async |rig| assert!(rig.queue.send(&JOBS, &1).id("a").await.unwrap().was_running))
        .await;
}

#[tokio::test]
async fn while_another_worker_holds_it() {
    assert_is_lost_by(async |rig| drop(take_over(rig).await)).await;
}

#[tokio::test]
async fn after_another_worker_has_given_it_back() {
    assert_is_lost_by(async |rig| {
        let (records, due) = (take_over(rig).await, dq_postgres::store::When::After(HOUR));
        settle(&rig.store, &records, &Action::Wait { due, state: "".into() }).await;
    })
    .await;
}

#[tokio::test]
async fn after_its_handler_has_ended() {
    let mut rig = Rig::with(|worker| worker.retry_after(HOUR), Puppet::route).await;
    let run = rig.deliver("a").await;
    let meta = run.meta.clone();
    run.fail();
    let event = rig.event().await;
    for meta in [&meta, event.meta()] {
        assert!(matches!(meta.ack().in_tx(&mut rig.session.0).await, Err(Error::LeaseLost)));
    }
    assert_eq!(rig.stored("a").await.unwrap().attempt(), 2);
}

#[tokio::test]
async fn a_rollback_and_then_another_holder_is_a_lost_lease() {
    let mut rig = Rig::with(|worker| worker.concurrency(1), Puppet::route).await;
    let run = rig.deliver("a").await;
    run.ack_and(&mut rig.session, "ROLLBACK").await;
    let records = take_over(&mut rig).await;
    run.assert_ack_is_refused(&mut rig.session).await;
    ack(&rig.store, &records).await;
    run.succeed();
    assert_eq!(rig.event().await.outcome(), DeliveryOutcome::LeaseLost);
    assert_eq!(rig.counts(), [0, 0, 1, 0]);
}

#[tokio::test]
async fn an_ack_waits_for_an_open_cancel_and_goes_by_its_end() {
    let mut rig = Rig::start().await;
    let (run, mut other) = (rig.deliver("a").await, rig.other_session().await);
    let pid = rig.session.run("SELECT pg_backend_pid()").await;
    for (ending, is_acked) in [("ROLLBACK", true), ("COMMIT", false)] {
        rig.session.run("BEGIN").await;
        other.run("BEGIN").await;
        rig.queue.cancel(&JOBS, "a").in_tx(&mut other.0).await.unwrap();
        let (result, _) = tokio::join!(run.ack(&mut rig.session), async {
            while other.run(format!("SELECT cardinality(pg_blocking_pids({pid}))")).await == "0" {}
            other.run(ending).await
        });
        assert_eq!(result.is_ok(), is_acked, "{result:?}");
        rig.session.run("ROLLBACK").await;
    }
}

#[tokio::test]
async fn a_cancel_waits_for_an_open_ack_and_comes_too_late() {
    let mut rig = Rig::start().await;
    let run = rig.deliver("a").await;
    run.ack_and(&mut rig.session, "").await;
    let cancel = tokio::spawn(run.meta.queue().cancel(&JOBS, "a").into_future());
    eventually("the cancel has tried again", || async { rig.faults.count(dq_testkit::Call::Remove) > 1 })
        .await;
    rig.session.run("COMMIT").await;
    assert_eq!(cancel.await.unwrap().unwrap(), Cancelled::NotFound);
    run.succeed();
    rig.expect_done().await;
}
