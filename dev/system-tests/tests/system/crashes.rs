//! Worker processes that die.

use std::time::Duration;

use dq_core::{Message, PageRequest, Reason, Status};
use dq_system_tests::Crash;

use crate::support::*;

on_each_backend!(
    another_process_finishes_what_a_killed_one_began,
    a_message_that_aborts_the_process_is_parked_and_the_healthy_ones_complete,
    the_next_segment_exists_once_after_a_crash_around_the_ack,
    the_next_occurrence_exists_once_after_a_crash_around_the_ack,
);

/// With one slot, it cannot claim its own message again if a busy machine costs it the lease.
fn doomed(site: &Site) -> Launch {
    site.worker("doomed").time("lease", SHORT_LEASE).set("concurrency", 1)
}

async fn another_process_finishes_what_a_killed_one_began(backend: Backend) {
    let site = Site::shared(backend).await;
    let mut first = doomed(&site).start();
    site.task("order", Task::Hold).await.unwrap();
    let begun = first.wait_for_run("order");
    let mut second = site.worker("second").start();
    first.process.kill();

    assert_eq!(second.wait_for_run("order").attempt, begun.attempt + 1);
    second.finish("order", Verdict::Succeed);
    site.drained().await;
    assert_eq!((second.stop().done, second.runs().len()), (1, 1));
}

async fn a_message_that_aborts_the_process_is_parked_and_the_healthy_ones_complete(backend: Backend) {
    const DELIVERIES: u32 = 5;
    let site = Site::shared(backend).await;
    // Each takes long enough to be running when the poison strikes.
    site.send(&numbered("healthy", 8), Task::Work(Duration::from_millis(100)), Duration::ZERO).await;
    site.task("poison", Task::Abort).await.unwrap();

    let spawn =
        || site.worker("worker").time("lease", SHORT_LEASE / 2).set("max_deliveries", DELIVERIES).spawn();
    let (mut worker, mut deaths) = (spawn(), 0);
    let supervise = async {
        while site.has_live_messages(&TASKS).await {
            if worker.process.status().is_some() {
                assert!(ids(&worker.runs()).contains("poison"), "it died of something else");
                deaths += 1;
                assert!(deaths <= DELIVERIES);
                worker = spawn();
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(90), supervise).await.expect("the tasks never drained");

    let parked = site.queue.parked(&TASKS, &PageRequest::default()).await.unwrap().items;
    let [poison] = &parked[..] else { panic!("parked: {parked:?}") };
    assert_eq!(poison.message.id().as_str(), "poison");
    assert_eq!((poison.failure.reason, poison.message.attempt()), (Reason::LeaseExpired, DELIVERIES));
    assert!(deaths > 1);
}

async fn the_next_segment_exists_once_after_a_crash_around_the_ack(backend: Backend) {
    let site = Site::shared(backend).await;
    let offset = Duration::from_millis(1);
    let first = site.task("series", Task::Succeed).segments([offset, offset + HOUR]).await.unwrap();

    let next = crash_around_the_ack(&site).await;
    assert_eq!((next.segment().unwrap().index, next.due()), (1, first.due + HOUR));

    let mut worker = site.worker("last").start();
    site.queue.reschedule(&TASKS, "series").after(Duration::ZERO).await.unwrap();
    site.drained().await;
    assert_eq!(Vec::from_iter(worker.runs().iter().map(|run| (run.segment, run.attempt))), [(Some(1), 1)]);
}

async fn the_next_occurrence_exists_once_after_a_crash_around_the_ack(backend: Backend) {
    let site = Site::shared(backend).await;
    site.queue.repeat(&TASKS, "series", "@every 1h".parse().unwrap(), &Task::Succeed).await.unwrap();
    site.queue.reschedule(&TASKS, "series").after(Duration::ZERO).await.unwrap();

    let next = crash_around_the_ack(&site).await;
    assert!(next.schedule().is_some());

    let mut worker = site.worker("last").start();
    site.queue.reschedule(&TASKS, "series").after(Duration::ZERO).await.unwrap();
    assert_eq!(worker.wait_for_run("series").attempt, 1);
    assert_eq!((worker.stop().done, worker.runs().len()), (1, 1));
    assert_eq!(only_message(&site).await.status(), Status::Waiting);
}

/// One process dies just before it acks what is due, and the next just after. Gives what they leave.
async fn crash_around_the_ack(site: &Site) -> Message<Task> {
    let run_until = |crash| {
        let mut worker = doomed(site).with(|plan| plan.crash = Some(crash)).spawn();
        assert!(!worker.process.wait().success());
        worker.wait_for_run("series")
    };
    let due = only_message(site).await.due();
    let first = run_until(Crash::BeforeAck);
    assert_eq!(only_message(site).await.due(), due);
    let again = run_until(Crash::AfterAck);
    assert!(again.segment == first.segment && again.attempt > first.attempt, "{first:?}, then {again:?}");

    let next = only_message(site).await;
    assert_eq!((next.status(), next.attempt()), (Status::Waiting, 1));
    next
}

async fn only_message(site: &Site) -> Message<Task> {
    let mut messages = site.queue.list(&TASKS, &PageRequest::default()).await.unwrap().items;
    assert_eq!(messages.len(), 1, "{messages:?}");
    messages.remove(0)
}
