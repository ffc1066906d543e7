//! Lost wake-ups and lost connections.

use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn deaf_worker() {
    let rig = Rig::new();
    let (_worker, faults) = rig.start_faulty(rig.route()).await;
    rig.until(100).await;
    faults.set_hint_rate(HintFault::Lose, 1.0);
    rig.send("soon").after(ms(100)).await.unwrap();
    rig.send("later").after(ms(1500)).await.unwrap();
    rig.until(5100).await;
    faults.heal();
    rig.send("heard").await.unwrap();
    rig.until(9000).await;
    assert_eq!(rig.times(), [1000, 1600, 5100]);
}

#[tokio::test(start_paused = true)]
async fn earlier_message_overtakes() {
    // The claim's reply, which knows only of the late message, is on its way from 100 to 110.
    for sent_at in [99, 100, 101, 109, 110, 111, 500] {
        let rig = Rig::new();
        rig.send("late").after(secs(50)).await.unwrap();
        rig.send("first").after(ms(100)).await.unwrap();
        let (_worker, faults) = rig.start_faulty(rig.route()).await;
        rig.until(50).await;
        faults.script(Call::Claim, Fault::DelayReply(ms(10)), 1);
        rig.until(sent_at).await;
        rig.send("early").after(ms(200)).await.unwrap();
        rig.until(2000).await;
        assert_eq!(rig.times_of("early"), [sent_at + 200]);
    }
}

#[tokio::test(start_paused = true)]
async fn one_failed_poll() {
    for fault in [Fault::Unavailable, Fault::Refused, Fault::LoseRequest] {
        let rig = Rig::new();
        let (worker, faults) = rig.start_faulty(rig.route()).await;
        rig.send("ok").after(ms(1500)).await.unwrap();
        rig.until(100).await;
        faults.script([Call::Claim, Call::Poll], fault, 1);
        for failed_at in [1000, 1500] {
            rig.until(failed_at + 1).await;
            assert!(counts(&worker).error.unwrap().contains("injected"));
        }
        rig.until(1600).await;
        assert!(rig.runs().len() == 1 && worker.health().is_ok(), "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn long_outage() {
    for fault in [Fault::Unavailable, Fault::Hang] {
        let rig = Rig::new();
        let (worker, faults) = rig.start_faulty(rig.route()).await;
        rig.send("before").after(secs(10)).await.unwrap();
        rig.until(100).await;
        faults.start_outage(fault);
        rig.send("during").await.unwrap();
        rig.until(900_000).await;
        assert!(!worker.health().is_ok() && rig.queue.nodes(&JOBS).await.unwrap().is_empty());
        assert!(faults.count(Call::ALL) < 900 * 4, "it should back off: {faults:?}");

        faults.heal();
        rig.until(906_001).await;
        assert_eq!(rig.runs().len(), 2, "{fault:?}");
        assert!(worker.health().is_ok() && rig.queue.nodes(&JOBS).await.unwrap().len() == 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_worker_may_start_during_an_outage() {
    for fault in [Fault::Unavailable, Fault::Hang] {
        let rig = Rig::new();
        let (queue, faults) = rig.faulty();
        faults.start_outage(fault);
        let worker = start(&queue, rig.route()).await;
        assert!(!worker.health().is_ok());
        rig.send("ok").await.unwrap();
        rig.until(60_000).await;
        faults.heal();
        rig.until(66_001).await;
        assert!(rig.runs().len() == 1 && worker.health().is_ok(), "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn failed_acks_leak_no_slots() {
    let rig = Rig::new();
    let (worker, faults) = rig.start_faulty(rig.route().concurrency(4)).await;
    faults.set_rate(Call::Settle, Fault::Hang, 1.0);
    rig.send_many("ok", 20).await;
    // The acks are given up with the first call that ends after their leases.
    rig.until(35_000).await;
    assert_eq!(counts(&worker).unconfirmed, 20);
    faults.heal();
    rig.until(60_000).await;
    rig.assert_empty().await;
    rig.send_many("hang", 5).await;
    rig.until(61_000).await;
    assert_eq!(counts(&worker).running, 4);
}

#[tokio::test(start_paused = true)]
async fn unsettled_messages_have_a_bound_of_their_own() {
    let rig = Rig::new();
    rig.send_many("ok", 3000).await;
    let (_worker, faults) = rig.start_faulty(rig.route()).await;
    faults.set_rate(Call::Settle, Fault::Hang, 1.0);
    rig.until(1000).await;
    assert!((100..=2032).contains(&rig.runs().len()), "{} ran", rig.runs().len());
}

#[tokio::test(start_paused = true)]
async fn a_short_outage_costs_no_lease() {
    let rig = Rig::new();
    let (worker, faults) = rig.start_faulty(rig.route()).await;
    rig.send("takes 60000").await.unwrap();
    rig.until(5000).await;
    let _rival = rig.start(rig.route()).await;
    faults.start_outage(Fault::Hang);
    rig.until(20_000).await;
    faults.heal();
    rig.until(120_000).await;
    assert_eq!((rig.times(), counts(&worker).lost_leases, counts(&worker).done), (vec![0], 0, 1));
}

#[tokio::test(start_paused = true)]
async fn health_tells_the_state_and_the_counts() {
    let rig = Rig::new();
    let worker = rig.start(rig.route().retries(1).renewals(2)).await;
    for payload in ["ok", "fail", "renew", "hang"] {
        rig.send(payload).await.unwrap();
    }
    rig.until(100_000).await;
    let json = serde_json::to_value(worker.health()).unwrap();
    assert_eq!((&json["state"], &json["routes"][0]["topic"]), (&"running".into(), &"jobs".into()));
    for (field, count) in [("running", 1), ("done", 1), ("retried", 1), ("renewed", 2), ("parked", 2)] {
        assert_eq!(json["routes"][0][field], count, "{field}");
    }
    assert!(tokio::time::timeout(secs(1), worker.shutdown()).await.is_err());
    assert_eq!((worker.health().state, worker.health().is_ok()), (WorkerState::Stopping, false));
    worker.shutdown().await;
    assert_eq!(worker.health().state, WorkerState::Stopped);
}
