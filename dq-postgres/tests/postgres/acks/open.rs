//! What an open transaction holds up, and what it costs.

use std::time::{Duration, Instant};

use dq_harness::eventually;
use dq_postgres::DeliveryOutcome::Retried;
use dq_postgres::{Delivery, Outcome, Status};
use dq_testkit::{Call, Fault};

use super::rig::*;
use crate::support::*;

/// The first letter of each id is its group.
async fn send_grouped(rig: &Rig, ids: &[&str]) {
    for id in ids {
        rig.queue.send(&JOBS, &1).id(id).group(&id[..1]).await.unwrap();
    }
}

/// Sees a message of another group through, which no message that was free to start would still be waiting behind.
async fn assert_only_others_start(rig: &mut Rig) {
    send_grouped(rig, &["z"]).await;
    let run = rig.next().await;
    assert_eq!(run.id(), "z");
    run.succeed();
    rig.expect_done().await;
}

/// Leases last an hour and safety polls hang, so only the worker's settlement can free the group.
#[tokio::test]
async fn an_ordered_group_goes_on_once_the_commit_and_the_handlers_end_have_both_come() {
    let mut rig = Rig::with(|worker| worker, |puppet| puppet.route().ordered()).await;
    send_grouped(&rig, &["a1", "a2", "a3"]).await;
    let run = rig.next_acked().await;
    rig.faults.set_rate(Call::Poll, Fault::Hang, 1.0);
    assert_only_others_start(&mut rig).await;
    rig.session.run("COMMIT").await;
    assert_only_others_start(&mut rig).await;
    run.succeed();
    rig.expect_done().await;

    for ending in ["ROLLBACK", "COMMIT"] {
        let run = rig.next_acked().await;
        assert_eq!(run.id(), "a2");
        run.succeed();
        assert_only_others_start(&mut rig).await;
        rig.session.run(ending).await;
        rig.event().await;
    }
    assert_eq!(rig.next().await.id(), "a3");
}

/// Holds an acknowledged message past its lease, beside a second worker and other messages.
async fn hold_past_the_lease(is_grouped: bool, has_segments: bool) {
    let route = |puppet: Puppet| {
        let route = JOBS.handle(move |job: Delivery<u32>| async move {
            if *job == 1 { puppet.play(job.meta()).await } else { Ok(Outcome::done()) }
        });
        if is_grouped { route.ordered() } else { route }
    };
    let mut rig = Rig::with(|worker| worker.lease(SHORT_LEASE), route).await;
    let send = rig.queue.send(&JOBS, &1).id("held");
    let send = if has_segments { send.segments([Duration::ZERO, HOUR]) } else { send };
    if is_grouped { send.group("a") } else { send }.await.unwrap();
    let run = rig.next_acked().await;
    let parts = (rig.store.clone(), rig.other_session().await);
    let rival = Rig::on(parts, |worker| worker, route).await;
    if is_grouped {
        rig.queue.send(&JOBS, &0).id("behind").group("a").await.unwrap();
    }
    eventually("the lease is over", || async { rig.stored("held").await.unwrap().status() == Status::Due })
        .await;

    for number in 0..20 {
        let send = rig.queue.send(&JOBS, &0).id("other");
        if is_grouped && number % 2 == 0 { send.group(number) } else { send }.await.unwrap();
        eventually("another message is done", || async { rig.stored("other").await.is_none() }).await;
    }

    // Each worker polls ten times a second. A locked message is tried every 50 ms, by claims and by its extension.
    let calls = || [&rig, &rival].map(|rig| rig.faults.count(Call::ALL));
    let (began, before) = (Instant::now(), calls());
    tokio::time::sleep(SHORT_LEASE * 2).await;
    for (before, after) in before.into_iter().zip(calls()) {
        let rate = (after - before) as f64 / began.elapsed().as_secs_f64();
        println!("grouped: {is_grouped}, segments: {has_segments}: {rate:.0} calls a second");
        assert!(rate < 100.0, "{rate:.0} calls a second");
    }
    assert_eq!(rig.stored("behind").await.is_some(), is_grouped);
    assert!(!run.meta.is_lease_lost() && rig.worker.health().is_ok() && rival.worker.health().is_ok());

    rig.session.run("COMMIT").await;
    run.succeed();
    let event = loop {
        let event = rig.event().await;
        if event.meta().id().as_str() == "held" {
            break event;
        }
    };
    assert_eq!(event.outcome(), dq_postgres::DeliveryOutcome::Done);
    eventually("its group has gone on", || async { rig.stored("behind").await.is_none() }).await;
}

#[tokio::test]
async fn past_its_lease_it_stalls_only_its_own_group_and_makes_no_worker_spin() {
    let cases = [(false, false), (false, true), (true, false), (true, true)];
    futures::future::join_all(cases.map(|(grouped, segments)| hold_past_the_lease(grouped, segments))).await;
}

#[tokio::test]
async fn a_rollback_past_the_lease_keeps_the_groups_order() {
    let mut rig =
        Rig::with(|worker| worker.lease(SHORT_LEASE).concurrency(1), |puppet| puppet.route().ordered()).await;
    send_grouped(&rig, &["a1", "a2"]).await;
    let run = rig.next_acked().await;
    let parts = (rig.store.clone(), rig.other_session().await);
    let mut rival = Rig::on(parts, |worker| worker, |puppet| puppet.route().ordered()).await;
    eventually("the lease is over", || async { rig.stored("a1").await.unwrap().status() == Status::Due })
        .await;
    assert_only_others_start(&mut rival).await;

    // The first worker is cut off, or it might extend its lease again.
    rig.faults.start_outage(Fault::Unavailable);
    let calls = rig.faults.count(Call::Settle);
    eventually("no extension is under way", || async { rig.faults.count(Call::Settle) > calls }).await;
    rig.session.run("ROLLBACK").await;
    for id in ["a1", "a2"] {
        let next = rival.next().await;
        assert_eq!(next.id(), id);
        run.assert_ack_is_refused(&mut rig.session).await;
        rival.commit(next).await;
    }
}

#[tokio::test]
async fn the_idle_timeout_frees_the_message_of_a_frozen_transaction() {
    let mut rig =
        Rig::with(|worker| worker.lease(SHORT_LEASE).concurrency(1), |puppet| puppet.route().ordered()).await;
    send_grouped(&rig, &["a1", "a2"]).await;
    let _frozen = rig.next_acked().await;
    rig.faults.start_outage(Fault::Hang);
    let parts = (rig.store.clone(), rig.other_session().await);
    let mut rival = Rig::on(parts, |worker| worker, |puppet| puppet.route().ordered()).await;
    rig.session.run("SET idle_in_transaction_session_timeout = '2s'").await;

    for id in ["a1", "a2"] {
        let run = rival.next().await;
        assert_eq!(run.id(), id);
        rival.commit(run).await;
    }
    assert!(dq_postgres::sqlx::raw_sql("COMMIT").execute(&mut rig.session.0).await.is_err());
}

#[tokio::test]
async fn after_a_rollback_the_lease_is_extended_again() {
    let mut rig = Rig::with(|worker| worker.lease(SHORT_LEASE).concurrency(1), Puppet::route).await;
    rig.queue.send(&JOBS, &1).id("a").await.unwrap();
    let run = rig.next_acked().await;
    eventually("the lease is over", || async { rig.stored("a").await.unwrap().status() == Status::Due })
        .await;
    rig.session.run("ROLLBACK").await;
    eventually("it is leased", || async { rig.stored("a").await.unwrap().status() == Status::Running }).await;
    run.succeed();
    rig.expect(Retried, Some(NO_COMMIT)).await;
}
