//! Many messages. These tests judge the work that is done, never the time that it takes.

use std::collections::BTreeSet;
use std::time::Duration;

use dq_core::store::{Action, Claim, MAX_BATCH, ParkedCopy, Record, Settled, Settlement, Token};
use dq_core::{AnyTopic, Cancelled, NodeId, PageRequest, Store};
use dq_system_tests::Usage;

use crate::support::*;

on_each_backend!(
    messages_that_are_all_due_at_once_drain_in_batches,
    leases_that_end_together_drain_in_batches,
    a_huge_queue_is_listed_and_discarded_in_batches,
    a_cancel_or_a_page_costs_about_the_same_at_any_depth,
);

const MANY: usize = 20_000;

#[track_caller]
fn assert_batched(usage: Usage, records: usize) {
    assert!(usage.largest <= MAX_BATCH && usage.calls <= records / 10, "{usage:?} for {records} records");
}

/// Claims every task as a worker would, and then settles each.
async fn claim_and_settle(site: &Site, count: usize, settle: impl Fn(&Record, Token) -> Settlement) {
    let (topic, token) = (TASKS.topic_name().unwrap(), Token(7));
    let claim = Claim::new(NodeId::new("gone").unwrap(), token, MAX_BATCH, HOUR);
    let mut settlements = Vec::new();
    while settlements.len() < count {
        let claimed = site.store.claim(&topic, &claim).await.unwrap().value;
        assert!(!claimed.records.is_empty() || claimed.next.is_some(), "tasks are missing");
        settlements.extend(claimed.records.iter().map(|record| settle(record, token)));
    }
    for batch in settlements.chunks(MAX_BATCH) {
        let settled = site.store.settle(&topic, batch).await.unwrap().value;
        assert!(settled.iter().all(|one| *one == Settled::Applied));
    }
}

/// Has two processes drain the tasks, with more slots than one call may fill.
async fn drain(site: &Site, tasks: &BTreeSet<String>) -> Vec<Run> {
    let mut workers = ["a", "b"].map(|name| site.worker(name).set("concurrency", 2 * MAX_BATCH).start());
    site.queue.resume(&TASKS).await.unwrap();
    site.drained().await;
    let mut runs = Vec::new();
    for worker in &mut workers {
        assert_batched(worker.stop().usage, tasks.len());
        runs.extend(worker.runs());
    }
    assert_each_ran_once(&runs, tasks);
    runs
}

async fn messages_that_are_all_due_at_once_drain_in_batches(backend: Backend) {
    let (site, tasks) = (Site::shared(backend).await, numbered("task", MANY));
    site.queue.pause(&TASKS).await.unwrap();
    let due = site.queue.now().await.unwrap();
    site.send_all(tasks.iter().map(|id| site.task(id, Task::Succeed).at(due))).await;
    assert_batched(site.store.usage(), MANY);

    assert!(drain(&site, &tasks).await.iter().all(|run| run.attempt == 1));
}

async fn leases_that_end_together_drain_in_batches(backend: Backend) {
    let (site, tasks) = (Site::shared(backend).await, numbered("task", MANY));
    site.send(&tasks, Task::Succeed, Duration::ZERO).await;
    let end_now = Action::Extend { lease: Duration::from_millis(1) };
    claim_and_settle(&site, MANY, |record, token| Settlement::new(record.id.clone(), token, end_now.clone()))
        .await;
    site.queue.pause(&TASKS).await.unwrap();

    assert!(drain(&site, &tasks).await.iter().all(|run| run.attempt == 2));
}

async fn a_huge_queue_is_listed_and_discarded_in_batches(backend: Backend) {
    let (site, tasks) = (Site::shared(backend).await, numbered("task", MANY / 2));
    site.send(&tasks, Task::Succeed, Duration::ZERO).await;
    let operator = site.reopen().await;

    let (mut listed, mut request) = (Vec::new(), PageRequest::default());
    loop {
        let page = operator.queue.list(&TASKS, &request).await.unwrap();
        assert!(page.items.len() <= request.limit);
        listed.extend(page.items.iter().map(|message| message.id().to_string()));
        let Some(cursor) = page.next else { break };
        request = request.after(cursor);
    }
    listed.sort();
    assert!(listed.iter().eq(&tasks), "{} were listed", listed.len());

    claim_and_settle(&site, tasks.len(), |record, token| {
        let copy = ParkedCopy::new(record.id.clone(), record.stamp, record.state.clone());
        Settlement::new(record.id.clone(), token, Action::Remove).with_park(copy)
    })
    .await;
    assert_eq!(operator.queue.stats(&TASKS).await.unwrap().parked, tasks.len() as u64);
    let page = operator.queue.parked(&TASKS, &PageRequest::default()).await.unwrap();
    assert!(page.items.len() == request.limit && page.next.is_some());
    let swept = operator.queue.discard_all(&TASKS).await.unwrap();
    assert_eq!((swept.done, swept.skipped), (tasks.len() as u64, 0));
    assert_batched(operator.store.usage(), tasks.len());
    site.drained().await;
}

async fn a_cancel_or_a_page_costs_about_the_same_at_any_depth(backend: Backend) {
    let server = Server::start(backend);
    let shallow = Site::at(server.url()).await;
    let (low, survivors) = costs_at_depth(&server, &shallow, 500).await;
    let (high, _) = costs_at_depth(&server, &Site::at(server.url()).await, MANY).await;
    assert!(low.iter().zip(high).all(|(&low, high)| low > 0 && high <= 3 * low), "{low:?} grew to {high:?}");

    let mut worker = shallow.worker("worker").start();
    shallow.drained().await;
    assert_each_ran_once(&worker.runs(), &survivors);
}

/// The server's work for four cancels and for a page, and the tasks that are left.
async fn costs_at_depth(server: &Server, site: &Site, depth: usize) -> ([u64; 2], BTreeSet<String>) {
    let mut tasks = numbered("task", depth);
    let past = site.queue.now().await.unwrap() - HOUR;
    let send =
        |number| site.task(&format!("task-{number}"), Task::Succeed).at(past + Duration::from_millis(number));
    site.send_all((0..depth as u64).map(send)).await;

    let cancel = async |id: &str| site.queue.cancel(&TASKS, id).await.unwrap();
    let list =
        async || assert!(site.queue.list(&TASKS, &PageRequest::default()).await.unwrap().next.is_some());
    // The first call of each kind also pays for its plans.
    cancel("unknown").await;
    list().await;

    let cancels = async {
        for id in [0, depth / 2, depth - 1].map(|number| format!("task-{number}")) {
            assert_eq!(cancel(&id).await, Cancelled::Removed);
            tasks.remove(&id);
        }
        assert_eq!(cancel("unknown").await, Cancelled::NotFound);
    };
    let costs = [server.work_for(cancels).await, server.work_for(list()).await];
    (costs, tasks)
}
