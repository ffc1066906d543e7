//! What errors say.

use std::time::Duration;

use dq_harness::{PostgresServer, Proxy};
use dq_postgres::sqlx::{self, postgres::PgDatabaseError};
use dq_postgres::store::{Action, NodeUpdate, PageRequest, Remove, Shelf, StatsRequest};
use dq_postgres::{InTransaction, Queue, SchemaMode, Store};
use futures::future::join_all;

use crate::support::*;

#[tokio::test]
async fn a_call_that_meets_a_lock_says_so() {
    let (store, mut other) = fresh().await;
    put_all(&store, &[message("a", past(0))]).await;
    let running = settlements(&claim(&store, claim_of(1)).await.records, &Action::Remove);
    other.run("BEGIN; LOCK messages, topics, pauses, nodes").await;

    let (topic, page, a, stats) = (topic(), PageRequest::default(), id("a"), StatsRequest::default());
    let (one, zero, cancel) = (claim_of(1), claim_of(0), [Remove::new(id("a"))]);
    macro_rules! errors {
        ($($call:expr),* $(,)?) => { <[_; _]>::from(tokio::join!($(async { $call.await.unwrap_err() }),*)) };
    }
    for error in errors!(
        store.claim(&topic, &one),
        store.claim(&topic, &zero),
        store.settle(&topic, &running),
        store.remove(&topic, Shelf::Live, &cancel),
        store.get(&topic, Shelf::Live, &a),
        store.list(&topic, Shelf::Live, &page),
        store.stats(&topic, &stats),
        store.topics(&page),
        store.set_paused(&topic, true),
        store.nodes(&topic, &NodeUpdate::Read),
    ) {
        assert!(error.is_transient() && !error.may_have_applied(), "{error}");
        assert_says(error, "locked");
    }
}

#[tokio::test]
async fn a_call_that_waits_behind_locked_calls_says_so() {
    let (_, mut other) = fresh().await;
    let name = other.run("SELECT current_schema()").await;
    let store = builder(dq_harness::postgres_url()).namespace(name).connections_per_kind(1);
    let store = store.response_timeout(Duration::from_secs(5)).connect().await.unwrap();
    other.run("BEGIN; LOCK messages").await;
    // Each takes a second to fail, so the last ones never get the connection.
    for error in join_all((0..8).map(async |_| store.claim(&topic(), &claim_of(1)).await.unwrap_err())).await
    {
        assert_says(error, "locked");
    }
}

#[tokio::test]
async fn no_error_repeats_its_cause() {
    #[track_caller]
    fn says_once<T>(result: Result<T, impl Into<anyhow::Error>>, cause: &str) {
        let text = format!("{:#}", result.err().unwrap().into());
        assert_eq!(text.matches(cause).count(), 1, "{cause:?} in: {text}");
    }
    let server = PostgresServer::start();
    let proxy = Proxy::to(server.port());
    let url = url_of(proxy.port());
    says_once(builder(format!("{url}x")).connect().await, "does not exist");
    says_once(builder(format!("{url}?sslmode=maybe")).connect().await, "maybe");
    says_once(builder(format!("{url}?sslmode=require")).connect().await, "support");
    says_once(builder(&url).schema_mode(SchemaMode::Require).connect().await, "not installed");

    let store = builder(&url).connect().await.unwrap();
    server.psql("ALTER TABLE dq.messages ADD CONSTRAINT never CHECK (false)");
    let queue = Queue::new(store.clone());
    says_once(queue.send(&JOBS, &1).await, "violates");
    says_once(queue.send(&JOBS, &1).in_tx(&mut Session::open(&url).await.0).await, "violates");

    let rejected = store.put(&topic(), &[message("a", past(0))]).await.unwrap_err();
    let driver = rejected.driver_error().unwrap().downcast_ref::<sqlx::Error>().unwrap();
    assert_eq!(driver.as_database_error().unwrap().downcast_ref::<PgDatabaseError>().code(), "23514");

    proxy.refuse();
    let lost = store.claim(&topic(), &claim_of(1)).await;
    let cause = lost.as_ref().unwrap_err().to_string();
    says_once(lost, cause.rsplit(": ").next().unwrap());
    says_once(builder(&url).connect().await, "Connection refused");
}
