//! What workers enter in a topic's history, and how they keep it.

use DeliveryOutcome::*;

use crate::rig::*;
use crate::tampered::Tricks;

async fn told(rig: &Rig, id: &str) -> Vec<(u32, DeliveryOutcome)> {
    let entries = rig.queue.history(&JOBS, id).await.unwrap();
    entries.iter().map(|entry| (entry.attempt.unwrap_or(0), entry.outcome)).collect()
}

async fn recent(rig: &Rig) -> Vec<HistoryEntry> {
    rig.queue.recent(&JOBS, &PageRequest::first(1000)).await.unwrap().items
}

#[tokio::test(start_paused = true)]
async fn a_topic_without_one_makes_no_call_for_it() {
    let rig = Rig::new();
    let (_worker, faults) = rig.start_faulty(rig.route()).await;
    rig.send("a").await.unwrap();
    rig.until(60_000).await;
    assert_eq!((rig.times(), faults.count([Call::History, Call::Entries])), (vec![0], 0));
    assert_eq!((recent(&rig).await, rig.queue.retention(&JOBS).await.unwrap()), (vec![], Retention::OFF));
}

#[tokio::test(start_paused = true)]
async fn an_entry_has_its_time_node_duration_group_and_reason() {
    let rig = Rig::new();
    let route = rig.route().history(DAY).retries(1).on_final(|_, _| async { Ok(()) });
    let worker = rig.start(route).await;
    rig.send("takes 250").group("g").await.unwrap();
    rig.send("fail").await.unwrap();
    rig.send("late").at(start_time() - DAY).expires_after(secs(1)).await.unwrap();
    rig.until(10_000).await;

    let entry = rig.queue.history(&JOBS, "takes 250").await.unwrap().remove(0);
    let expected = serde_json::json!({
        "id": "takes 250", "group": "g", "at_ms": 1_893_456_000_250_u64, "attempt": 1, "outcome": "done",
        "node": worker.node().id(), "duration_ms": 250, "error": null, "reason": null,
    });
    assert_eq!(serde_json::to_value(entry).unwrap(), expected);
    assert_eq!(told(&rig, "fail").await, [(1, Retried), (2, GivenUp), (2, Parked)]);
    let late = rig.queue.history(&JOBS, "late").await.unwrap().remove(0);
    assert_eq!((late.outcome, late.reason, late.duration), (GivenUp, Some(Reason::Expired), None));
}

#[tokio::test(start_paused = true)]
async fn a_message_that_kills_its_workers_shows_each_one_once() {
    let rig = Rig::new();
    let route = || rig.route().history(DAY).max_deliveries(3).lease(secs(1));
    rig.send("hang").await.unwrap();
    for crash in 1..=3 {
        let worker = rig.start_faulty(route()).await;
        rig.until(crash * 10_000).await;
        kill(worker);
    }
    let _worker = rig.start(route()).await;
    rig.until(60_000).await;
    assert_eq!(told(&rig, "hang").await, [(1, Vanished), (2, Vanished), (3, Vanished), (3, Parked)]);
}

#[tokio::test(start_paused = true)]
async fn a_hand_off_is_no_attempt() {
    let rig = Rig::new();
    let route = || rig.route().history(DAY).balancer(RoundRobin::default());
    let _workers = [rig.start_as("a", route()).await, rig.start_as("b", route()).await];
    rig.send_many("job", 20).await;
    rig.until(1000).await;
    assert_eq!(Vec::from_iter(recent(&rig).await.iter().map(|entry| entry.outcome)), [Done; 20]);
}

#[tokio::test(start_paused = true)]
async fn an_occurrence_is_entered_although_its_series_was_redefined_under_it() {
    let rig = Rig::new();
    let _worker = rig.start(rig.route().history(DAY)).await;
    rig.repeat("@every 1m", "takes 5000").await;
    rig.until(61_000).await;
    rig.repeat("@every 1h", "takes 5000").await;
    rig.until(100_000).await;
    assert_eq!(told(&rig, "series").await, [(1, Done)]);
}

#[tokio::test(start_paused = true)]
async fn a_long_handler_whose_message_was_replaced_is_entered_as_having_lost_it() {
    let rig = Rig::new();
    let _worker = rig.start(rig.route().history(DAY).lease(secs(1))).await;
    rig.send("takes 9000").await.unwrap();
    rig.until(100).await;
    rig.send("takes 9000").after(DAY).await.unwrap();
    rig.until(10_000).await;
    assert_eq!(told(&rig, "takes 9000").await, [(1, LeaseLost)]);
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_declares_none_enters_and_trims_all_the_same() {
    let rig = Rig::new();
    rig.start(rig.route().history(secs(60)).history_limit(5)).await.shutdown().await;
    let (_worker, faults) = rig.start_faulty(rig.route()).await;
    rig.send_many("job", 8).await;
    rig.until(1000).await;
    assert_eq!(recent(&rig).await.len(), 5);

    rig.until(70_000).await;
    assert!(faults.count(Call::History) <= 4, "{faults:?}");
    // Only what has been deleted stays out of sight under a longer retention.
    let _longer = rig.start(rig.route().history(DAY)).await;
    assert_eq!(recent(&rig).await, []);
}

#[tokio::test(start_paused = true)]
async fn it_is_declared_again_after_a_purge_or_an_outage_and_zero_turns_it_off() {
    let rig = Rig::new();
    let (queue, faults) = rig.faulty();
    faults.start_outage(Fault::Unavailable);
    let worker = start(&queue, rig.route().history(DAY)).await;
    faults.end_outage();
    let retention = async || rig.queue.retention(&JOBS).await.unwrap();
    for second in [10, 20] {
        rig.until(second * 1000).await;
        assert_eq!(retention().await, Retention::new(DAY, 1_000_000));
        rig.queue.purge(&JOBS).await.unwrap();
    }
    worker.shutdown().await;
    for off in [rig.route().history(Duration::ZERO), rig.route().history_limit(0)] {
        rig.start(rig.route().history(DAY)).await.shutdown().await;
        let _worker = rig.start(off).await;
        assert_eq!(retention().await, Retention::OFF);
    }
}

#[tokio::test(start_paused = true)]
async fn a_history_that_fails_stops_no_message() {
    let rig = Rig::new();
    let (queue, faults) = rig.faulty();
    faults.set_rate(Call::History, Fault::Refused, 1.0);
    let _worker = start(&queue, rig.route().history(DAY)).await;
    rig.send("a").after(secs(30)).await.unwrap();
    rig.until(60_000).await;
    assert!(rig.times() == [30_000] && faults.count(Call::History) < 20, "{faults:?}");
}

#[tokio::test(start_paused = true)]
async fn bad_settings_and_a_store_without_one_are_refused_by_name() {
    let rig = Rig::new();
    let worker = |route: HandlerRoute<String>| rig.queue.worker().route(route).start();
    assert_says(worker(rig.route().history(DAY * 40_000)).await, &["history", "100 years"]);
    assert_says(worker(rig.route().history_limit(u64::MAX)).await, &["history_limit", "1000000000"]);

    let (queue, _) = rig.tampered(Tricks::default());
    assert_says(
        queue.worker().route(rig.route().history(DAY)).start().await,
        &["not support history", "jobs"],
    );
    assert_says(queue.history(&JOBS, "a").await, &["not support history"]);
    assert_says(queue.purge(&JOBS).await, &["not support purging"]);
    start(&queue, rig.route().history(Duration::ZERO)).await.shutdown().await;
}
