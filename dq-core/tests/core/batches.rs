//! Handlers that take several deliveries a call.

use futures::future::join_all;
use tokio::time::sleep;

use crate::rig::*;

/// When a call began, and its sorted payloads.
type Call = (u64, Vec<String>);

#[derive(Clone, Default)]
struct Calls(Arc<Mutex<Vec<Call>>>);

impl Calls {
    fn note(&self, rig: &Rig, batch: &[Delivery<String>]) {
        let mut payloads = Vec::from_iter(batch.iter().map(|one| String::clone(one)));
        payloads.sort();
        self.0.lock().push((rig.elapsed(), payloads));
    }

    /// Obeys every payload at once, and gives a result for each.
    fn route(&self, rig: &Rig, max: usize, linger: Duration) -> HandlerRoute<String> {
        let (calls, rig) = (self.clone(), rig.clone());
        JOBS.handle_batch(max, linger, move |batch| async move {
            calls.note(&rig, &batch);
            Ok(join_all(batch.into_iter().map(|one| rig.clone().obey(one))).await)
        })
    }

    fn sizes(&self) -> Vec<(u64, usize)> {
        self.0.lock().iter().map(|(at, payloads)| (*at, payloads.len())).collect()
    }

    fn payloads(&self) -> Vec<String> {
        self.0.lock().iter().map(|(_, payloads)| payloads.join(",")).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_batch_starts_at_once_and_the_rest_after_the_linger() {
    let (rig, calls) = (Rig::new(), Calls::default());
    let _worker = rig.start(calls.route(&rig, 4, secs(1))).await;
    rig.send_many("job", 9).await;
    rig.send("later").after(ms(900)).await.unwrap();
    rig.send("last").after(ms(1100)).await.unwrap();
    rig.until(5000).await;
    assert_eq!(calls.sizes(), [(0, 4), (0, 4), (1000, 2), (2100, 1)]);
    rig.assert_empty().await;
}

#[tokio::test(start_paused = true)]
async fn concurrency_counts_calls_and_a_busy_route_claims_nothing() {
    let (rig, calls) = (Rig::new(), Calls::default());
    let _worker = rig.start(calls.route(&rig, 5, Duration::ZERO).concurrency(2)).await;
    for (payload, at) in [("takes 1000 a", 10), ("takes 1000 b", 20)] {
        rig.send(payload).await.unwrap();
        rig.until(at).await;
    }
    rig.send_many("takes 1000", 12).await;
    rig.until(500).await;
    assert_eq!(rig.queue.stats(&JOBS).await.unwrap().running, 2);
    rig.until(5000).await;
    assert_eq!(calls.sizes(), [(0, 1), (10, 1), (1000, 5), (1010, 5), (2000, 2)]);
}

#[tokio::test(start_paused = true)]
async fn take_and_limits_count_messages() {
    let (rig, calls) = (Rig::new(), Calls::default());
    rig.send_many("job", 20).await;
    let _worker = rig.start(calls.route(&rig, 4, ms(10)).take(6)).await;
    rig.until(1000).await;
    assert_eq!((calls.sizes(), rig.live().await), (vec![(0, 4), (10, 2)], 14));

    let (rig, calls) = (Rig::new(), Calls::default());
    rig.send_many("job", 7).await;
    let _worker = rig.start(calls.route(&rig, 4, ms(10)).total_concurrency(3)).await;
    rig.until(1000).await;
    assert_eq!(calls.sizes(), [(10, 3), (20, 3), (30, 1)]);
}

#[tokio::test(start_paused = true)]
async fn an_ordered_batch_has_one_message_of_a_group() {
    let (rig, calls) = (Rig::new(), Calls::default());
    for payload in ["a1", "a2", "a3", "b1", "b2"] {
        rig.send(payload).group(&payload[..1]).await.unwrap();
    }
    rig.start(calls.route(&rig, 10, ms(5)).ordered()).await.idle().await;
    assert_eq!(calls.payloads(), ["a1,b1", "a2,b2", "a3"]);
}

#[tokio::test(start_paused = true)]
async fn each_message_has_its_own_result_and_final_handler() {
    let (rig, calls) = (Rig::new(), Calls::default());
    let seen = rig.clone();
    let route = calls.route(&rig, 10, ms(5)).retries(1).renew_after(DAY);
    let worker = rig
        .start(route.on_final(move |job, _| async move {
            seen.record(&job);
            Ok(())
        }))
        .await;
    for payload in ["fail 1", "fail 2", "fail once", "job", "renew"] {
        rig.send(payload).await.unwrap();
    }
    rig.until(60_000).await;
    assert_eq!(calls.payloads(), ["fail 1,fail 2,fail once,job,renew", "fail 1,fail 2,fail once"]);
    assert_eq!((counts(&worker).done, counts(&worker).renewed, counts(&worker).parked), (2, 1, 2));
    assert_eq!(rig.times_of("fail 1"), [5, 3010, 3010]);
}

#[tokio::test(start_paused = true)]
async fn a_panic_a_timeout_or_the_wrong_number_of_results_fails_them_all() {
    let short = JOBS.handle_batch(2, DAY / 24, |_| async { Ok(vec![Ok(())]) });
    let cases = [
        ("panic", None, "panicked: told to panic"),
        ("hang", None, "timed out after 1s"),
        ("any", Some(short), "the handler gave 1 results for 2 deliveries"),
    ];
    for (payload, route, error) in cases {
        let rig = Rig::new();
        let route = route.unwrap_or_else(|| Calls::default().route(&rig, 2, secs(1)));
        let _worker = rig.start(route.timeout(secs(1))).await;
        rig.queue.send_all([rig.send(payload), rig.send("job")]).await.into_result().unwrap();
        rig.until(2000).await;
        for id in [payload, "job"] {
            assert_eq!(rig.get(id).await.unwrap().last_error(), Some(error));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_is_undecodable_expired_or_cancelled_is_left_out() {
    const BYTES: Topic<Vec<u8>, Raw> = Topic::new("jobs");
    let (rig, calls) = (Rig::new(), Calls::default());
    let worker = rig.start(calls.route(&rig, 10, secs(20))).await;
    rig.queue.send(&BYTES, &vec![0xff]).await.unwrap();
    rig.send("expires").expires_after(secs(5)).await.unwrap();
    for payload in ["fail", "cancelled", "job"] {
        rig.send(payload).await.unwrap();
    }
    rig.until(1).await;
    rig.queue.cancel(&JOBS, "cancelled").await.unwrap();
    rig.until(21_000).await;
    assert_eq!(calls.payloads(), ["fail,job"]);
    let RouteHealth { done, retried, undecodable, .. } = counts(&worker);
    assert_eq!((done, retried, undecodable, rig.reasons().await), (1, 1, 1, vec![Reason::Expired]));
    assert_eq!(rig.get("fail").await.unwrap().last_error(), Some("told to fail"));
}

#[tokio::test(start_paused = true)]
async fn a_batch_of_nothing_but_undecodable_messages_makes_no_call() {
    const BYTES: Topic<Vec<u8>, Raw> = Topic::new("jobs");
    let (rig, calls) = (Rig::new(), Calls::default());
    let worker = rig.start(calls.route(&rig, 1, ms(0)).concurrency(1)).await;
    rig.queue.send(&BYTES, &vec![0xff]).await.unwrap();
    rig.send("job").after(ms(5)).await.unwrap();
    rig.until(10).await;
    assert_eq!((calls.payloads(), counts(&worker).undecodable), (vec!["job".into()], 1));
}

#[tokio::test(start_paused = true)]
async fn one_answer_after_a_lost_lease_acknowledges_none_if_the_handler_knew() {
    for (asks, expected) in [(true, &["a,b,c", "b,c"][..]), (false, &["a,b,c"])] {
        let (rig, calls) = (Rig::new(), Calls::default());
        let (seen, noted) = (rig.clone(), calls.clone());
        let route = JOBS.handle_batch(3, ms(5), move |batch| async move {
            noted.note(&seen, &batch);
            batch.iter().for_each(|one| seen.record(one));
            sleep(secs(20)).await;
            let _stops_half_way = asks && batch.iter().any(|one| one.meta().is_lease_lost());
            Ok(())
        });
        let worker = rig.start(route).await;
        rig.queue.send_all(["a", "b", "c"].map(|payload| rig.send(payload))).await.into_result().unwrap();
        rig.until(10).await;
        rig.queue.cancel(&JOBS, "a").await.unwrap();
        worker.idle().await;
        assert_eq!(calls.payloads(), expected);
        assert!(rig.attempts().iter().all(|&attempt| attempt == 1));
        assert_eq!((counts(&worker).done, counts(&worker).lost_leases), (2, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_gives_back_what_lingers_at_once_and_what_runs_after_the_grace() {
    let (rig, calls) = (Rig::new(), Calls::default());
    let worker = rig.start(calls.route(&rig, 3, secs(600))).await;
    rig.send_many("hang", 5).await;
    rig.until(10).await;
    let while_stopping = async {
        rig.until(20).await;
        rig.queue.stats(&JOBS).await.unwrap().running
    };
    let (report, running) = tokio::join!(worker.shutdown(), while_stopping);
    assert_eq!((running.get(), report.handed_back, report.is_clean()), (3, 5, true));
    assert_eq!((calls.sizes(), rig.elapsed()), (vec![(0, 3)], 25_010));
}

#[tokio::test(start_paused = true)]
async fn messages_that_were_in_two_crashes_run_apart() {
    let (rig, calls) = (Rig::new(), Calls::default());
    rig.send_many("job", 3).await;
    for crash in 1..=2 {
        let hanging = JOBS.handle_batch(3, ms(0), |_| std::future::pending::<HandlerResult<()>>());
        let worker = rig.start_faulty(hanging).await;
        rig.until(crash * 40_000 - 35_000).await;
        kill(worker);
        rig.until(crash * 40_000).await;
    }
    rig.start(calls.route(&rig, 3, secs(60))).await.idle().await;
    assert_eq!(calls.sizes(), [(80_000, 1); 3]);
}

#[tokio::test(start_paused = true)]
async fn a_balancer_spreads_messages_and_each_worker_gathers_its_own() {
    let (rig, calls) = (Rig::new(), Calls::default());
    let route = || calls.route(&rig, 100, ms(50)).balancer(RoundRobin::default());
    let _workers = [rig.start_as("a", route()).await, rig.start_as("b", route()).await];
    rig.until(10_000).await;
    rig.send_many("job", 10).await;
    rig.until(20_000).await;
    assert_eq!(calls.sizes(), [(10_050, 5); 2]);
}

#[tokio::test]
async fn an_absurd_size_or_linger_is_refused_by_name() {
    let rig = Rig::new();
    for (max, linger, concurrency, name) in [
        (0, ms(1), 1, "batch size"),
        (usize::MAX, ms(1), 1, "batch size"),
        (10, Duration::MAX, 1, "linger"),
        (10_000, ms(1), 1000, "concurrency"),
    ] {
        let route = Calls::default().route(&rig, max, linger).concurrency(concurrency);
        assert_says(rig.queue.worker().route(route).start().await, &[name, "jobs"]);
    }
}
