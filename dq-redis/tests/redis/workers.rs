//! A worker and a sender that carry on while their server goes away or moves.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use dq_harness::{RedisCluster, RedisSentinel, RedisServer, eventually};
use dq_redis::{Channel, Delivery, Queue, RedisStore, Topic};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::support::{cluster_url, other_primary, private, sentinel_url};

const JOBS: Topic<u32> = Topic::new("t");
const SLOTS: usize = 4;
const BACKLOG: u32 = 20;

/// What a fault promises for the sends that are acknowledged while it happens.
#[derive(PartialEq)]
enum Meanwhile {
    Kept,
    MayBeUndone,
}

/// Lets `fault` strike with handlers running, a backlog waiting and sends under way, and waits for them all.
async fn carries_on(url: String, meanwhile: Meanwhile, fault: impl FnOnce()) {
    let queue = Queue::new(RedisStore::connect(url).await.unwrap());
    let (handled, over) = (Arc::new(Mutex::new(HashSet::new())), CancellationToken::new());
    let handler = {
        let (handled, over) = (Arc::clone(&handled), over.clone());
        move |job: Delivery<u32>| async move {
            over.cancelled().await;
            handled.lock().insert(*job);
            Ok(())
        }
    };
    let route = JOBS.handle(handler).concurrency(SLOTS).lease(Duration::from_secs(2));
    let worker = queue.worker().route(route).start().await.unwrap();

    let mut owed: HashSet<_> = (0..BACKLOG).collect();
    for job in &owed {
        queue.send(&JOBS, job).await.unwrap();
    }
    eventually("every slot is busy", || async { queue.stats(&JOBS).await.unwrap().running == SLOTS as u64 })
        .await;

    let sender = tokio::spawn(keep_sending(queue.clone(), over.clone()));
    tokio::task::block_in_place(fault);
    over.cancel();
    let acknowledged = sender.await.unwrap();
    if meanwhile == Meanwhile::Kept {
        owed.extend(acknowledged);
    }
    let last = || queue.send(&JOBS, &u32::MAX).id("last").after(Duration::from_millis(100));
    eventually("a send goes through", || async { last().await.is_ok() }).await;
    owed.insert(u32::MAX);

    eventually("every message was handled", || async { handled.lock().is_superset(&owed) }).await;
    eventually("the topic is empty and the worker healthy", || async {
        let Ok(stats) = queue.stats(&JOBS).await else { return false };
        [stats.waiting, stats.due, stats.running, stats.parked] == [0; 4] && worker.health().is_ok()
    })
    .await;
    worker.shutdown().await;
}

/// Gives the jobs whose sends were acknowledged.
async fn keep_sending(queue: Queue, until: CancellationToken) -> Vec<u32> {
    let mut acknowledged = Vec::new();
    for job in (BACKLOG..).take_while(|_| !until.is_cancelled()) {
        if queue.send(&JOBS, &job).await.is_ok() {
            acknowledged.push(job);
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    acknowledged
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn through_a_restart() {
    let mut server = RedisServer::start();
    carries_on(server.url(), Meanwhile::Kept, || server.restart()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn through_the_death_of_a_sentinel_primary() {
    let mut set = RedisSentinel::start();
    carries_on(sentinel_url(&set.sentinels()), Meanwhile::MayBeUndone, || {
        set.kill_primary();
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn through_the_death_of_a_cluster_primary_that_was_the_only_seed() {
    let mut cluster = RedisCluster::start();
    let slot = cluster.slot_of("t");
    let seed = cluster.node(cluster.primary_of(slot)).address();
    carries_on(cluster_url(&[seed]), Meanwhile::MayBeUndone, || {
        cluster.kill_primary_of(slot);
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn through_a_planned_cluster_failover_and_a_slot_migration() {
    let cluster = RedisCluster::start();
    let slot = cluster.slot_of("t");
    carries_on(cluster_url(&cluster.addresses()), Meanwhile::Kept, || {
        cluster.fail_over(slot);
        cluster.wait_until_whole();
    })
    .await;
    carries_on(cluster_url(&cluster.addresses()), Meanwhile::Kept, || {
        let heir = other_primary(&cluster, slot);
        cluster.begin_migration(slot, heir);
        while cluster.move_keys(slot, heir, 1) > 0 {}
        cluster.finish_migration(slot, heir);
    })
    .await;
}

#[tokio::test]
async fn a_full_server_drains_broadcasts_to_every_worker() {
    const NEWS: Channel<u32> = Channel::new("t");
    let (server, store) = private().await;
    let queue = Queue::new(store);
    queue.pause(&NEWS).await.unwrap();
    for news in 0..BACKLOG {
        queue.broadcast(&NEWS, &news).everywhere().await.unwrap();
    }
    server.cli(&["CONFIG", "SET", "maxmemory", "1"]);

    let (heard, mut workers) = (Arc::new(Mutex::new(HashSet::new())), Vec::new());
    for listener in 0..2 {
        let heard = Arc::clone(&heard);
        let route = NEWS.listen(move |news| async move {
            heard.lock().insert((listener, *news));
            Ok(())
        });
        workers.push(queue.worker().route(route).start().await.unwrap());
    }
    queue.resume(&NEWS).await.unwrap();
    eventually("both heard everything", || async { heard.lock().len() == 2 * BACKLOG as usize }).await;
    assert!(queue.broadcast(&NEWS, &0).everywhere().await.is_err(), "sends are still refused");
}
