//! Handlers that stop half-way when they are told of a lost lease or a shutdown.

use crate::rig::*;

/// Runs one message on a worker whose store is down from 1 ms until 40 s, which is longer than the lease.
async fn through_an_outage(rig: &Rig, route: impl Into<Route>) -> Worker {
    let (queue, faults) = rig.faulty();
    let worker = queue.worker().concurrency(1).route(route).start().await.unwrap();
    rig.send("job").await.unwrap();
    rig.until(1).await;
    faults.start_outage(Fault::Unavailable);
    rig.until(40_000).await;
    faults.heal();
    rig.until(120_000).await;
    worker
}

#[derive(Clone, Copy, Debug)]
enum Asks {
    IsLeaseLost,
    IsInterrupted,
    Interrupted,
}

/// Records the delivery. The first one learns of the lost lease at 30 s or 45 s, and gives `true` at 45 s.
async fn is_told(rig: &Rig, job: &Delivery<String>, asks: Asks) -> bool {
    rig.record(job);
    if rig.runs().len() > 1 {
        return false;
    }
    if let Asks::Interrupted = asks {
        job.meta().interrupted().await;
    }
    rig.until(45_000).await;
    match asks {
        Asks::IsLeaseLost => job.meta().is_lease_lost(),
        Asks::IsInterrupted => job.meta().is_interrupted(),
        Asks::Interrupted => true,
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_was_told_runs_again_whatever_it_returns() {
    let results: [fn() -> HandlerResult; 4] = [
        || Ok(Outcome::done()),
        || Ok(Outcome::finish()),
        || Ok(Outcome::renew_after(DAY)),
        || Err(anyhow!("stopped half-way")).permanent(),
    ];
    for asks in [Asks::IsLeaseLost, Asks::IsInterrupted, Asks::Interrupted] {
        for result in results {
            let rig = Rig::new();
            let seen = rig.clone();
            let route = JOBS.handle(move |job| async move {
                if is_told(&seen, &job, asks).await { result() } else { Ok(Outcome::done()) }
            });
            let worker = through_an_outage(&rig, route).await;
            assert_eq!((rig.times(), rig.attempts()), (vec![0, 45_000], vec![1, 2]), "{asks:?}");
            assert_eq!((counts(&worker).done, counts(&worker).lost_leases), (1, 1));
            rig.assert_empty().await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_ack_is_refused_once_its_handler_was_told() {
    let rig = Rig::new();
    let (seen, (sender, mut refusals)) = (rig.clone(), tokio::sync::mpsc::unbounded_channel());
    let route = JOBS.handle_manual(move |job, ack| async move {
        is_told(&seen, &job, Asks::IsLeaseLost).await;
        Ok(sender.send(matches!(ack.done().await, Err(Error::LeaseLost)))?)
    });
    let _worker = through_an_outage(&rig, route).await;
    assert_eq!((refusals.try_recv(), refusals.try_recv()), (Ok(true), Ok(false)));
    rig.assert_empty().await;
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_was_told_runs_again() {
    let rig = Rig::new();
    let seen = rig.clone();
    let route = NEWS.listen(move |news| async move {
        is_told(&seen, &news, Asks::Interrupted).await;
        Ok(())
    });
    let _worker = through_an_outage(&rig, route).await;
    assert_eq!(rig.times(), [0, 45_000]);
}

#[tokio::test(start_paused = true)]
async fn a_final_handler_that_was_told_runs_again() {
    let rig = Rig::new();
    let seen = rig.clone();
    let route =
        JOBS.handle(async |_| Err::<(), _>(anyhow!("no")).permanent()).on_final(move |job, _| async move {
            let stopped = is_told(&seen, &job, Asks::IsLeaseLost).await;
            Ok(if stopped { Final::Discard } else { Final::Park })
        });
    let _worker = through_an_outage(&rig, route).await;
    assert_eq!((rig.times(), rig.reasons().await), (vec![0, 45_000], vec![Reason::Permanent]));
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_never_asked_keeps_its_result() {
    let rig = Rig::new();
    let seen = rig.clone();
    let route = JOBS.handle(move |job| async move {
        seen.record(&job);
        seen.until(45_000).await;
        Ok(())
    });
    let worker = through_an_outage(&rig, route).await;
    assert_eq!((rig.times(), counts(&worker).lost_leases), (vec![0], 1));
    rig.assert_empty().await;
}

/// A route whose first delivery waits for an interruption and hands its message back.
fn handing_back(rig: &Rig) -> HandlerRoute<String> {
    let rig = rig.clone();
    JOBS.handle(move |job| async move {
        rig.record(&job);
        if rig.runs().len() > 1 {
            return Ok(Outcome::done());
        }
        job.meta().interrupted().await;
        Ok(Outcome::hand_back())
    })
}

#[tokio::test(start_paused = true)]
async fn a_hand_back_at_shutdown_keeps_the_place_and_counts_nothing() {
    let rig = Rig::new();
    let worker = rig.start(handing_back(&rig).concurrency(1)).await;
    rig.send("first").await.unwrap();
    rig.send("second").after(ms(10)).await.unwrap();
    rig.until(1000).await;
    assert_eq!((worker.shutdown().await.handed_back, rig.elapsed()), (1, 1000));

    rig.start(handing_back(&rig).concurrency(1)).await.idle().await;
    let runs = rig.each(|run| (run.payload.clone(), run.meta.attempt(), run.meta.renewals()));
    assert_eq!(runs, ["first", "first", "second"].map(|payload| (payload.to_owned(), 1, 0)));
}

#[tokio::test(start_paused = true)]
async fn a_hand_back_after_a_lost_lease_counts_nothing() {
    let rig = Rig::new();
    let seen = rig.clone();
    let route = JOBS.handle_manual(move |job, ack| async move {
        let stopped = is_told(&seen, &job, Asks::Interrupted).await;
        let confirmed = if stopped { ack.hand_back().await } else { ack.done().await };
        Ok(confirmed?)
    });
    let worker = through_an_outage(&rig, route).await;
    assert_eq!((rig.times(), rig.attempts()), (vec![0, 45_000], vec![1, 1]));
    assert_eq!(worker.shutdown().await.handed_back, 0);
}

#[tokio::test(start_paused = true)]
async fn a_batchs_hand_back_after_a_lost_lease_counts_nothing() {
    let rig = Rig::new();
    let seen = rig.clone();
    let route = JOBS.handle_batch(2, Duration::ZERO, move |batch| async move {
        let stopped = is_told(&seen, &batch[0], Asks::Interrupted).await;
        Ok(if stopped { Outcome::hand_back() } else { Outcome::done() })
    });
    let _worker = through_an_outage(&rig, route).await;
    assert_eq!((rig.times(), rig.attempts()), (vec![0, 45_000], vec![1, 1]));
}

#[tokio::test(start_paused = true)]
async fn a_hand_back_with_no_interruption_is_a_renewal() {
    let rig = Rig::new();
    let seen = rig.clone();
    let route = JOBS.handle(move |job| async move {
        seen.record(&job);
        Ok(Outcome::hand_back())
    });
    let _worker = rig.start(route.renewals(2)).await;
    rig.send("job").await.unwrap();
    rig.until(600_000).await;
    assert_eq!(
        (rig.times(), rig.reasons().await),
        (vec![0, 30_000, 60_000], vec![Reason::RenewalsExhausted])
    );
}
