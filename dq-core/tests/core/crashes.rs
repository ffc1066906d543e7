//! Workers that vanish, and messages that make them.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::rig::*;

/// Runs a worker that is killed at its `step`th call, before or after the store applies it. Then lets a healthy
/// one work. Says whether the first lived to see that step.
async fn kill_at(rig: &Rig, step: usize, fault: Fault, route: impl Fn() -> HandlerRoute<String>) -> bool {
    let (queue, faults) = rig.faulty();
    let calls = [Call::Claim, Call::Settle];
    let (seen, link) = (Arc::new(AtomicUsize::new(0)), faults.clone());
    let (counter, harmless) = (seen.clone(), Fault::Delay(Duration::ZERO));
    faults.set_rate(calls, if step == 0 { fault } else { harmless }, 1.0).observe(move |_| {
        match counter.fetch_add(1, Ordering::Relaxed) + 1 {
            next if next == step => drop(link.script(calls, fault, 1)),
            next if next > step => drop(link.start_outage(Fault::Hang)),
            _ => {}
        }
    });
    let doomed = start(&queue, route()).await;
    rig.until(20_000).await;
    let reached = seen.load(Ordering::Relaxed) > step;
    kill((doomed, faults));
    let _successor = rig.start(route()).await;
    rig.until(119_000).await;
    reached
}

#[tokio::test(start_paused = true)]
async fn kill_at_every_step() {
    for fault in [Fault::Hang, Fault::HangAfter] {
        for step in 0.. {
            let rig = Rig::new();
            rig.send_many("ok", 12).await;
            rig.send_many("fail", 3).await;
            let route = || rig.route().concurrency(4).retries(1).on_final(async |_, _| Ok(()));
            let reached = kill_at(&rig, step, fault, route).await;
            let handled = BTreeSet::from_iter(rig.each(|run| run.payload.clone()));
            let ends = (handled.len(), rig.live().await, rig.parked().await.len());
            assert_eq!(ends, (15, 0, 3), "{fault:?} at step {step}");
            if !reached {
                assert!(step > 8, "only {step} steps");
                break;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn kill_between_occurrences() {
    for (step, fault) in (0..6).flat_map(|step| [(step, Fault::Hang), (step, Fault::HangAfter)]) {
        let rig = Rig::new();
        rig.send("ok").segments([1, 2, 3].map(secs)).await.unwrap();
        assert!(kill_at(&rig, step, fault, || rig.route()).await);
        let mut segments = rig.each(|run| run.meta.segment().unwrap().index);
        assert!(segments.len() <= 4, "{segments:?}");
        segments.dedup();
        assert_eq!((segments, rig.live().await), (vec![0, 1, 2], 0), "{fault:?} at step {step}");

        let rig = Rig::new();
        rig.repeat("@every 5s", "ok").await;
        assert!(kill_at(&rig, step, fault, || rig.route()).await);
        let last: Vec<_> = rig.times().into_iter().filter(|&at| at >= 100_000).collect();
        assert_eq!((last, rig.live().await), (vec![100_000, 105_000, 110_000, 115_000], 1));
    }
}

/// Restarts a worker for an hour, killing it whenever the payload `hang` starts.
async fn keep_restarting(rig: &Rig, route: impl Fn() -> HandlerRoute<String>) {
    let mut worker = rig.start_faulty(route()).await;
    let mut crashes = 0;
    while rig.elapsed() < 3_600_000 && crashes < 40 && rig.live().await > 0 {
        tokio::time::sleep(ms(5)).await;
        if rig.times_of("hang").len() > crashes {
            crashes += 1;
            kill(worker);
            worker = rig.start_faulty(route()).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn message_that_kills_the_process() {
    let rig = Rig::new();
    rig.send("hang").await.unwrap();
    rig.send_many("takes 50", 10).await;
    keep_restarting(&rig, || rig.route().lease(ms(300))).await;
    assert_eq!((rig.times_of("hang").len(), rig.live().await), (20, 0));
    assert_eq!(rig.reasons().await, [Reason::LeaseExpired]);
    assert_eq!(rig.parked().await[0].message.id().as_str(), "hang");
}

#[tokio::test(start_paused = true)]
async fn large_budgets_allow_no_more_crashes_unless_max_deliveries_is_set() {
    for (max_deliveries, crashes) in [(None, 20), (Some(25), 25)] {
        let rig = Rig::new();
        rig.send("hang").await.unwrap();
        let route = || rig.route().lease(ms(300)).renewals(u32::MAX).retries(50);
        keep_restarting(&rig, || max_deliveries.into_iter().fold(route(), HandlerRoute::max_deliveries))
            .await;
        assert_eq!((rig.runs().len(), rig.reasons().await), (crashes, vec![Reason::LeaseExpired]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_final_handler_that_kills_the_process_gets_three_chances() {
    let rig = Rig::new();
    rig.send("hang").await.unwrap();
    let route = || {
        let rig = rig.clone();
        let route = JOBS.handle(async |_| Err::<(), _>(anyhow!("no")).permanent()).lease(ms(300));
        route.on_final(move |job, _| async move { rig.obey(job).await.map(drop) })
    };
    keep_restarting(&rig, route).await;
    assert_eq!((rig.runs().len(), rig.reasons().await), (3, vec![Reason::Permanent]));
}

#[tokio::test(start_paused = true)]
async fn crash_on_the_only_attempt() {
    let rig = Rig::new();
    rig.send("hang").await.unwrap();
    keep_restarting(&rig, || rig.route().lease(ms(300)).max_deliveries(1)).await;
    let parked = rig.parked().await.remove(0);
    assert_eq!((rig.runs().len(), parked.failure), (1, Failure::new(Reason::LeaseExpired)));

    rig.queue.replay(&JOBS, parked.key).await.unwrap();
    assert_eq!(rig.get("hang").await.unwrap().attempt(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_crash_uses_up_no_retry() {
    let rig = Rig::new();
    rig.send("hang once").await.unwrap();
    let doomed = rig.start_faulty(rig.route()).await;
    rig.until(1).await;
    kill(doomed);
    let _worker = rig.start(rig.route().retries(0)).await;
    rig.until(60_000).await;
    rig.assert_empty().await;
}

#[tokio::test(start_paused = true)]
async fn after_a_crash_all_listeners_run_again() {
    let rig = Rig::new();
    let route = || {
        let quick = rig.clone();
        rig.listener().listen(move |news| async move {
            quick.record(&news);
            Ok(())
        })
    };
    rig.send("hang once").await.unwrap();
    let doomed = rig.start_faulty(route()).await;
    rig.until(1).await;
    kill(doomed);
    let _worker = rig.start(route()).await;
    rig.until(60_000).await;
    assert_eq!((rig.times(), rig.live().await), (vec![0, 0, 30_000, 30_000], 0));
}

#[tokio::test(start_paused = true)]
async fn a_crash_after_a_redefinition_loses_no_occurrence() {
    let rig = Rig::new();
    rig.repeat("@every 10s", "hang").await;
    let doomed = rig.start_faulty(rig.route()).await;
    rig.until(11_000).await;
    rig.repeat("@every 60s", "new").await;
    kill(doomed);
    let _worker = rig.start(rig.route()).await;
    rig.until(100_000).await;
    assert_eq!((rig.times_of("new"), rig.attempts()), (vec![40_000, 70_000], vec![1, 2, 1]));
}

#[tokio::test(start_paused = true)]
async fn messages_whose_holder_vanished_twice_run_one_at_a_time() {
    let rig = Rig::new();
    rig.send_many("takes 100", 3).await;
    for crash_at in [1, 30_001] {
        let doomed = rig.start_faulty(rig.route()).await;
        rig.until(crash_at).await;
        kill(doomed);
    }
    let _worker = rig.start(rig.route()).await;
    rig.until(120_000).await;
    let last = rig.times().split_off(6);
    assert!(last.len() == 3 && last.windows(2).all(|pair| pair[1] >= pair[0] + 100), "{last:?}");
    rig.assert_empty().await;
}
