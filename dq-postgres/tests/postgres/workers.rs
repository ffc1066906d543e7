//! A whole queue through its server's troubles.

use std::collections::BTreeSet;

use dq_harness::{PgBouncer, PoolMode, PostgresServer, Proxy, eventually};
use dq_postgres::{PostgresStore, Queue};

use crate::support::*;

/// Sends as an application would while the server comes back, and waits for the delivery.
async fn send_and_receive(queue: &Queue, consumer: &mut Consumer, job: u32) {
    eventually("a send succeeds", || async { queue.send(&JOBS, &job).id(job).await.is_ok() }).await;
    while consumer.next().await != job {}
}

#[tokio::test]
async fn a_worker_carries_on_through_a_restart() {
    let mut server = PostgresServer::start();
    let queue = Queue::new(PostgresStore::connect(server.url()).await.unwrap());
    let mut consumer = Consumer::start(&queue).await;
    let mut missing = BTreeSet::from_iter(0..500);
    for sent in queue.send_all(missing.iter().map(|job| queue.send(&JOBS, job))).await {
        sent.unwrap();
    }
    missing.remove(&consumer.next().await);

    server.kill();
    eventually("the worker shows the outage", || async { !consumer.worker.health().is_ok() }).await;
    server.restart();
    while !missing.is_empty() {
        missing.remove(&consumer.next().await);
    }
    send_and_receive(&queue, &mut consumer, 1000).await;
    eventually("the worker is well", || async { consumer.worker.health().is_ok() }).await;
    eventually("all are acknowledged", || async { server.psql("SELECT count(*) FROM dq.messages") == "0" })
        .await;
}

#[tokio::test]
async fn a_worker_resumes_after_refused_and_swallowed_connections() {
    let server = PostgresServer::start();
    let proxy = Proxy::to(server.port());
    let sender = Queue::new(builder(server.url()).connect().await.unwrap());
    let mut consumer =
        Consumer::start(&Queue::new(PostgresStore::connect(url_of(proxy.port())).await.unwrap())).await;
    for (job, fault) in [(1, Proxy::refuse as fn(&Proxy)), (2, Proxy::swallow)] {
        fault(&proxy);
        sender.send(&JOBS, &job).await.unwrap();
        eventually("the worker shows the outage", || async { !consumer.worker.health().is_ok() }).await;
        proxy.heal();
        while consumer.next().await != job {}
        eventually("the worker is well", || async { consumer.worker.health().is_ok() }).await;
    }
}

#[tokio::test]
async fn polls_deliver_where_no_hint_can() {
    let server = PostgresServer::start();
    let bouncer = PgBouncer::start(server.port(), PoolMode::Session);
    let proxy = Proxy::to(server.port());
    let deaf = builder(server.url()).listener_url(url_of(proxy.port())).connect().await.unwrap();
    proxy.swallow();
    for store in [deaf, builder(bouncer.url()).poll_only().namespace("polled").connect().await.unwrap()] {
        let queue = Queue::new(store);
        let mut consumer = Consumer::start(&queue).await;
        for job in 0..2 {
            send_and_receive(&queue, &mut consumer, job).await;
        }
    }
}
