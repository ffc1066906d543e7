//! What `on_event` is told, and that it cannot harm the worker.

use std::sync::mpsc;

use crate::rig::*;

async fn watched(queue: &Queue, route: impl Into<Route>) -> (Worker, mpsc::Receiver<Event>) {
    let (sender, events) = mpsc::channel();
    let worker = queue.worker().on_event(move |event| sender.send(event).unwrap()).route(route);
    (worker.start().await.unwrap(), events)
}

fn summaries(events: &mpsc::Receiver<Event>) -> Vec<String> {
    let summary = |event: Event| {
        let (meta, reason) = (event.meta(), event.reason().map(|reason| reason.to_string()));
        let parts = [Some(event.outcome().to_string()), reason, event.error().map(String::from)];
        format!(
            "{} #{}: {}",
            meta.id(),
            meta.attempt(),
            Vec::from_iter(parts.into_iter().flatten()).join(", ")
        )
    };
    events.try_iter().map(summary).collect()
}

#[tokio::test(start_paused = true)]
async fn each_delivery_is_told_with_its_own_error() {
    let rig = Rig::new();
    let (worker, events) =
        watched(&rig.queue, rig.route().retries(1).on_final(|_, _| async { Ok(()) })).await;
    rig.send("fail").await.unwrap();
    rig.until(10_000).await;
    rig.send("fail once").await.unwrap();
    rig.until(20_000).await;
    worker.idle().await;
    let expected = [
        "fail #1: retried, told to fail",
        "fail #2: given-up, retries-exhausted, told to fail",
        "fail #2: parked, retries-exhausted",
        "fail once #1: retried, told to fail",
        "fail once #2: done",
    ];
    assert_eq!(summaries(&events), expected);
}

#[tokio::test(start_paused = true)]
async fn an_event_has_the_start_and_the_duration() {
    let rig = Rig::new();
    let (worker, events) = watched(&rig.queue, rig.route()).await;
    rig.send("takes 250").header("tenant", "acme").after(secs(1)).await.unwrap();
    rig.until(1000).await;
    worker.idle().await;
    let event = events.try_recv().unwrap();
    assert_eq!((event.meta().started(), event.duration()), (start_time() + secs(1), ms(250)));
    assert_eq!(event.meta().headers().get("tenant"), Some("acme"));
}

#[tokio::test(start_paused = true)]
async fn messages_that_end_without_a_handler_or_a_lease_are_told() {
    let rig = Rig::new();
    rig.send("late").expires_after(ms(1)).await.unwrap();
    rig.until(5).await;
    let (worker, events) = watched(&rig.queue, rig.route().expired(Expired::Discard)).await;
    rig.send("takes 100").await.unwrap();
    rig.until(50).await;
    rig.queue.cancel(&JOBS, "takes 100").await.unwrap();
    worker.idle().await;
    rig.send("hang").await.unwrap();
    rig.until(1000).await;
    worker.shutdown_now().await;
    assert_eq!(
        summaries(&events),
        ["late #1: discarded, expired", "takes 100 #1: lease-lost", "hang #1: handed-back"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_result_that_never_reaches_the_store_is_unconfirmed() {
    let rig = Rig::new();
    let (queue, faults) = rig.faulty();
    let (_worker, events) = watched(&queue, rig.route()).await;
    rig.send("takes 100").await.unwrap();
    rig.until(50).await;
    faults.start_outage(Fault::Unavailable);
    rig.until(60_000).await;
    assert_eq!(summaries(&events), ["takes 100 #1: unconfirmed"]);
}

#[tokio::test(start_paused = true)]
async fn a_hand_off_is_no_event() {
    let rig = Rig::new();
    let route = || rig.route().balancer(RoundRobin::default());
    let both = [watched(&rig.queue, route()).await, watched(&rig.queue, route()).await];
    rig.until(10_000).await;
    rig.send_many("job", 10).await;
    rig.until(20_000).await;
    assert!(both.iter().any(|(worker, _)| counts(worker).handed_off > 0));
    let outcomes = both.iter().flat_map(|(_, events)| events.try_iter().map(|event| event.outcome()));
    assert_eq!(Vec::from_iter(outcomes), [DeliveryOutcome::Done; 10]);
}

/// On real time, since paused time stands still while a blocking task runs.
#[tokio::test]
async fn a_callback_that_blocks_or_panics_holds_up_no_message() {
    let rig = Rig::new();
    let ((release, released), (sender, events)) = (mpsc::channel::<()>(), mpsc::channel());
    let worker = rig.queue.worker().route(rig.route().concurrency(1));
    let worker =
        worker.on_event(move |_| released.recv().unwrap()).on_event(move |event| sender.send(event).unwrap());
    let worker = worker.start().await.unwrap();
    rig.send_many("job", 3).await;
    let all_done = async {
        while counts(&worker).done < 3 {
            tokio::time::sleep(ms(1)).await;
        }
    };
    tokio::time::timeout(secs(60), all_done).await.unwrap();
    assert_eq!(events.try_iter().count(), 0);

    drop(release);
    worker.idle().await;
    assert_eq!(events.try_iter().count(), 3);
}
