//! Calls that were applied without the caller knowing, and holders that come too late.

use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn send_applied_reply_lost() {
    let rig = Rig::new();
    let (queue, faults) = rig.faulty();
    faults.script(Call::Put, Fault::LoseReply, 3);
    let receipt = send(&queue, "a").after(secs(10)).await.unwrap();
    assert_eq!((receipt.outcome, receipt.due, rig.live().await), (Sent::Created, start_time() + secs(10), 1));
}

#[tokio::test(start_paused = true)]
async fn a_send_that_is_handled_before_its_repeat_is_delivered_again() {
    let rig = Rig::new();
    let _worker = rig.start(rig.route()).await;
    let (queue, faults) = rig.faulty();
    faults.script(Call::Put, Fault::LoseReply, 1);
    send(&queue, "a").await.unwrap();
    rig.until(1000).await;
    assert_eq!(rig.attempts(), [1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_cancel_that_may_have_landed_is_not_repeated() {
    let rig = Rig::new();
    let (queue, faults) = rig.faulty();
    rig.send("a").await.unwrap();
    faults.script(Call::Remove, Fault::Unavailable, 2).script(Call::Remove, Fault::LoseReply, 1);
    let Err(Error::Store(error)) = queue.cancel(&JOBS, "a").await else { panic!("it cannot know") };
    assert!(error.may_have_applied());
    assert_eq!((faults.count(Call::Remove), rig.live().await), (3, 0));
}

#[tokio::test(start_paused = true)]
async fn retry_applied_reply_lost() {
    let rig = Rig::new();
    let (worker, faults) = rig.start_faulty(rig.route()).await;
    faults.set_rate(Call::Settle, Fault::LoseReply, 1.0);
    rig.send("fail").await.unwrap();
    rig.until(600_000).await;
    assert_eq!((rig.attempts(), rig.parked().await.len(), rig.live().await), (vec![1, 2, 3, 4], 1, 0));
    assert_eq!(counts(&worker).lost_leases, 0);
}

#[tokio::test(start_paused = true)]
async fn ack_applied_reply_lost() {
    let rig = Rig::new();
    let (worker, faults) = rig.start_faulty(rig.route()).await;
    faults.script(Call::Settle, Fault::LoseReply, 1);
    rig.send("ok").segments([1, 2, 3].map(secs)).await.unwrap();
    rig.until(600_000).await;
    assert_eq!(rig.times(), [1000, 2000, 3000]);
    assert_eq!((counts(&worker).unconfirmed, counts(&worker).lost_leases), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn claim_applied_reply_lost() {
    let rig = Rig::new();
    let (_worker, faults) = rig.start_faulty(rig.route()).await;
    rig.until(500).await;
    faults.script(Call::Claim, Fault::LoseReply, 1);
    rig.send("ok").await.unwrap();
    rig.until(600_000).await;
    assert!(matches!(rig.times()[..], [30_500..=31_500]), "{:?}", rig.times());
    rig.assert_empty().await;
}

/// Lets a holder lose its lease to another worker, or to its own, and only then decide.
async fn decide_too_late(decision: &str, same_worker: bool, after_the_ack: bool) {
    let rig = Rig::new();
    let ((route, mut acks), (other_route, mut other_acks)) = (rig.manual_route(), rig.manual_route());
    rig.send("a").await.unwrap();
    let (_worker, faults) = rig.start_faulty(if same_worker { route } else { route.take(1) }).await;
    let late = acks.recv().await.unwrap();
    faults.set_rate(Call::Settle, Fault::Unavailable, 1.0);
    let _other = if same_worker { None } else { Some(rig.start(other_route).await) };
    let mut holder = if same_worker { acks.recv().await } else { other_acks.recv().await };
    faults.heal();
    rig.until(32_000).await;
    assert!(rig.runs()[0].meta.is_lease_lost() && !rig.runs()[1].meta.is_lease_lost());
    if let Some(ack) = holder.take_if(|_| after_the_ack) {
        ack.done().await.unwrap();
    }

    let refused = match decision {
        "ack" => late.done().await,
        "retry" => late.fail(anyhow!("late")).await,
        "renew" => late.renew().await,
        _ => late.fail(Err::<(), _>(anyhow!("late")).permanent().unwrap_err()).await,
    };
    assert!(matches!(refused, Err(Error::LeaseLost)), "{decision}: {refused:?}");
    if let Some(ack) = holder {
        ack.done().await.unwrap();
    }
    rig.assert_empty().await;
}

#[tokio::test(start_paused = true)]
async fn late_holder() {
    for decision in ["ack", "retry", "renew", "park"] {
        for (same_worker, after_the_ack) in [(false, false), (false, true), (true, false), (true, true)] {
            decide_too_late(decision, same_worker, after_the_ack).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn ack_races_recovery() {
    let mut outcomes = std::collections::BTreeSet::new();
    for ack_at in 995..1005 {
        let rig = Rig::new();
        let (route, mut acks) = rig.manual_route();
        rig.send("a").await.unwrap();
        let (_worker, faults) = rig.start_faulty(route.lease(secs(1)).take(1)).await;
        let ack = acks.recv().await.unwrap();
        faults.set_rate(Call::Settle, Fault::Refused, 1.0);
        let _rival = rig.start(rig.route()).await;
        rig.until(ack_at).await;
        faults.heal();
        let won = ack.done().await.is_ok();
        rig.until(60_000).await;
        assert_eq!(rig.runs().len(), if won { 1 } else { 2 }, "at {ack_at}");
        outcomes.insert(won);
    }
    assert_eq!(outcomes.len(), 2, "each side should have won");
}

#[tokio::test(start_paused = true)]
async fn replace_while_claimed() {
    let rig = Rig::new();
    let links = [rig.start_faulty(rig.route()).await, rig.start_faulty(rig.route()).await];
    for (_, faults) in &links {
        faults.set_rate(Call::ALL, Fault::Jitter(ms(6)), 1.0);
    }
    let produce = async |producer: u64| {
        for version in 0..30 {
            rig.until(version * 4 + producer).await;
            let payload = format!("takes 3 v{version} p{producer}");
            let sends = (0..10).map(|id| rig.queue.send(&JOBS, &payload).id(id));
            assert!(rig.queue.send_all(sends).await.iter().all(Result::is_ok));
        }
    };
    futures::future::join_all([0, 1, 2].map(produce)).await;
    rig.until(10_000).await;
    assert_eq!(rig.count(|run| run.payload == "takes 3 v29 p2"), 10);
    rig.assert_empty().await;
}

#[tokio::test(start_paused = true)]
async fn cancel_and_add_again() {
    let rig = Rig::new();
    let (route, mut acks) = rig.manual_route();
    let _worker = rig.start(route).await;
    rig.repeat("@every 1s", "old").await;
    acks.recv().await.unwrap().fail(anyhow!("once")).await.unwrap();
    let old = acks.recv().await.unwrap();
    rig.queue.cancel(&JOBS, "series").await.unwrap();
    rig.repeat("@every 10s", "new").await;

    assert!(matches!(old.finish().await, Err(Error::LeaseLost)));
    acks.recv().await.unwrap().finish().await.unwrap();
    assert_eq!((rig.times_of("new"), rig.attempts()), (vec![14_000], vec![1, 2, 1]));
}

/// A series that is redefined while its first occurrence runs. That occurrence ends it at 1,200 ms; later ones go on.
async fn finishing_a_redefined_series(rig: &Rig, removal: Fault) -> Worker {
    let recorder = rig.clone();
    let route = JOBS.handle(move |delivery| async move {
        recorder.record(&delivery);
        tokio::time::sleep(ms(200)).await;
        Ok(if *delivery == "old" { Outcome::finish() } else { Outcome::done() })
    });
    let (worker, faults) = rig.start_faulty(route.lease(secs(2))).await;
    faults.script(Call::Remove, removal, 1);
    rig.repeat("@every 1s", "old").await;
    rig.until(1100).await;
    rig.repeat("@every 1s", "new").await;
    worker
}

#[tokio::test(start_paused = true)]
async fn a_slow_end_of_a_redefined_series_counts_until_the_lease_is_over() {
    let rig = Rig::new();
    let _worker = finishing_a_redefined_series(&rig, Fault::Delay(secs(1))).await;
    rig.until(10_000).await;
    assert_eq!(rig.times(), [1000]);
    rig.assert_empty().await;
}

#[tokio::test(start_paused = true)]
async fn an_end_of_a_redefined_series_that_is_too_late_or_lost_takes_nothing_from_the_next_holder() {
    // The first arrives while the next holder's handler runs.
    for removal in [Fault::Delay(ms(1900)), Fault::LoseRequest] {
        let rig = Rig::new();
        let _worker = finishing_a_redefined_series(&rig, removal).await;
        rig.until(5500).await;
        assert_eq!(rig.times(), [1000, 3000, 4000, 5000], "with {removal:?}");
    }
}
