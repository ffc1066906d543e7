//! Odd times, odd clocks and series over long stretches.

use crate::rig::*;
use crate::tampered::Tricks;

#[tokio::test(start_paused = true)]
async fn never_early() {
    let rig = Rig::new();
    let _worker = rig.start(rig.route()).await;
    rig.send("after").after(Duration::from_nanos(1)).await.unwrap();
    rig.send("at").at(start_time() + Duration::from_nanos(999_000_001)).await.unwrap();
    rig.send("segment").segments([Duration::from_micros(1_500_001)]).await.unwrap();
    rig.until(2000).await;
    assert_eq!(rig.times(), [1, 1000, 1501]);
}

#[tokio::test(start_paused = true)]
async fn skewed_clocks() {
    // Every instance's own clock is a minute off the store's, one way and then the other.
    for store_time in [SystemTime::now() - secs(60), SystemTime::now() + secs(60)] {
        let rig = Rig::new();
        let store = MemoryStore::starting_at(store_time);
        let instance = || Queue::new(FaultyStore::new(store.clone(), 1));
        let _workers = [start(&instance(), rig.route()).await, start(&instance(), rig.route()).await];
        send(&instance(), "takes 100000").after(secs(5)).await.unwrap();
        rig.until(200_000).await;
        assert_eq!(rig.times(), [5000]);
    }
}

#[tokio::test(start_paused = true)]
async fn clock_steps() {
    for ticks in [false, true] {
        let rig = Rig::new();
        let (queue, tricks) = rig.tampered(Tricks::default());
        let route = if ticks { rig.route().scheduler(Ticker::every(ms(500))) } else { rig.route() };
        let _worker = start(&queue, route).await;
        rig.send("during").after(secs(5)).await.unwrap();
        rig.send("after").after(secs(20)).await.unwrap();
        rig.until(1500).await;
        tricks.lock().behind = DAY;
        rig.until(10_500).await;
        assert!(tricks.lock().calls < 60, "a loop of {} calls", tricks.lock().calls);
        tricks.lock().behind = Duration::ZERO;
        rig.until(30_000).await;
        assert!(matches!(rig.times()[..], [10_500..=11_500, 20_000]), "{:?}", rig.times());
    }
}

#[tokio::test(start_paused = true)]
async fn extreme_times() {
    let rig = Rig::new();
    let (queue, tricks) = rig.tampered(Tricks { lossless: true, ..Tricks::default() });
    let _worker = start(&queue, rig.route()).await;
    rig.send("25 days").after(25 * DAY).await.unwrap();
    let century = rig.send("100 years").after(36_500 * DAY).await.unwrap();
    rig.send("zero").at(UNIX_EPOCH).await.unwrap();
    rig.send("before 1970").at(UNIX_EPOCH - DAY).await.unwrap();
    rig.send("ordinary").after(secs(1)).await.unwrap();
    tokio::time::sleep(800 * DAY).await;
    assert_eq!((rig.times(), century.due), (vec![0, 0, 1000, 25 * 86_400_000], start_time() + 36_500 * DAY));
    assert!(tricks.lock().calls < 100, "a loop of {} calls", tricks.lock().calls);
}

#[tokio::test(start_paused = true)]
async fn backoff_overflow() {
    let rig = Rig::new();
    let _worker =
        rig.start(rig.route().retries(u32::MAX).retry_after(Backoff::exponential(ms(1), secs(10)))).await;
    rig.send("fail").await.unwrap();
    rig.until(11_000_000).await;
    let times = rig.times();
    assert!(times.len() > 1100 && rig.live().await == 1);
    assert!(times[17..].windows(2).all(|pair| (8000..=10_000).contains(&(pair[1] - pair[0]))));
}

#[tokio::test(start_paused = true)]
async fn long_downtime() {
    let rig = Rig::new();
    rig.repeat("@every 5s", "ok").await;
    let back = 14 * 86_400_000 + 1000;
    rig.until(back).await;
    let _worker = rig.start(rig.route()).await;
    rig.until(back + 10_000).await;
    assert_eq!(rig.times(), [back, back + 4000, back + 9000]);
}

#[tokio::test(start_paused = true)]
async fn many_nodes_register_one_schedule() {
    let rig = Rig::new();
    let _workers = [rig.start(rig.route()).await, rig.start(rig.route()).await];
    let nodes = [(); 5].map(|()| Rig { queue: rig.faulty().0, ..rig.clone() });
    while rig.elapsed() < 21_000 {
        futures::future::join_all(nodes.iter().map(|node| node.repeat("*/5 * * * * *", "takes 2000"))).await;
        tokio::time::sleep(ms(1500)).await;
    }
    assert_eq!((rig.times(), rig.live().await), (vec![5000, 10_000, 15_000, 20_000], 1));
}

#[tokio::test(start_paused = true)]
async fn occurrences_never_overlap() {
    let rig = Rig::new();
    let _workers = [rig.start(rig.route()).await, rig.start(rig.route()).await];
    rig.repeat("@every 1s", "takes 2500").await;
    rig.until(8000).await;
    assert_eq!(rig.times(), [1000, 3500, 6000]);
}

#[tokio::test(start_paused = true)]
async fn a_redefined_series_waits_for_an_occurrence_of_many_leases() {
    let rig = Rig::new();
    let _workers = [rig.start(rig.route()).await, rig.start(rig.route()).await];
    rig.repeat("@every 10s", "takes 200000").await;
    for (at, schedule) in [(15_000, "@every 1s"), (100_000, "@every 150s")] {
        rig.until(at).await;
        rig.repeat(schedule, "new").await;
    }
    rig.until(320_000).await;
    assert_eq!((rig.times(), rig.attempts()), (vec![10_000, 210_000, 310_000], vec![1, 1, 1]));
}

#[tokio::test(start_paused = true)]
async fn an_occurrence_that_fails_after_a_redefinition_is_retried_and_parked() {
    let rig = Rig::new();
    let (route, mut acks) = rig.manual_route();
    let _worker = rig.start(route.retries(1)).await;
    rig.repeat("@every 60s", "first").await;
    for payload in ["second", "third"] {
        let ack = acks.recv().await.unwrap();
        rig.repeat("@every 60s", payload).await;
        ack.fail(anyhow!("no")).await.unwrap();
    }
    rig.until(121_000).await;
    assert_eq!(
        (rig.times(), rig.reasons().await),
        (vec![60_000, 63_000, 120_000], vec![Reason::RetriesExhausted])
    );
}
