//! A process that no longer holds a message changes nothing.

use std::time::{Duration, SystemTime};

use dq_core::{Sent, Status};
use dq_system_tests::NOTE;
use futures::future::join_all;

use crate::support::*;

on_each_backend!(
    a_frozen_holder_that_thaws_is_told_and_refused,
    a_handler_that_blocks_its_thread_for_five_leases_is_told_and_refused,
    the_ack_of_a_replaced_message_leaves_its_replacement,
    producers_replace_ten_ids_while_workers_ack_them,
);

async fn assert_still_running(site: &Site, id: &str) {
    let message = site.get(id).await.expect("the stale holder removed it");
    assert_eq!((message.status(), message.last_error()), (Status::Running, None));
}

async fn a_frozen_holder_that_thaws_is_told_and_refused(backend: Backend) {
    let finished = [("finished-ack", Verdict::Succeed), ("finished-retry", Verdict::Fail)];
    let running = [("running-ack", Verdict::Succeed), ("running-retry", Verdict::Fail)];
    let all = [finished, running].concat();
    let site = Site::shared(backend).await;
    let mut late = site.worker("late").time("lease", SHORT_LEASE).set("concurrency", all.len()).start();
    site.send_all(all.iter().map(|(id, _)| site.task(id, Task::Hold))).await;
    for (id, _) in &all {
        late.wait_for_run(id);
    }
    late.process.freeze();

    let mut heir = site.worker("heir").start();
    for (id, _) in &all {
        heir.wait_for_run(id);
    }
    for (id, _) in finished {
        heir.finish(id, Verdict::Succeed);
    }
    heir.wait_for_report("the heir has finished two", |report| report.done == 2);

    late.process.thaw();
    for &(id, verdict) in &all {
        late.wait_for(|event| *event == Event::LostLease(id.to_owned()));
        late.finish(id, verdict);
    }
    let report = late.stop();
    assert_eq!((report.done, report.retried, report.lost_leases), (0, 0, 4));
    for (id, _) in finished {
        assert!(site.get(id).await.is_none(), "{id} came back");
    }
    for (id, _) in running {
        assert_still_running(&site, id).await;
        heir.finish(id, Verdict::Succeed);
    }
    site.drained().await;
    assert_eq!((heir.stop().done, heir.runs().len()), (4, 4));
}

async fn a_handler_that_blocks_its_thread_for_five_leases_is_told_and_refused(backend: Backend) {
    let lease = SHORT_LEASE / 4;
    let site = Site::shared(backend).await;
    let blocked = site.worker("blocked").time("lease", lease).set("concurrency", 1);
    let mut blocked = blocked.with(|plan| plan.one_thread = true).start();
    site.task("slow", Task::Block).await.unwrap();
    let begun = blocked.wait_for_run("slow");
    let mut heir = site.worker("heir").start();
    assert_eq!(heir.wait_for_run("slow").attempt, begun.attempt + 1);
    eventually("five leases have passed", || async { SystemTime::now() > begun.started + lease * 5 }).await;

    blocked.finish("slow", Verdict::Succeed);
    let report = blocked.stop();
    assert_eq!((report.done, report.lost_leases), (0, 1));
    assert_still_running(&site, "slow").await;
    assert!(blocked.events().contains(&Event::LostLease("slow".to_owned())), "the handler was not told");

    heir.finish("slow", Verdict::Succeed);
    site.drained().await;
    assert_eq!((heir.stop().done, heir.runs().len()), (1, 1));
}

async fn the_ack_of_a_replaced_message_leaves_its_replacement(backend: Backend) {
    let site = Site::shared(backend).await;
    let mut worker = site.worker("worker").start();
    site.task("cart", Task::Hold).await.unwrap();
    worker.wait_for_run("cart");
    let receipt = site.task("cart", Task::Succeed).after(HOUR).await.unwrap();
    assert_eq!((receipt.outcome, receipt.was_running), (Sent::Replaced, true));

    worker.finish("cart", Verdict::Succeed);
    let report = worker.stop();
    assert_eq!((report.done, report.lost_leases), (0, 1));
    let replacement = site.get("cart").await.unwrap();
    assert_eq!((replacement.due(), replacement.attempt()), (receipt.due, 1));
}

async fn producers_replace_ten_ids_while_workers_ack_them(backend: Backend) {
    const ROUNDS: usize = 50;
    let site = Site::shared(backend).await;
    let mut workers = ["a", "b"].map(|name| site.worker(name).start());
    let carts = numbered("cart", 10);
    let produce = async |producer: &str| {
        let (site, mut created) = (site.reopen().await, 0);
        for round in 1..=ROUNDS {
            let task = Task::Work(Duration::from_millis(round as u64 % 3));
            let sends =
                carts.iter().map(|id| site.task(id, task).header(NOTE, format!("{producer}/{round}")));
            for receipt in site.queue.send_all(sends).await {
                created += u64::from(receipt.unwrap().outcome == Sent::Created);
            }
            tokio::time::sleep(Duration::from_millis(round as u64 % 5 * 3)).await;
        }
        created
    };
    let created: u64 = join_all(["x", "y", "z"].map(produce)).await.into_iter().sum();
    site.drained().await;

    // An id is free again only once the version that was stored last has been acked.
    assert_eq!(workers.iter_mut().map(|worker| worker.stop().done).sum::<u64>(), created);
    let mut runs: Vec<_> = workers.iter_mut().flat_map(WorkerProcess::runs).collect();
    let versions: std::collections::BTreeSet<_> = runs.iter().map(|run| (&run.id, &run.note)).collect();
    assert_eq!(versions.len(), runs.len(), "a version ran twice");
    runs.retain(|run| run.note.ends_with(&format!("/{ROUNDS}")));
    assert_eq!(ids(&runs), carts, "a last version never ran");
}
