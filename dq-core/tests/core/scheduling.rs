//! When a worker takes messages, and how rarely it asks while there are none.

use crate::rig::*;
use crate::tampered::Tricks;

#[tokio::test(start_paused = true)]
async fn backlog_beyond_one_batch_with_precise() {
    let rig = Rig::new();
    rig.send_many("takes 10", 1000).await;
    let _worker = rig.start(rig.route().concurrency(10)).await;
    rig.until(2000).await;
    assert_eq!(rig.times(), Vec::from_iter((0..1000).map(|n| n / 10 * 10)));
}

#[tokio::test(start_paused = true)]
async fn backlog_beyond_one_batch_with_a_ticker() {
    let rig = Rig::new();
    rig.send_many("takes 10", 1000).await;
    let _worker =
        rig.start(rig.route().concurrency(10).scheduler(Ticker::every(secs(1)).batch_limit(300))).await;
    rig.until(10_000).await;
    assert_eq!([0, 1, 2, 3, 4].map(|tick| rig.count(|run| run.at / 1000 == tick)), [0, 300, 300, 300, 100]);
}

#[tokio::test(start_paused = true)]
async fn a_tick_is_skipped_while_the_last_is_worked_off() {
    let rig = Rig::new();
    rig.send_many("takes 2500", 3).await;
    let (_worker, _) = rig.start_faulty(rig.route().scheduler(Ticker::every(secs(1)).batch_limit(1))).await;
    rig.until(20_000).await;
    assert_eq!(rig.times(), [1000, 4000, 7000]);
}

#[tokio::test(start_paused = true)]
async fn each_route_gets_its_own_copy_of_the_workers_scheduler() {
    let rig = Rig::new();
    const OTHER: Topic<String, Raw> = Topic::new("other");
    const URGENT: Topic<String, Raw> = Topic::new("urgent");
    let handler = rig.clone();
    let handler = move |job| handler.obey(job);
    let routes =
        [rig.route(), OTHER.handle(handler.clone()), URGENT.handle(handler).scheduler(Precise::default())];
    let worker = rig.queue.worker().routes(routes).scheduler(Cron::new("*/5 * * * *".parse().unwrap()));
    let _worker = worker.start().await.unwrap();
    for topic in [JOBS, OTHER, URGENT] {
        rig.queue.send(&topic, &String::new()).after(secs(301)).await.unwrap();
    }
    rig.until(3_600_000).await;
    assert_eq!(rig.times(), [301_000, 600_000, 600_000]);
}

#[tokio::test(start_paused = true)]
async fn a_scheduler_that_panics_loses_nothing() {
    let rig = Rig::new();
    struct Broken;
    impl Scheduler for Broken {
        fn next_poll(&mut self, _: &PollState) -> Wake {
            panic!("a bug in the scheduler")
        }
    }
    let _worker = rig.start(rig.route().scheduler(Broken)).await;
    rig.send("ok").after(secs(1)).await.unwrap();
    rig.until(2000).await;
    assert_eq!(rig.times(), [1000]);
}

#[tokio::test(start_paused = true)]
async fn a_scheduler_that_always_says_now_is_never_early_and_does_not_spin() {
    let rig = Rig::new();
    struct Eager;
    impl Scheduler for Eager {
        fn next_poll(&mut self, _: &PollState) -> Wake {
            Wake::at(UNIX_EPOCH)
        }
    }
    let (_worker, faults) = rig.start_faulty(rig.route().scheduler(Eager)).await;
    rig.send("ok").after(ms(503)).await.unwrap();
    rig.until(1000).await;
    assert_eq!(rig.times(), [503]);
    assert!(faults.count(Call::Claim) <= 250, "{faults:?}");
}

#[tokio::test(start_paused = true)]
async fn an_idle_month_takes_fewer_than_a_hundred_calls() {
    let schedulers: [Box<dyn Scheduler>; 3] = [
        Box::new(Precise::default()),
        Box::new(Ticker::every(secs(1))),
        Box::new(Cron::new("* * * * *".parse().unwrap())),
    ];
    for scheduler in schedulers {
        let rig = Rig::new();
        let (queue, tricks) = rig.tampered(Tricks { lossless: true, ..Tricks::default() });
        let _worker = start(&queue, rig.route().scheduler(scheduler).balancer(RoundRobin::default())).await;
        rig.send("ok").after(30 * DAY).await.unwrap();
        tokio::time::sleep(31 * DAY).await;
        assert_eq!(rig.times(), [30 * 86_400_000]);
        assert!(tricks.lock().calls < 100, "{} calls", tricks.lock().calls);
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_worker_on_a_lossy_store_makes_at_most_two_calls_a_second() {
    let rig = Rig::new();
    rig.send("ok").after(DAY).await.unwrap();
    let (_worker, faults) = rig.start_faulty(rig.route()).await;
    rig.until(100_000).await;
    assert!((100..=200).contains(&faults.count(Call::ALL)), "{faults:?}");
}

#[tokio::test(start_paused = true)]
async fn a_paused_backlog_causes_no_busy_loop() {
    let rig = Rig::new();
    let (_worker, faults) = rig.start_faulty(rig.route()).await;
    rig.queue.pause(&JOBS).await.unwrap();
    rig.send_many("ok", 3).await;
    rig.until(100_500).await;
    assert!(faults.count(Call::ALL) <= 200, "{faults:?}");
    rig.queue.resume(&JOBS).await.unwrap();
    rig.until(110_000).await;
    assert_eq!(rig.times(), [100_500; 3]);
}

#[tokio::test(start_paused = true)]
async fn slow_safety_polls_are_spaced_further_apart_and_delay_no_claim() {
    let rig = Rig::new();
    let (_worker, faults) = rig.start_faulty(rig.route()).await;
    faults.set_rate(Call::Poll, Fault::Delay(secs(1)), 1.0);
    rig.send("ok").after(ms(500)).await.unwrap();
    rig.until(59_000).await;
    assert_eq!((rig.times(), faults.count(Call::Poll)), (vec![500], 10));
}

#[tokio::test(start_paused = true)]
async fn ten_workers_do_not_make_ten_claims_for_each_message() {
    let rig = Rig::new();
    let workers = futures::future::join_all((0..10).map(|_| rig.start_faulty(rig.route()))).await;
    rig.until(6000).await;
    rig.queue.send_all((0..1000).map(|n| rig.send(&n.to_string()).after(ms(n)))).await.into_result().unwrap();
    rig.until(8000).await;
    let claims: u64 = workers.iter().map(|(_, faults)| faults.count(Call::Claim)).sum();
    assert!(claims < 4000, "{claims} claims");
    assert_eq!(rig.count(|run| start_time() + ms(run.at) <= run.meta.due() + ms(10)), 1000);
}

#[test]
fn only_a_tick_takes_a_limit_of_zero_for_ten_thousand() {
    let (start, state) = (start_time(), PollState::new(start_time()));
    assert_eq!(Wake::at(start).limit(0), Wake::at(start).limit(1));
    assert_eq!(
        Cron::new("@hourly".parse().unwrap()).next_poll(&state),
        Wake::at(start + secs(3600)).limit(10_000)
    );
}
