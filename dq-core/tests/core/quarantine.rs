//! Messages whose holder has vanished twice, and which may be killing their process.

use crate::rig::*;

/// Stores `count` messages that were running at two crashes. All are due again at 60 s.
pub(crate) async fn crash_twice(rig: &Rig, payload: &str, count: usize) {
    rig.send_many(payload, count).await;
    for crash_at in [1, 30_001] {
        let doomed = rig.start_faulty(rig.route().concurrency(count)).await;
        rig.until(crash_at).await;
        kill(doomed);
    }
    rig.until(59_000).await;
    assert_eq!(rig.runs.lock().drain(..).count(), 2 * count);
}

#[tokio::test(start_paused = true)]
async fn one_tick_takes_them_all() {
    // The first three take longer together than a lease.
    for payload in ["takes 10", "takes 25000"] {
        let rig = Rig::new();
        crash_twice(&rig, payload, 20).await;
        let _worker = rig.start(rig.route().scheduler(Cron::new("@daily".parse().unwrap()))).await;
        tokio::time::sleep(DAY + secs(3600)).await;
        assert_eq!(rig.attempts(), [3; 20], "{payload}");
        rig.assert_empty().await;
    }
}

#[tokio::test(start_paused = true)]
async fn waiting_costs_no_calls_and_no_slots() {
    let rig = Rig::new();
    crash_twice(&rig, "takes 20000", 20).await;
    let (_worker, faults) = rig.start_faulty(rig.route().concurrency(2)).await;
    rig.until(62_000).await;
    let calls = || faults.count([Call::Claim, Call::Settle]);
    let before = calls();
    rig.until(66_000).await;
    assert_eq!((rig.runs().len(), calls()), (1, before));
    rig.send("other").await.unwrap();
    rig.until(67_000).await;
    assert_eq!(rig.times_of("other"), [66_000]);
}

#[tokio::test(start_paused = true)]
async fn many_regain_their_pace_once_some_have_run_without_a_crash() {
    let rig = Rig::new();
    crash_twice(&rig, "takes 2000", 500).await;
    let worker = rig.start(rig.route().concurrency(500)).await;
    rig.until(90_000).await;
    assert_eq!((counts(&worker).done, &rig.times()[..4]), (500, &[60_000, 62_000, 64_000, 66_000][..]));
}

#[tokio::test(start_paused = true)]
async fn a_crash_does_not_count_against_those_that_wait() {
    let rig = Rig::new();
    crash_twice(&rig, "takes 1000", 3).await;
    let doomed = rig.start_faulty(rig.route()).await;
    rig.until(60_500).await;
    kill(doomed);
    let _worker = rig.start(rig.route()).await;
    rig.until(200_000).await;
    let mut attempts = rig.attempts();
    attempts.sort_unstable();
    assert_eq!(attempts, [3, 3, 3, 4]);
}

#[tokio::test(start_paused = true)]
async fn those_that_wait_are_given_back_when_the_route_ends() {
    for shuts_down in [true, false] {
        let rig = Rig::new();
        crash_twice(&rig, "takes 1000", 3).await;
        let worker = rig.start(rig.route().take(if shuts_down { 100 } else { 2 })).await;
        rig.until(61_500).await;
        assert!(!shuts_down || worker.shutdown().await.is_clean());
        rig.until(62_100).await;
        assert_eq!((rig.runs().len(), rig.queue.stats(&JOBS).await.unwrap().due.get()), (2, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn one_that_must_run_alone_does_not_make_the_others() {
    let rig = Rig::new();
    rig.send("takes 1000 thrice").await.unwrap();
    let doomed = rig.start_faulty(rig.route().lease(ms(10))).await;
    rig.until(1).await;
    kill(doomed);
    rig.until(20).await;
    let later = Rig { began: tokio::time::Instant::now(), ..rig.clone() };
    later.runs.lock().clear();
    later.send_many("takes 1000", 100).await;
    for crash_at in [1, 30_001] {
        let doomed = later.start_faulty(later.route().concurrency(200)).await;
        later.until(crash_at).await;
        kill(doomed);
    }
    let worker = later.start(later.route().concurrency(200)).await;
    later.until(75_000).await;
    assert_eq!(counts(&worker).done, 101);
}

#[tokio::test(start_paused = true)]
async fn those_behind_one_that_hangs_go_to_another_worker() {
    let rig = Rig::new();
    crash_twice(&rig, "hang", 2).await;
    let _first = rig.start_faulty(rig.route()).await;
    rig.until(61_000).await;
    let _second = rig.start_faulty(rig.route()).await;
    rig.until(100_000).await;
    let nodes = rig.nodes();
    assert!(nodes.len() == 2 && nodes[0] != nodes[1], "{nodes:?}");
}

#[tokio::test(start_paused = true)]
async fn none_starts_while_the_others_cannot_be_set_aside() {
    let rig = Rig::new();
    crash_twice(&rig, "takes 10", 3).await;
    let (_worker, faults) = rig.start_faulty(rig.route()).await;
    faults.set_rate(Call::Settle, Fault::Refused, 1.0);
    rig.until(80_000).await;
    assert_eq!(rig.runs().len(), 0);
    faults.heal();
    rig.until(200_000).await;
    rig.assert_empty().await;
}
