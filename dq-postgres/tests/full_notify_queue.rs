//! A `NOTIFY` queue that is really full. It needs Postgres 17 or later: `scripts/versions postgresql=18`.

#[allow(dead_code, reason = "this test needs only some of the helpers")]
#[path = "postgres/support.rs"]
mod support;

use dq_harness::PostgresServer;
use dq_postgres::sqlx;

use crate::support::*;

#[tokio::test]
async fn a_full_queue_fails_no_call_and_hints_return_when_it_empties() {
    let server = PostgresServer::start_with(&["--max_notify_queue_pages=64"]);
    let store = builder(server.url()).connect().await.unwrap();
    // A listener reads no notification while its transaction is open.
    let (mut stuck, mut other) = (Session::open(&server.url()).await, Session::open(&server.url()).await);
    stuck.run("LISTEN other").await;
    stuck.run("BEGIN").await;
    let error = loop {
        let notify = sqlx::raw_sql("SELECT pg_notify('other', repeat('x', 7000))");
        if let Err(error) = notify.execute(&mut other.0).await {
            break error;
        }
    };
    assert_says(error, "too many notifications");

    make_every_hinting_call(&store).await;
    send_in_a_transaction(&store, &server.url()).await;

    stuck.run("ROLLBACK").await;
    stuck.run("UNLISTEN other").await;
    assert_hints_flow(&store, &mut watch(&store).await).await;
}
