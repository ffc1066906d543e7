//! The transaction decides how a delivery ends.

use std::time::Duration;

use dq_harness::{PostgresServer, eventually, postgres_url, unique_name};
use dq_postgres::DeliveryOutcome::{Done, Retried};
use dq_postgres::sqlx::{self, Connection};
use dq_postgres::{InTransaction, Outcome, ResultExt, Schedule, SchemaMode, ShutdownReport};
use dq_testkit::{Call, Fault};

use super::rig::*;
use crate::support::*;

#[tokio::test]
async fn a_commit_removes_the_message_and_counts_as_done() {
    let mut rig = Rig::start().await;
    let run = rig.deliver("a").await;
    run.ack_and(&mut rig.session, "").await;
    assert!(rig.stored("a").await.is_some());
    rig.session.run("COMMIT").await;
    assert!(rig.stored("a").await.is_none());
    run.succeed();
    rig.expect_done().await;
    assert_eq!(rig.counts(), [1, 0, 0, 0]);
    assert!(rig.worker.health().is_ok());
}

#[tokio::test]
async fn the_history_has_each_attempt_once_and_a_commit_at_once() {
    let mut rig = Rig::with(|worker| worker, |puppet| puppet.route().history(HOUR)).await;
    let run = rig.deliver("a").await;
    run.ack_and(&mut rig.session, "ROLLBACK").await;
    run.succeed();
    rig.expect(Retried, Some(NO_COMMIT)).await;
    let (run, queue) = (rig.next().await, rig.queue.clone());
    let history = async || {
        let entries = queue.history(&JOBS, "a").await.unwrap();
        Vec::from_iter(entries.iter().map(|entry| (entry.attempt, entry.outcome)))
    };
    run.ack_and(&mut rig.session, "COMMIT").await;
    assert_eq!(history().await, [(Some(1), Retried), (Some(2), Done)]);
    run.fail();
    rig.expect_done().await;
    assert_eq!(history().await.len(), 2);
}

#[tokio::test]
async fn a_commit_beats_whatever_the_handler_returns() {
    let mut rig = Rig::start().await;
    let endings: [fn(Run); 6] = [
        Run::fail,
        drop,
        |run| run.end(Err(anyhow::anyhow!("hopeless")).permanent()),
        |run| run.end(Ok(Outcome::renew_after(Duration::ZERO))),
        |run| run.end(Ok(Outcome::hand_back())),
        |run| run.end(Ok(Outcome::finish())),
    ];
    for end in endings {
        let run = rig.deliver("a").await;
        run.ack_and(&mut rig.session, "COMMIT").await;
        end(run);
        let event = rig.event().await;
        assert_eq!((event.outcome(), event.error(), event.reason()), (Done, None, None));
    }
    assert_eq!(rig.counts(), [6, 0, 0, 0]);
    assert_eq!(
        rig.session
            .run("SELECT count(*) FROM (SELECT FROM messages UNION ALL SELECT FROM parked) AS m")
            .await,
        "0"
    );
}

#[tokio::test]
async fn a_commit_beats_a_timeout_that_comes_before_or_after_it() {
    let mut rig = Rig::with(|worker| worker.timeout(Duration::from_millis(500)), Puppet::route).await;
    for (before, after) in [("COMMIT", ""), ("", "COMMIT")] {
        rig.queue.send(&JOBS, &1).id("a").await.unwrap();
        let mut run = rig.next_acked().await;
        rig.session.run(before).await;
        run.until_cut_off().await;
        rig.session.run(after).await;
        rig.expect_done().await;
        assert!(rig.stored("a").await.is_none());
    }
}

#[tokio::test]
async fn a_commit_beats_a_shutdown() {
    for hand_back in [true, false] {
        let mut rig =
            Rig::with(|worker| worker.grace(Duration::ZERO).hand_back(hand_back), Puppet::route).await;
        rig.queue.send(&JOBS, &1).id("committed").group("g").await.unwrap();
        let (committed, rolled_back) = (rig.next().await, rig.deliver("rolled back").await);
        committed.ack_and(&mut rig.session, "COMMIT").await;
        rolled_back.ack_and(&mut rig.session, "ROLLBACK").await;

        let ShutdownReport { handed_back, abandoned, unconfirmed, .. } = rig.worker.shutdown().await;
        assert_eq!([handed_back, abandoned, unconfirmed], if hand_back { [1, 0, 0] } else { [0, 1, 0] });
        assert_eq!(rig.counts(), [1, 0, 0, 0]);
        assert_eq!(rig.session.run("SELECT string_agg(id, ' ') FROM messages").await, "rolled back");
        assert_eq!(rig.session.run("SELECT count(*) FROM permits").await, "0");
    }
}

#[tokio::test]
async fn a_handler_may_go_on_for_longer_than_a_lease_after_its_commit() {
    let go_on = async |kind| {
        let mut rig = Rig::with(|worker| worker.lease(SHORT_LEASE), Puppet::route).await;
        let send = rig.queue.send(&JOBS, &1).id("a");
        match kind {
            "single" => send.await,
            "grouped" => send.group("g").await,
            "segments" => send.segments([Duration::ZERO, HOUR]).await,
            _ => rig.queue.repeat(&JOBS, "a", Schedule::every(HOUR).unwrap(), &1).await,
        }
        .unwrap();
        if kind == "series" {
            rig.queue.trigger(&JOBS, "a").await.unwrap();
        }
        let run = rig.next_acked().await;
        let [_, retried, lost, _] = rig.counts();
        rig.session.run("COMMIT").await;
        assert!(tokio::time::timeout(SHORT_LEASE * 2, run.meta.interrupted()).await.is_err(), "{kind}");
        assert!(!run.meta.is_lease_lost(), "{kind}");
        run.fail();
        rig.expect_done().await;
        assert_eq!(rig.counts(), [1, retried, lost, 0], "{kind}");
    };
    futures::future::join_all(["single", "grouped", "segments", "series"].map(go_on)).await;
}

#[tokio::test]
async fn a_commit_counts_as_done_though_a_reply_to_the_worker_is_lost() {
    let mut rig = Rig::start().await;
    let run = rig.deliver("a").await;
    rig.faults.script(Call::Settle, Fault::LoseReply, 1);
    rig.commit(run).await;
    assert_eq!((rig.counts(), rig.faults.count(Call::Settle)), ([1, 0, 0, 0], 2));
}

#[tokio::test]
async fn without_a_commit_it_is_retried_even_if_the_handler_succeeds() {
    let mut rig = Rig::start().await;
    let mut run = rig.deliver("a").await;
    for (attempt, way) in
        (2..).zip(["rollback", "drop", "savepoint", "ignored error", "failed ack", "disconnect"])
    {
        let mut session = rig.other_session().await;
        let mut tx = session.0.begin().await.unwrap();
        let before = if way == "failed ack" { "SET TRANSACTION READ ONLY" } else { "SAVEPOINT before" };
        sqlx::raw_sql(before).execute(&mut *tx).await.unwrap();
        assert_eq!(run.meta.ack().in_tx(&mut tx).await.is_err(), way == "failed ack");
        match way {
            "rollback" => tx.rollback().await.unwrap(),
            "drop" | "disconnect" => drop(tx),
            // Postgres answers the commit of a failed transaction with a rollback, and no error.
            _ => {
                let after = if way == "savepoint" { "ROLLBACK TO before" } else { "SELECT 1 / 0" };
                assert_eq!(sqlx::raw_sql(after).execute(&mut *tx).await.is_ok(), way == "savepoint");
                tx.commit().await.unwrap();
            }
        }
        // sqlx sends the rollback of a dropped transaction with the connection's next use.
        if way == "disconnect" {
            drop(session);
        } else {
            session.0.ping().await.unwrap();
        }
        run.succeed();
        rig.expect(Retried, Some(NO_COMMIT)).await;
        run = rig.next().await;
        assert_eq!(run.meta.attempt(), attempt, "{way}");
    }
    rig.commit(run).await;
    assert_eq!(rig.counts(), [1, 6, 0, 0]);
}

#[tokio::test]
async fn without_a_commit_the_handlers_own_error_or_renewal_stands() {
    let mut rig = Rig::start().await;
    let run = rig.deliver("a").await;
    run.ack_and(&mut rig.session, "ROLLBACK").await;
    run.fail();
    rig.expect(Retried, Some("out of paper")).await;
    let run = rig.next().await;
    run.ack_and(&mut rig.session, "ROLLBACK").await;
    run.end(Ok(Outcome::renew_after(Duration::ZERO)));
    assert_eq!(rig.next().await.meta.renewals(), 1);
}

#[tokio::test]
async fn a_transaction_that_outlives_its_handler_still_decides() {
    let mut rig = Rig::start().await;
    rig.queue.send(&JOBS, &1).id("a").await.unwrap();
    for (ending, outcome, error) in [("ROLLBACK", Retried, Some(NO_COMMIT)), ("COMMIT", Done, None)] {
        let (run, before) = (rig.next_acked().await, rig.faults.count(Call::Settle));
        run.succeed();
        eventually("the worker has tried again", || async { rig.faults.count(Call::Settle) > before + 1 })
            .await;
        rig.session.run(ending).await;
        rig.expect(outcome, error).await;
    }
    assert_eq!(rig.counts(), [1, 1, 0, 0]);
}

#[tokio::test]
async fn it_can_be_acknowledged_again_after_a_rollback_but_not_after_a_commit() {
    let mut rig = Rig::start().await;
    for offsets in [&[Duration::ZERO][..], &[Duration::ZERO, HOUR]] {
        let send = rig.queue.send(&JOBS, &1).id("a");
        if offsets.len() > 1 { send.segments(offsets.to_vec()) } else { send }.await.unwrap();
        let run = rig.next().await;
        run.ack_and(&mut rig.session, "ROLLBACK").await;
        run.ack_and(&mut rig.session, "COMMIT").await;
        run.assert_ack_is_refused(&mut rig.session).await;
        run.fail();
        rig.expect_done().await;
    }
    assert_eq!(rig.stored("a").await.unwrap().segment().unwrap().index, 1);
    assert_eq!(rig.counts(), [2, 0, 0, 0]);
}

#[tokio::test]
async fn after_the_ack_the_transaction_may_send_the_same_id_again() {
    let mut rig = Rig::start().await;
    let first = rig.deliver("a").await;
    first.ack_and(&mut rig.session, "").await;
    rig.queue.send(&JOBS, &2).id("a").in_tx(&mut rig.session.0).await.unwrap();
    rig.session.run("COMMIT").await;
    let second = rig.next().await;
    first.succeed();
    rig.expect_done().await;
    rig.commit(second).await;
    assert_eq!(rig.counts(), [2, 0, 0, 0]);
}

#[tokio::test]
async fn above_read_committed_an_extension_since_the_snapshot_is_a_serialization_failure() {
    for level in ["REPEATABLE READ", "SERIALIZABLE"] {
        let mut rig = Rig::start().await;
        let (mut other, begin) =
            (rig.other_session().await, format!("BEGIN ISOLATION LEVEL {level}; SELECT 1"));
        rig.queue.send(&JOBS, &1).id("segments").segments([Duration::ZERO, HOUR]).await.unwrap();
        for run in [rig.next().await, rig.deliver("single").await] {
            rig.session.run(&begin).await;
            other.run("UPDATE messages SET lease_end = lease_end + 1").await;
            assert_says(refusal(run.ack(&mut rig.session).await), "could not serialize");
            rig.session.run(format!("ROLLBACK; {begin}")).await;
            run.ack(&mut rig.session).await.unwrap();
            rig.session.run("COMMIT").await;
            run.succeed();
            rig.expect_done().await;
        }
        assert_eq!(rig.counts(), [2, 0, 0, 0]);
    }
}

#[tokio::test]
async fn it_works_on_the_first_releases_schema() {
    let (namespace, mut session) = (unique_name("test"), Session::open(&postgres_url()).await);
    session.run(format!("{}; SET search_path = \"{namespace}\"", version_1(&namespace))).await;
    let store = builder(postgres_url()).namespace(&namespace).schema_mode(SchemaMode::Require);
    let mut rig = Rig::on((store.connect().await.unwrap(), session), |worker| worker, Puppet::route).await;

    let run = rig.deliver("single").await;
    run.ack_and(&mut rig.session, "ROLLBACK").await;
    run.succeed();
    rig.expect(Retried, Some(NO_COMMIT)).await;
    let segments =
        rig.queue.send(&JOBS, &1).id("segments").segments([Duration::ZERO, Duration::from_millis(1)]);
    segments.await.unwrap();
    rig.session.run("BEGIN").await;
    let hourly = rig.queue.repeat(&JOBS, "series", Schedule::every(HOUR).unwrap(), &1);
    let first = hourly.in_tx(&mut rig.session.0).await.unwrap().due;
    rig.queue.trigger(&JOBS, "series").in_tx(&mut rig.session.0).await.unwrap();
    rig.session.run("COMMIT").await;
    for _ in 0..4 {
        let run = rig.next().await;
        rig.commit(run).await;
    }
    let cancelled = rig.deliver("cancelled").await;
    rig.queue.cancel(&JOBS, "cancelled").await.unwrap();
    cancelled.assert_ack_is_refused(&mut rig.session).await;

    assert_eq!(rig.session.run("SELECT string_agg(id, ' ') FROM messages").await, "series");
    assert_eq!(rig.stored("series").await.unwrap().due(), first);
    assert_eq!(rig.session.run("SELECT to_regproc('dq_routines')").await, "", "it was upgraded");
}

/// The crash undoes the claim and the transaction, whose id the server then gives to one that commits.
#[tokio::test]
async fn a_transaction_that_a_crash_undid_is_not_counted_as_done() {
    let mut server = PostgresServer::start_with(&["--wal_writer_delay=10s"]);
    let parts = (builder(server.url()).connect().await.unwrap(), Session::open(&server.url()).await);
    let mut rig = Rig::on(parts, |worker| worker.concurrency(1), Puppet::route).await;
    let run = rig.deliver("a").await;
    run.ack_and(&mut rig.session, "").await;
    let undone: u64 = rig.session.run("SELECT pg_current_xact_id()").await.parse().unwrap();
    server.restart();
    rig.session = Session::open(&server.url()).await;
    while rig.session.run("SELECT pg_current_xact_id()").await.parse::<u64>().unwrap() <= undone {}

    run.fail();
    assert_ne!(rig.event().await.outcome(), Done);
    let run = rig.next().await;
    rig.commit(run).await;
    assert_eq!(rig.health().done, 1);
}
