//! A worker process whose server goes away.

use std::time::{Duration, Instant};

use dq_harness::Proxy;
use dq_system_tests::Order;

use crate::support::*;

on_each_backend!(
    a_worker_carries_on_through_a_restart_of_the_server,
    a_worker_resumes_after_a_long_refusal,
    a_worker_resumes_after_a_long_silence,
    a_shutdown_in_an_outage_ends_and_says_that_an_ack_failed,
);

const TIMEOUT: Duration = Duration::from_secs(1);
/// A claim whose reply is lost holds its messages for this long.
const LEASE: Duration = Duration::from_secs(2);

fn impatient(site: &Site) -> Launch {
    site.worker("worker").time("store_timeout", TIMEOUT).time("lease", LEASE)
}

async fn a_worker_carries_on_through_a_restart_of_the_server(backend: Backend) {
    let mut server = Server::start(backend);
    let site = Site::at(server.url()).await;
    let mut worker = impatient(&site).start();
    let (before, after) = (numbered("before", 50), numbered("after", 50));
    site.task("running", Task::Hold).await.unwrap();
    worker.wait_for_run("running");
    site.send(&before, Task::Succeed, Duration::from_secs(1)).await;
    let distant = site.task("distant", Task::Succeed).after(HOUR).await.unwrap();

    server.kill();
    worker.wait_for_report("the worker is unhealthy", |report| !report.is_ok);
    worker.finish("running", Verdict::Succeed);
    server.restart();

    site.send(&after, Task::Succeed, Duration::ZERO).await;
    assert_eq!(site.get("distant").await.unwrap().due(), distant.due);
    site.queue.reschedule(&TASKS, "distant").after(Duration::ZERO).await.unwrap();
    site.drained().await;
    let others = ["running", "distant"].map(String::from);
    assert_eq!(ids(&worker.runs()), before.into_iter().chain(after).chain(others).collect());
    worker.wait_for_report("the worker is healthy", |report| report.is_ok);
}

async fn a_worker_resumes_after_a_long_refusal(backend: Backend) {
    long_outage(backend, Proxy::refuse, 200).await;
}

/// Each poll waits out its timeout, so there are few.
async fn a_worker_resumes_after_a_long_silence(backend: Backend) {
    long_outage(backend, Proxy::swallow, 4).await;
}

async fn long_outage(backend: Backend, cut: fn(&Proxy), failed_polls: usize) {
    let server = Server::start(backend);
    let (site, proxy) = (Site::at(server.url()).await, Proxy::to(server.port()));
    let mut worker = impatient(&site).set("poll_interval", "10ms").through(&proxy, server.port()).start();
    // The worker knows of these, so it has a reason to keep claiming.
    let (known, unknown) = (numbered("known", 20), numbered("unknown", 20));
    site.send(&known, Task::Succeed, Duration::from_millis(500)).await;
    let polls = worker.report().usage.polls;
    worker.wait_for_report("the worker has looked", |report| report.usage.polls > polls + 1);

    cut(&proxy);
    let (began, before) = (Instant::now(), worker.report().usage);
    site.send(&unknown, Task::Succeed, Duration::ZERO).await;
    worker.wait_for_report("the outage has outlasted every timeout", |report| {
        report.usage.polls > before.polls + failed_polls && began.elapsed() > LEASE + TIMEOUT
    });
    let report = worker.report();
    assert!(!report.is_ok);
    let (claims, lasted) = (report.usage.claims - before.claims, began.elapsed());
    assert!(claims as u64 <= 15 + 2 * lasted.as_secs(), "{claims} claims in {lasted:?}");
    assert!(ids(&worker.runs()).is_disjoint(&unknown));

    proxy.heal();
    let healed = Instant::now();
    site.drained().await;
    assert!(healed.elapsed() < TIMEOUT + LEASE + SLACK, "it resumed after {:?}", healed.elapsed());
    assert_eq!(ids(&worker.runs()), &known | &unknown);
    worker.wait_for_report("the worker is healthy", |report| report.is_ok);
}

async fn a_shutdown_in_an_outage_ends_and_says_that_an_ack_failed(backend: Backend) {
    let server = Server::start(backend);
    let (site, proxy) = (Site::at(server.url()).await, Proxy::to(server.port()));
    let mut worker = impatient(&site).set("concurrency", 1).through(&proxy, server.port()).start();
    site.task("order", Task::Hold).await.unwrap();
    let begun = worker.wait_for_run("order");
    worker.order(&Order::Stop);
    worker.wait_for_report("the worker is stopping", |report| report.is_stopping);

    proxy.swallow();
    let cut = Instant::now();
    worker.finish("order", Verdict::Succeed);
    let (report, unconfirmed) = worker.wait_until_stopped();
    assert!(cut.elapsed() < LEASE + TIMEOUT + SLACK, "it stopped after {:?}", cut.elapsed());
    assert_eq!((report.done, unconfirmed), (0, 1));

    let mut heir = site.worker("heir").start();
    assert_eq!(heir.wait_for_run("order").attempt, begun.attempt + 1);
    heir.finish("order", Verdict::Succeed);
    site.drained().await;
}
