//! Through any version of PgBouncer. `tests/transaction_pooling.rs` has what needs 1.21.

use dq_harness::{PgBouncer, PoolMode, PostgresServer};
use dq_postgres::Store;

use crate::support::*;

#[tokio::test]
async fn pooling_by_session_just_works() {
    let server = PostgresServer::start();
    let bouncer = PgBouncer::start(server.port(), PoolMode::Session);
    let store = builder(bouncer.url()).connect().await.unwrap();
    deliver_one(&store).await;
    assert_hints_flow(&store, &mut watch(&store).await).await;
}

#[tokio::test]
async fn pooling_by_transaction_is_refused_without_prepared_statements() {
    let server = PostgresServer::start();
    // Older versions have neither the support nor the setting.
    let without: &[&str] =
        if PgBouncer::supports_prepared_statements() { &["max_prepared_statements = 0"] } else { &[] };
    let bouncer = PgBouncer::start_with(server.port(), PoolMode::Transaction, without);
    assert_says(refusal(builder(bouncer.url()).poll_only().connect().await), "max_prepared_statements");
}

#[tokio::test]
async fn a_store_that_only_polls_still_hints_to_others() {
    let (listening, mut session) = fresh().await;
    let name = session.run("SELECT current_schema()").await;
    let polling = builder(dq_harness::postgres_url()).namespace(name).poll_only().connect().await.unwrap();
    assert!(listening.capabilities().hints && !polling.capabilities().hints);
    assert_hints_flow(&polling, &mut watch(&listening).await).await;
}
