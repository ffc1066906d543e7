//! Each kind of handler.

use std::collections::BTreeMap;
use std::time::Duration;

use dq_postgres::DeliveryOutcome::{Done, GivenUp, HandedBack, LeaseLost, Parked, Retried};
use dq_postgres::{Ack, Channel, Delivery, DeliveryOutcome, Meta, Next, Outcome};
use futures::future::join_all;
use tokio::sync::mpsc::unbounded_channel;

use super::rig::*;
use crate::support::*;

#[tokio::test]
async fn a_manual_handlers_commit_beats_its_ack() {
    let (sender, mut acks) = unbounded_channel();
    let route = |puppet: Puppet| {
        JOBS.handle_manual(move |job: Delivery<u32>, ack: Ack| async move {
            sender.send(ack)?;
            puppet.play(job.meta()).await.map(drop)
        })
    };
    let mut rig = Rig::with(|worker| worker, route).await;
    for way in ["drop", "done", "fail"] {
        let (run, ack) = (rig.deliver("a").await, acks.recv().await.unwrap());
        run.ack_and(&mut rig.session, "COMMIT").await;
        match way {
            "drop" => drop(ack),
            "done" => ack.done().await.unwrap(),
            _ => ack.fail(anyhow::anyhow!("too late")).await.unwrap(),
        }
        run.succeed();
        rig.expect_done().await;
    }

    // An unused `Ack` would otherwise park it.
    let run = rig.deliver("a").await;
    run.ack_and(&mut rig.session, "ROLLBACK").await;
    drop(acks.recv().await);
    run.succeed();
    rig.expect(Retried, Some(NO_COMMIT)).await;

    let run = rig.next().await;
    acks.recv().await.unwrap().renew_after(HOUR).await.unwrap();
    run.assert_ack_is_refused(&mut rig.session).await;
    assert_eq!((rig.counts(), rig.health().parked), ([3, 1, 0, 0], 0));
}

/// Starts a batch of `a`, `b` and `c`. Its handler gives one result for all, which is the first.
async fn start_batch() -> (Rig, [Run; 3]) {
    let route = |puppet: Puppet| {
        JOBS.handle_batch(3, HOUR, move |jobs: Vec<Delivery<u32>>| async move {
            join_all(jobs.iter().map(|job| puppet.play(job.meta()))).await.remove(0)
        })
    };
    let mut rig = Rig::with(|worker| worker, route).await;
    for id in ["a", "b", "c"] {
        rig.queue.send(&JOBS, &1).id(id).await.unwrap();
    }
    let mut runs = [rig.next().await, rig.next().await, rig.next().await];
    runs.sort_by(|a, b| a.id().cmp(b.id()));
    (rig, runs)
}

async fn outcomes_of_batch(rig: &mut Rig) -> Vec<DeliveryOutcome> {
    let events = [rig.event().await, rig.event().await, rig.event().await];
    BTreeMap::from(events.map(|event| (event.meta().id().to_string(), event.outcome())))
        .into_values()
        .collect()
}

#[tokio::test]
async fn in_a_batch_each_delivery_goes_by_its_own_ack() {
    for (end, of_the_unacknowledged) in [(Run::succeed as fn(Run), Done), (Run::fail, Retried)] {
        let (mut rig, runs) = start_batch().await;
        runs[0].ack_and(&mut rig.session, "COMMIT").await;
        runs[1].ack_and(&mut rig.session, "ROLLBACK").await;
        runs.into_iter().for_each(end);
        assert_eq!(outcomes_of_batch(&mut rig).await, [Done, Retried, of_the_unacknowledged]);
    }
}

#[tokio::test]
async fn a_batch_with_a_lost_delivery_may_commit_the_others_or_roll_back() {
    for (ending, of_the_others) in [("COMMIT", Done), ("ROLLBACK", HandedBack)] {
        let (mut rig, runs) = start_batch().await;
        rig.queue.cancel(&JOBS, "b").await.unwrap();
        rig.session.run("BEGIN").await;
        for run in &runs {
            assert_eq!(run.ack(&mut rig.session).await.is_ok(), run.id() != "b");
        }
        rig.session.run(ending).await;
        runs.into_iter().for_each(Run::succeed);
        assert_eq!(outcomes_of_batch(&mut rig).await, [of_the_others, LeaseLost, of_the_others]);
    }
}

#[tokio::test]
async fn a_final_handlers_commit_parks_nothing_and_its_rollback_parks() {
    let route = |puppet: Puppet| {
        let failing = JOBS.handle(|_: Delivery<u32>| async { Err::<Outcome, _>(anyhow::anyhow!("no")) });
        failing
            .retries(0)
            .on_final(move |job: Delivery<u32>, _| async move { puppet.play(job.meta()).await.map(drop) })
    };
    let mut rig = Rig::with(|worker| worker, route).await;
    for (ending, outcome, parked) in [("COMMIT", Done, "0"), ("ROLLBACK", Parked, "1")] {
        rig.queue.send(&JOBS, &1).id(ending).segments([Duration::ZERO, HOUR]).await.unwrap();
        rig.expect(GivenUp, Some("no")).await;
        let run = rig.next().await;
        run.ack_and(&mut rig.session, ending).await;
        run.succeed();
        rig.expect(outcome, (outcome == Parked).then_some(NO_COMMIT)).await;
        assert_eq!(rig.session.run("SELECT count(*) FROM parked").await, parked);
        let next = rig.stored(ending).await.unwrap();
        assert_eq!((next.segment().unwrap().index, next.last_error()), (1, None));
    }
}

#[tokio::test]
async fn middleware_can_acknowledge_for_its_handler() {
    let route = |puppet: Puppet| {
        JOBS.handle(|_: Delivery<u32>| async { Ok(()) }).around(move |meta: Meta, next: Next| async move {
            let _ = next.run().await?;
            puppet.play(&meta).await
        })
    };
    let mut rig = Rig::with(|worker| worker, route).await;
    let run = rig.deliver("a").await;
    run.ack_and(&mut rig.session, "COMMIT").await;
    run.fail();
    rig.expect_done().await;
}

#[tokio::test]
async fn a_listener_is_refused() {
    const NEWS: Channel<u32> = Channel::new("news");
    let route = |puppet: Puppet| {
        NEWS.listen(move |news: Delivery<u32>| async move { puppet.play(news.meta()).await.map(drop) })
    };
    let mut rig = Rig::with(|worker| worker, route).await;
    rig.queue.broadcast(&NEWS, &1).await.unwrap();
    let run = rig.next().await;
    assert_says(refusal(run.ack(&mut rig.session).await), "a listener cannot acknowledge");
    assert_eq!(rig.session.run("SELECT count(*) FROM messages").await, "1");
    run.succeed();
    rig.expect_done().await;
}
