//! A node that is in the list but does no work delays a message by at most an assignment, a lease and a safety poll.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use dq_core::Status;

use crate::support::*;

on_each_backend!(a_killed_node, a_frozen_node, an_overloaded_node, a_balancer_that_panics);

const ASSIGNMENT: Duration = Duration::from_millis(500);

#[track_caller]
fn assert_on_time(runs: &[Run], since: SystemTime) {
    let delay = runs.iter().map(|run| run.started.duration_since(since).unwrap_or_default()).max().unwrap();
    assert!(delay <= ASSIGNMENT + SHORT_LEASE + POLL_INTERVAL + SLACK, "delayed by {delay:?}");
}

/// A node with every slot taken, and a healthy one that hands it every other message.
struct Pair {
    site: Site,
    failing: WorkerProcess,
    healthy: WorkerProcess,
    held: BTreeSet<String>,
}

impl Pair {
    async fn start(backend: Backend, lease: Duration) -> Self {
        let (site, held) = (Site::shared(backend).await, numbered("held", 2));
        let mut failing = site.worker("failing").time("lease", lease).set("concurrency", held.len()).start();
        site.send(&held, Task::Hold, Duration::ZERO).await;
        for id in &held {
            failing.wait_for_run(id);
        }
        let mut healthy =
            site.worker("healthy").set("balancer", "round-robin").time("assignment", ASSIGNMENT).start();
        for id in &held {
            healthy.finish(id, Verdict::Succeed);
        }
        Self { site, failing, healthy, held }
    }

    /// Sends more tasks, and checks that the healthy node runs them and the `orphans` in time.
    async fn healthy_node_takes_over(&mut self, orphans: BTreeSet<String>) {
        let (since, mut tasks) = (SystemTime::now(), numbered("task", 20));
        self.site.send(&tasks, Task::Succeed, Duration::ZERO).await;
        tasks.extend(orphans);
        for id in &tasks {
            self.healthy.wait_for_run(id);
        }
        assert_eq!(self.site.queue.nodes(&TASKS).await.unwrap().len(), 2, "the failing node is still listed");
        assert_eq!(self.healthy.stop().handed_off, 10);

        let runs = self.healthy.runs();
        assert_each_ran_once(&runs, &tasks);
        assert_on_time(&runs, since);
        assert!(runs.iter().all(|run| (run.attempt > 1) == self.held.contains(&run.id)), "{runs:?}");
    }
}

async fn a_killed_node(backend: Backend) {
    let mut pair = Pair::start(backend, SHORT_LEASE).await;
    pair.failing.process.kill();
    pair.healthy_node_takes_over(pair.held.clone()).await;
    pair.site.drained().await;
}

async fn a_frozen_node(backend: Backend) {
    let mut pair = Pair::start(backend, SHORT_LEASE).await;
    pair.failing.process.freeze();
    pair.healthy_node_takes_over(pair.held.clone()).await;
    pair.site.drained().await;
}

async fn an_overloaded_node(backend: Backend) {
    let mut pair = Pair::start(backend, LONG).await;
    pair.healthy_node_takes_over(BTreeSet::new()).await;
    for id in &pair.held {
        assert_eq!(pair.site.get(id).await.unwrap().status(), Status::Running);
        pair.failing.finish(id, Verdict::Succeed);
    }
    pair.site.drained().await;
    assert_each_ran_once(&pair.failing.runs(), &pair.held);
}

async fn a_balancer_that_panics(backend: Backend) {
    let site = Site::shared(backend).await;
    let mut workers =
        ["a", "b"].map(|name| site.worker(name).with(|plan| plan.balancer_panics = true).start());
    let (since, tasks) = (SystemTime::now(), numbered("task", 100));
    site.send(&tasks, Task::Succeed, Duration::ZERO).await;
    site.drained().await;

    let (mut runs, mut panics) = (Vec::new(), 0);
    for worker in &mut workers {
        assert!(worker.report().is_ok);
        runs.extend(worker.runs());
        panics += worker.events().iter().filter(|&event| *event == Event::BalancerPanics).count();
    }
    assert_eq!(panics, tasks.len());
    assert_each_ran_once(&runs, &tasks);
    assert_on_time(&runs, since);
    assert!(runs.iter().all(|run| run.attempt == 1));
}
