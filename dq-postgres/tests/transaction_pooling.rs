//! Through PgBouncer in transaction mode. It needs 1.21 or later: `scripts/versions pgbouncer`.

#[allow(dead_code, reason = "this test needs only some of the helpers")]
#[path = "postgres/support.rs"]
mod support;

use dq_harness::{PgBouncer, PoolMode, PostgresServer};
use dq_postgres::Store;

use crate::support::*;

fn start(server: &PostgresServer) -> PgBouncer {
    assert!(PgBouncer::supports_prepared_statements(), "name PgBouncer 1.21 or later in DQ_TEST_PGBOUNCER");
    let settings = ["max_prepared_statements = 100", "default_pool_size = 2"];
    PgBouncer::start_with(server.port(), PoolMode::Transaction, &settings)
}

#[tokio::test]
async fn pooling_by_transaction_works_with_prepared_statements() {
    let server = PostgresServer::start();
    let bouncer = start(&server);
    let polling = builder(bouncer.url()).poll_only().connect().await.unwrap();
    assert!(!polling.capabilities().hints);
    for _ in 0..20 {
        deliver_one(&polling).await;
    }
    let listening = builder(bouncer.url()).listener_url(server.url()).connect().await.unwrap();
    assert_hints_flow(&polling, &mut watch(&listening).await).await;
}

#[tokio::test]
async fn a_schema_is_upgraded_through_the_pooler() {
    let server = PostgresServer::start();
    server.psql(&version_1("dq"));
    let bouncer = start(&server);
    deliver_one(&builder(bouncer.url()).poll_only().connect().await.unwrap()).await;
    assert_eq!(server.psql("SELECT dq.dq_routines() > 1"), "t");
}
