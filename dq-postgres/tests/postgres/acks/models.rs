//! The ack of a segment or an occurrence stores the next.

use std::time::Duration;

use dq_postgres::DeliveryOutcome::{Parked, Retried};
use dq_postgres::{InTransaction, Schedule, Sent, Status, Triggered};

use super::rig::*;
use crate::support::*;

const MILLI: Duration = Duration::from_millis(1);

/// Registers the series `a`, and starts an occurrence by a trigger. Also gives the first scheduled time.
async fn start_hourly(rig: &mut Rig) -> (Run, std::time::SystemTime) {
    let first = rig.queue.repeat(&JOBS, "a", Schedule::every(HOUR).unwrap(), &1).await.unwrap().due;
    rig.queue.trigger(&JOBS, "a").await.unwrap();
    (rig.next().await, first)
}

#[tokio::test]
async fn segments_follow_without_drift_and_with_fresh_budgets() {
    let mut rig = Rig::with(|worker| worker.retry_segments(true), Puppet::route).await;
    let send = rig.queue.send(&JOBS, &1).id("a").header("tenant", "7").group("g");
    let start = send.segments([0, 1, 2].map(|n| MILLI * n)).await.unwrap().due;
    for index in 0..3 {
        for (attempt, ending) in [(1, "ROLLBACK"), (2, "COMMIT")] {
            let run = rig.next().await;
            let meta = &run.meta;
            assert_eq!((meta.segment().unwrap().index, meta.attempt()), (index as usize, attempt));
            assert_eq!(meta.planned(), start + MILLI * index);
            assert_eq!((meta.headers().get("tenant"), meta.group()), (Some("7"), Some(&group("g"))));
            run.ack_and(&mut rig.session, ending).await;
            run.succeed();
            rig.event().await;
        }
    }
    assert!(rig.stored("a").await.is_none());
    assert_eq!(rig.counts(), [3, 3, 0, 0]);
}

#[tokio::test]
async fn by_default_a_segment_without_a_commit_is_parked_and_its_replay_stands_alone() {
    let mut rig = Rig::start().await;
    rig.queue.send(&JOBS, &1).id("a").segments([Duration::ZERO, HOUR]).await.unwrap();
    let run = rig.next().await;
    run.ack_and(&mut rig.session, "ROLLBACK").await;
    run.succeed();
    rig.expect(Parked, Some(NO_COMMIT)).await;
    let key = rig.session.run("SELECT id FROM parked").await;
    rig.queue.replay(&JOBS, key).await.unwrap();
    let replayed = rig.next().await;
    rig.commit(replayed).await;
    assert_eq!(rig.session.run("SELECT count(*) FROM messages").await, "1");
    assert_eq!(rig.stored("a").await.unwrap().segment().unwrap().index, 1);
}

#[tokio::test]
async fn occurrences_keep_their_beat() {
    let mut rig = Rig::start().await;
    let start = rig.queue.now().await.unwrap() + 200 * MILLI;
    let series = rig.queue.repeat(&JOBS, "a", Schedule::every(20 * MILLI).unwrap(), &1);
    let first = series.starting(start).await.unwrap().due;
    let mut reached = None;
    for _ in 0..5 {
        let run = rig.next().await;
        let planned = run.meta.planned();
        assert_eq!(planned.duration_since(first).unwrap().as_micros() % 20_000, 0);
        assert!(reached.is_none_or(|reached| reached < planned && planned <= reached + 20 * MILLI));
        reached = Some(planned.max(run.meta.started()));
        rig.commit(run).await;
    }
    assert_eq!(rig.counts(), [5, 0, 0, 0]);
}

#[tokio::test]
async fn finish_drops_what_would_follow_if_it_commits() {
    let mut rig = Rig::with(|worker| worker.retry_segments(true), Puppet::route).await;
    for kind in ["single", "segments", "series"] {
        let send = rig.queue.send(&JOBS, &1).id("a");
        match kind {
            "single" => send.await,
            "segments" => send.segments([Duration::ZERO, HOUR]).await,
            _ => rig.queue.repeat(&JOBS, "a", Schedule::every(MILLI).unwrap(), &1).await,
        }
        .unwrap();
        for (ending, is_left) in [("ROLLBACK", true), ("COMMIT", false)] {
            let run = rig.next().await;
            rig.session.run("BEGIN").await;
            run.meta.ack().finish().in_tx(&mut rig.session.0).await.unwrap();
            rig.session.run(ending).await;
            run.end(Ok(dq_postgres::Outcome::finish()));
            rig.event().await;
            assert_eq!(rig.stored("a").await.is_some(), is_left, "{kind}");
        }
    }
    assert_eq!(rig.counts(), [3, 3, 0, 0]);
}

#[tokio::test]
async fn a_series_that_is_redefined_while_it_runs_goes_on_by_the_new_definition() {
    let mut rig = Rig::start().await;
    let (mut run, _) = start_hourly(&mut rig).await;
    for (hours, ending) in [(2, "ROLLBACK"), (3, "COMMIT")] {
        let series = rig.queue.repeat(&JOBS, "a", Schedule::every(HOUR * hours).unwrap(), &hours);
        assert_eq!(series.await.unwrap().outcome, Sent::Replaced);
        run.ack_and(&mut rig.session, ending).await;
        if ending == "ROLLBACK" {
            run.succeed();
            rig.expect(Retried, Some(NO_COMMIT)).await;
            run = rig.next().await;
        }
    }
    run.assert_ack_is_refused(&mut rig.session).await;
    let started = run.meta.planned();
    run.fail();
    rig.expect_done().await;

    let next = rig.stored("a").await.unwrap();
    assert_eq!((next.payload().unwrap(), next.attempt(), next.status()), (3, 1, Status::Waiting));
    assert_eq!(next.due().duration_since(started).unwrap().as_secs().div_euclid(3600), 3);
    assert_eq!(rig.counts(), [1, 1, 0, 0]);
}

#[tokio::test]
async fn triggers_while_it_runs_give_one_more_occurrence() {
    let mut rig = Rig::start().await;
    let (run, first) = start_hourly(&mut rig).await;
    for _ in 0..2 {
        assert_eq!(rig.queue.trigger(&JOBS, "a").await.unwrap(), Triggered::Next);
    }
    let planned = run.meta.planned();
    rig.commit(run).await;
    let run = rig.next().await;
    assert!(run.meta.planned() > planned);
    rig.commit(run).await;
    assert_eq!(rig.stored("a").await.unwrap().due(), first);
    assert_eq!(rig.counts(), [2, 0, 0, 0]);
}

/// The ack has read the series by the time that it waits for the lock, so it must read it again.
#[tokio::test]
async fn a_trigger_that_commits_in_the_middle_of_the_ack_is_kept() {
    let mut rig = Rig::start().await;
    let ((run, first), mut other) = (start_hourly(&mut rig).await, rig.other_session().await);
    let pid = rig.session.run("BEGIN; SELECT pg_backend_pid()").await;
    other.run("BEGIN").await;
    rig.queue.trigger(&JOBS, "a").in_tx(&mut other.0).await.unwrap();
    let (result, _) = tokio::join!(run.ack(&mut rig.session), async {
        while other.run(format!("SELECT cardinality(pg_blocking_pids({pid}))")).await == "0" {}
        other.run("COMMIT").await
    });
    result.unwrap();
    rig.session.run("COMMIT").await;
    run.succeed();
    rig.expect_done().await;
    let run = rig.next().await;
    rig.commit(run).await;
    assert_eq!(rig.stored("a").await.unwrap().due(), first);
}

#[tokio::test]
async fn a_redefinition_waits_for_an_open_ack_and_does_not_repeat_its_occurrence() {
    let mut rig = Rig::start().await;
    let (run, _) = start_hourly(&mut rig).await;
    run.ack_and(&mut rig.session, "").await;
    let series = run.meta.queue().repeat(&JOBS, "a", Schedule::every(HOUR * 2).unwrap(), &2);
    let redefined = tokio::spawn(series.into_future());
    dq_harness::eventually("it has tried again", || async { rig.faults.count(dq_testkit::Call::Put) > 1 })
        .await;
    rig.session.run("COMMIT").await;
    let receipt = redefined.await.unwrap().unwrap();
    assert!(!receipt.was_running && receipt.due >= run.meta.planned() + HOUR * 2);
    run.succeed();
    rig.expect_done().await;
    assert_eq!(rig.stored("a").await.unwrap().due(), receipt.due);
}
