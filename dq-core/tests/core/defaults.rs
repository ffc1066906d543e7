//! The timings and budgets that apply when nothing is set, and who may change them.

use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn three_retries_three_seconds_apart() {
    let rig = Rig::new();
    let _worker = rig.start(rig.route()).await;
    rig.send("fail").after(secs(1)).await.unwrap();
    rig.until(600_000).await;
    assert_eq!((rig.times(), rig.attempts()), (vec![1000, 4000, 7000, 10_000], vec![1, 2, 3, 4]));
    assert_eq!(rig.reasons().await, [Reason::RetriesExhausted]);
}

#[tokio::test(start_paused = true)]
async fn three_renewals_thirty_seconds_apart() {
    let rig = Rig::new();
    let _worker = rig.start(rig.route()).await;
    rig.send("renew").await.unwrap();
    rig.until(600_000).await;
    assert_eq!(rig.times(), [0, 30_000, 60_000, 90_000]);
    assert_eq!(rig.reasons().await, [Reason::RenewalsExhausted]);
}

#[tokio::test(start_paused = true)]
async fn thirty_two_at_once_with_no_timeout() {
    let rig = Rig::new();
    let worker = rig.start(rig.route()).await;
    rig.send_many("hang", 40).await;
    rig.until(3_600_000).await;
    assert_eq!((rig.runs().len(), counts(&worker).running), (32, 32));
    assert_eq!(rig.queue.stats(&JOBS).await.unwrap().due, 8, "it claims no more than it has slots");
}

#[tokio::test(start_paused = true)]
async fn a_lease_of_thirty_seconds() {
    let rig = Rig::new();
    rig.send("hang once").await.unwrap();
    let doomed = rig.start_faulty(rig.route()).await;
    rig.until(1).await;
    kill(doomed);
    let _worker = rig.start(rig.route()).await;
    rig.until(60_000).await;
    assert_eq!(rig.times(), [0, 30_000]);
}

#[tokio::test(start_paused = true)]
async fn twenty_five_seconds_of_grace() {
    let rig = Rig::new();
    let worker = rig.start(rig.route()).await;
    rig.send("hang").await.unwrap();
    rig.until(1000).await;
    assert_eq!((worker.shutdown().await.handed_back, rig.elapsed()), (1, 26_000));
}

#[tokio::test(start_paused = true)]
async fn undecodable_every_thirty_seconds_for_fifteen_minutes() {
    let rig = Rig::new();
    let _worker = rig.start(Topic::<u64>::new("jobs").handle(async |_| Ok(()))).await;
    rig.send("text").await.unwrap();
    rig.until(1).await;
    assert_eq!(rig.get("text").await.unwrap().due(), start_time() + secs(30));
    rig.until(3_600_000).await;
    assert_eq!(rig.parked().await[0].parked_at, start_time() + secs(900));
}

#[tokio::test(start_paused = true)]
async fn the_cap_on_deliveries_leaves_room_for_large_budgets() {
    let rig = Rig::new();
    let _worker = rig.start(rig.route().retries(30)).await;
    rig.send("fail").await.unwrap();
    rig.until(600_000).await;
    assert_eq!((rig.runs().len(), rig.reasons().await), (31, vec![Reason::RetriesExhausted]));
}

#[tokio::test(start_paused = true)]
async fn backoff_doubles_up_to_its_cap() {
    let rig = Rig::new();
    let backoff = Backoff::exponential(secs(1), secs(5)).jitter(0.0);
    let _worker = rig.start(rig.route().retries(5).retry_after(backoff)).await;
    rig.send("fail").await.unwrap();
    rig.until(60_000).await;
    assert_eq!(rig.times(), [0, 1000, 3000, 7000, 12_000, 17_000]);
}

/// How many attempts a failing message gets under these settings.
async fn attempts(file: &str, route: Option<u32>, worker: Option<u32>) -> usize {
    let rig = Rig::new();
    let queue = Queue::builder(rig.store.clone()).settings(toml::from_str(file).unwrap()).build().unwrap();
    let builder = queue.worker().route(route.into_iter().fold(rig.route(), HandlerRoute::retries));
    let _worker = worker.into_iter().fold(builder, WorkerBuilder::retries).start().await.unwrap();
    rig.send("fail").await.unwrap();
    rig.until(600_000).await;
    rig.runs().len()
}

#[tokio::test(start_paused = true)]
async fn a_file_beats_a_route_which_beats_its_worker() {
    assert_eq!(attempts("", None, Some(0)).await, 1);
    assert_eq!(attempts("", Some(1), Some(0)).await, 2);
    assert_eq!(attempts("retries = 4", Some(1), Some(0)).await, 5);
    assert_eq!(attempts("retries = 4\ntopics.jobs.retries = 5", Some(1), Some(0)).await, 6);
    assert_eq!(attempts("topics.other.retries = 5", Some(1), Some(0)).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_file_chooses_the_scheduler() {
    let rig = Rig::new();
    let worker = rig.queue.worker().route(rig.route().scheduler(Ticker::every(secs(1))));
    let file = toml::from_str("scheduler = '10s'\nbatch_limit = 2").unwrap();
    let _worker = worker.settings(file).start().await.unwrap();
    rig.send_many("ok", 3).await;
    rig.until(60_000).await;
    assert_eq!(rig.times(), [10_000, 10_000, 20_000]);
}

#[tokio::test(start_paused = true)]
async fn a_switch_that_is_on_can_be_turned_off() {
    let rig = Rig::new();
    let worker = rig.queue.worker().standalone(true).standalone(false).retry_segments(true);
    let _worker = worker.route(rig.route().retry_segments(false)).start().await.unwrap();
    rig.send("fail").segments([secs(1)]).await.unwrap();
    rig.until(60_000).await;
    assert_eq!((rig.attempts(), rig.queue.nodes(&JOBS).await.unwrap().len()), (vec![1], 1));
}
