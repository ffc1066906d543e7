//! Which of several healthy processes runs a message.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dq_system_tests::{NEWS, NOTE};

use crate::support::*;

on_each_backend!(
    round_robin_is_even,
    sticky_moves_only_the_keys_of_a_node_that_leaves,
    everywhere_reaches_every_process_once,
    a_retry_moves_to_another_process,
    a_retry_moves_even_if_the_balancer_wants_it_back,
);

/// A worker's view of the node list may be a quarter of a second old, so tasks fall due later than that.
const ONCE_ALL_ARE_KNOWN: Duration = Duration::from_secs(1);

fn three(site: &Site, prepare: impl Fn(Launch) -> Launch) -> [WorkerProcess; 3] {
    ["a", "b", "c"].map(|name| prepare(site.worker(name)).start())
}

fn all_runs(workers: &mut [WorkerProcess]) -> Vec<Run> {
    workers.iter_mut().flat_map(WorkerProcess::runs).collect()
}

async fn round_robin_is_even(backend: Backend) {
    let site = Site::shared(backend).await;
    let mut workers = three(&site, |worker| worker.set("balancer", "round-robin"));
    let tasks = numbered("task", 600);
    site.send(&tasks, Task::Succeed, ONCE_ALL_ARE_KNOWN).await;
    site.drained().await;

    assert_each_ran_once(&all_runs(&mut workers), &tasks);
    let shares = workers.each_mut().map(|worker| worker.runs().len());
    assert!(shares.iter().all(|share| (190..=210).contains(share)), "{shares:?}");
    // Workers that merely compete can be even by luck, but hand nothing off.
    let handed_off: u64 = workers.iter_mut().map(|worker| worker.stop().handed_off).sum();
    assert!((380..=420).contains(&handed_off), "{handed_off}");
}

async fn sticky_moves_only_the_keys_of_a_node_that_leaves(backend: Backend) {
    let site = Site::shared(backend).await;
    let mut workers = three(&site, |worker| worker.set("balancer", format!("sticky:{NOTE}")));
    let before = owners_of_keys(&site, &mut workers, "first").await;
    workers[2].stop();
    let after = owners_of_keys(&site, &mut workers, "second").await;

    let (moved, stayed): (Vec<_>, Vec<_>) = before.keys().partition(|&key| before[key] == "c");
    assert!(stayed.iter().all(|&key| after[key] == before[key]), "{before:?} became {after:?}");
    let heirs: BTreeSet<_> = moved.iter().map(|&key| after[key].as_str()).collect();
    assert_eq!(heirs, ["a", "b"].into());
}

/// Sends three tasks for each of 60 keys, and checks that each key's tasks run on one node.
async fn owners_of_keys(site: &Site, workers: &mut [WorkerProcess], round: &str) -> BTreeMap<String, String> {
    let tasks = numbered(round, 180);
    let keys = numbered("key", 60);
    let send =
        |(id, key): (&String, _)| site.task(id, Task::Succeed).header(NOTE, key).after(ONCE_ALL_ARE_KNOWN);
    site.send_all(tasks.iter().zip(keys.iter().cycle()).map(send)).await;
    site.drained().await;

    let runs: Vec<_> = all_runs(workers).into_iter().filter(|run| run.id.starts_with(round)).collect();
    assert_each_ran_once(&runs, &tasks);
    let owners: BTreeMap<_, _> = runs.iter().map(|run| (run.note.clone(), run.node.clone())).collect();
    assert!(runs.iter().all(|run| owners[&run.note] == run.node), "{runs:?}");
    owners
}

async fn everywhere_reaches_every_process_once(backend: Backend) {
    let site = Site::shared(backend).await;
    let mut workers = three(&site, |worker| worker.with(|plan| plan.listens = true));
    let (for_all, for_one) = (numbered("all", 20), numbered("one", 20));
    for (everywhere, somewhere) in for_all.iter().zip(&for_one) {
        site.queue.broadcast(&NEWS, &Task::Succeed).id(everywhere).everywhere().await.unwrap();
        site.queue.broadcast(&NEWS, &Task::Succeed).id(somewhere).await.unwrap();
    }
    eventually("no broadcast is left", || async { !site.has_live_messages(&NEWS).await }).await;

    let mut plain = Vec::new();
    for worker in &mut workers {
        let (copies, others): (Vec<_>, _) =
            worker.runs().into_iter().partition(|run| for_all.contains(&run.id));
        assert_each_ran_once(&copies, &for_all);
        plain.extend(others);
    }
    assert_each_ran_once(&plain, &for_one);
}

async fn a_retry_moves_to_another_process(backend: Backend) {
    retries_move(backend, "none").await;
}

async fn a_retry_moves_even_if_the_balancer_wants_it_back(backend: Backend) {
    retries_move(backend, "sticky").await;
}

async fn retries_move(backend: Backend, balancer: &str) {
    let site = Site::shared(backend).await;
    let mut workers = three(&site, |worker| worker.set("balancer", balancer).set("retry_after", "10ms"));
    let tasks = numbered("task", 60);
    site.send(&tasks, Task::FailOnce, ONCE_ALL_ARE_KNOWN).await;
    site.drained().await;

    let (failures, retries): (Vec<_>, _) =
        all_runs(&mut workers).into_iter().partition(|run| run.attempt == 1);
    assert_each_ran_once(&failures, &tasks);
    assert_each_ran_once(&retries, &tasks);
    for retry in retries {
        assert!(!failures.iter().any(|run| run.id == retry.id && run.node == retry.node), "{retry:?} stayed");
    }
}
