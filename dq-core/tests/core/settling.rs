//! A worker whose results are slow to reach the store, or do not.

use tokio::sync::Semaphore;

use crate::rig::*;
use crate::tampered::Tricks;

#[tokio::test(start_paused = true)]
async fn a_thousand_busy_topics_on_two_connections_repeat_nothing() {
    let rig = Rig::new();
    let topics: Vec<Topic<String, Raw>> = (0..1000).map(|n| Topic::named(format!("t{n}")).unwrap()).collect();
    let sends = topics
        .iter()
        .flat_map(|topic| [0, 3].map(|at| rig.queue.send(topic, &String::new()).after(secs(at))));
    rig.queue.send_all(sends).await.into_result().unwrap();

    let connections = Some(Arc::new(Semaphore::new(2)));
    let (queue, _) =
        rig.tampered(Tricks { latency: ms(20), connections, lossless: true, ..Tricks::default() });
    let handler = rig.clone();
    let handler = move |job| handler.obey(job);
    let routes = topics.iter().map(|topic| topic.handle(handler.clone()));
    let worker = queue.worker().routes(routes).start().await.unwrap();
    rig.until(200_000).await;
    let done: u64 = worker.health().routes.iter().map(|route| route.done).sum();
    assert_eq!((rig.runs().len(), done), (2000, 2000));
}

#[tokio::test(start_paused = true)]
async fn an_ack_is_tried_for_as_long_as_its_lease_lasts() {
    for fault in [Fault::Unavailable, Fault::Hang] {
        let rig = Rig::new();
        let (worker, faults) = rig.start_faulty(rig.route()).await;
        faults.set_rate(Call::Settle, fault, 1.0);
        rig.send("ok").await.unwrap();
        rig.until(22_000).await;
        faults.heal();
        rig.until(100_000).await;
        assert_eq!((rig.times(), counts(&worker).done), (vec![0], 1), "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_manual_ack_reports_a_silent_store_in_time_and_is_still_tried() {
    let rig = Rig::new();
    let (route, mut acks) = rig.manual_route();
    let (worker, faults) = rig.start_faulty(route).await;
    faults.set_rate(Call::Settle, Fault::Hang, 1.0);
    rig.send("ok").await.unwrap();
    let Err(Error::Store(error)) = acks.recv().await.unwrap().done().await else { panic!("it cannot know") };
    assert!(error.may_have_applied() && rig.elapsed() == 5000);
    faults.heal();
    rig.until(100_000).await;
    assert_eq!((rig.times(), counts(&worker).done), (vec![0], 1));
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_cannot_settle_claims_less() {
    for fault in [Fault::Unavailable, Fault::Refused] {
        let rig = Rig::new();
        rig.send_many("takes 10", 2900).await;
        let (queue, faults) = rig.faulty();
        faults.set_rate(Call::Settle, fault, 1.0);
        let _worker = start(&queue, rig.route().concurrency(1)).await;
        rig.until(29_000).await;
        assert!(rig.runs().len() < 800, "{} ran with {fault:?}", rig.runs().len());

        faults.heal();
        rig.until(100_000).await;
        rig.assert_empty().await;
    }
}

#[tokio::test(start_paused = true)]
async fn health_is_not_ok_until_a_settlement_succeeds() {
    for fault in [Fault::Refused, Fault::Unavailable] {
        let rig = Rig::new();
        let (worker, faults) = rig.start_faulty(rig.route()).await;
        faults.set_rate(Call::Settle, fault, 1.0);
        rig.send("ok").await.unwrap();
        for at in (100..100_000).step_by(250) {
            rig.until(at).await;
            assert!(
                counts(&worker).error.is_some_and(|error| error.contains("injected")),
                "{fault:?} at {at}"
            );
        }
        faults.heal();
        rig.until(140_000).await;
        assert!(worker.health().is_ok() && rig.live().await == 0, "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn health_recovers_from_an_outage_with_nothing_left_to_settle() {
    let rig = Rig::new();
    let (worker, faults) = rig.start_faulty(rig.route()).await;
    rig.send("takes 100").await.unwrap();
    rig.until(1).await;
    faults.start_outage(Fault::Unavailable);
    rig.queue.cancel(&JOBS, "takes 100").await.unwrap();
    rig.until(60_000).await;
    faults.heal();
    rig.until(62_100).await;
    assert!(worker.health().is_ok(), "{:?}", worker.health());
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_goes_on_after_its_ack_has_no_slot() {
    let rig = Rig::new();
    let handler = rig.clone();
    let route = JOBS.handle_manual(move |job, ack| async move {
        ack.done().await?;
        handler.obey(job).await.map(drop)
    });
    rig.send_many("hang", 3).await;
    let worker = rig.start(route.concurrency(1)).await;
    rig.until(1000).await;
    assert_eq!((rig.times(), counts(&worker).done), (vec![0; 3], 3));
}

#[tokio::test(start_paused = true)]
async fn an_occurrence_that_is_unanswered_at_shutdown_counts_once() {
    let rig = Rig::new();
    rig.repeat("@every 1s", "hang").await;
    let (worker, faults) = rig.start_faulty(rig.route()).await;
    rig.until(1500).await;
    faults.set_rate(Call::Settle, Fault::Hang, 1.0);
    // The hand-back's call begins late, so it is still in flight when the shutdown stops waiting.
    faults.script(Call::Settle, Fault::Unavailable, 3);
    assert_eq!(worker.shutdown_now().await.unconfirmed, 1);
}

#[tokio::test(start_paused = true)]
async fn manual_acks_wait_for_their_turn_while_the_store_answers() {
    let rig = Rig::new();
    let topics: Vec<Topic<String, Raw>> = (0..700).map(|n| Topic::named(format!("t{n}")).unwrap()).collect();
    rig.queue
        .send_all(topics.iter().map(|topic| rig.queue.send(topic, &String::new())))
        .await
        .into_result()
        .unwrap();
    let connections = Some(Arc::new(Semaphore::new(2)));
    let (queue, _) =
        rig.tampered(Tricks { latency: ms(20), connections, lossless: true, ..Tricks::default() });
    let seen = rig.clone();
    let handler = move |job, ack: Ack| async move {
        ack.done().await?;
        seen.record(&job);
        Ok(())
    };
    let routes = topics.iter().map(|topic| topic.handle_manual(handler.clone()));
    let _worker = queue.worker().routes(routes).start().await.unwrap();
    rig.until(20_000).await;
    assert_eq!(rig.runs().len(), 700);
}
