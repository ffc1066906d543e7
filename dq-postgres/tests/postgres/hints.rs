//! Which hints are left out, and what happens when one fails.

use std::time::Duration;

use dq_harness::PostgresServer;
use dq_postgres::Store;
use dq_postgres::store::{Hint, PutResult, Remove, Shelf, When};

use crate::support::*;

#[tokio::test]
async fn a_hint_is_left_out_only_behind_a_row_that_has_yet_to_fall_due() {
    let (store, _) = fresh().await;
    put_all(&store, &[message("overdue", past(0))]).await;
    let mut hints = watch(&store).await;
    let send = async |name, due| {
        let mut put = message(name, past(0));
        put.due = due;
        match store.put(&topic(), &[put]).await.unwrap().value[..] {
            [PutResult::Created { due }] => due,
            ref other => panic!("{other:?}"),
        }
    };
    let first = send("first", When::After(Duration::from_secs(9))).await;
    send("behind", When::At(first + Duration::from_millis(2))).await;
    send("level", When::At(first)).await;
    store.remove(&topic(), Shelf::Live, &[Remove::new(id("first")), Remove::new(id("level"))]).await.unwrap();
    let last = send("last", When::At(first + Duration::from_millis(1))).await;

    let mut heard = Vec::new();
    while heard.last() != Some(&last) {
        match next_hint(&mut hints).await {
            Hint::Due(due) if due >= first => heard.push(due),
            _ => {}
        }
    }
    assert_eq!(heard, [first, first, last]);
}

#[tokio::test]
async fn a_hint_that_is_refused_fails_no_call_and_no_transaction() {
    let server = PostgresServer::start();
    server.psql(
        "SET password_encryption = 'scram-sha-256'; CREATE ROLE shop LOGIN PASSWORD 'hunter2';
         CREATE SCHEMA dq AUTHORIZATION shop; REVOKE EXECUTE ON FUNCTION pg_notify FROM PUBLIC",
    );
    let url = format!("postgres://shop:hunter2@127.0.0.1:{}/postgres", server.port());
    let store = builder(&url).connect().await.unwrap();
    make_every_hinting_call(&store).await;
    send_in_a_transaction(&store, &url).await;
}

/// A server on which a transaction that notifies fails at its commit, as it does when the `NOTIFY` queue is full.
/// Before Postgres 17 that takes 8 GB; `tests/full_notify_queue.rs` fills a real queue.
fn failing_at_commit(reported_usage: f64) -> PostgresServer {
    let server = PostgresServer::start();
    server.psql(&format!(
        "CREATE TABLE public.no_room (n integer UNIQUE INITIALLY DEFERRED);
         ALTER FUNCTION pg_notify RENAME TO real_notify;
         CREATE FUNCTION pg_catalog.pg_notify(text, text) RETURNS void LANGUAGE sql
             AS 'INSERT INTO public.no_room VALUES (1), (1)';
         ALTER FUNCTION pg_notification_queue_usage RENAME TO real_usage;
         CREATE FUNCTION pg_catalog.pg_notification_queue_usage() RETURNS float8 LANGUAGE sql
             AS 'SELECT {reported_usage}::float8'"
    ));
    server
}

#[tokio::test]
async fn a_queue_that_is_reported_full_fails_no_call_and_no_transaction() {
    let server = failing_at_commit(1.0);
    let store = builder(server.url()).connect().await.unwrap();
    make_every_hinting_call(&store).await;
    send_in_a_transaction(&store, &server.url()).await;
    assert!(!server.log().contains("no_room"), "a hint was tried");
}

#[tokio::test]
async fn a_hint_that_fails_at_its_commit_fails_no_call() {
    let server = failing_at_commit(0.0);
    make_every_hinting_call(&builder(server.url()).connect().await.unwrap()).await;
    assert_says(server.log(), "no_room");
}
