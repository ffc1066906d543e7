//! Through PgBouncer. `DQ_TEST_PGBOUNCER` names the program.

use std::process::Command;

use dq_harness::{PgBouncer, PoolMode, PostgresServer};
use dq_postgres::Store;

use crate::support::*;

fn supports_prepared_statements() -> bool {
    let program = std::env::var("DQ_TEST_PGBOUNCER").ok().filter(|name| !name.is_empty());
    let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default());
    let mut command = Command::new(program.as_deref().unwrap_or("pgbouncer"));
    let text =
        String::from_utf8(command.env("PATH", path).arg("--version").output().unwrap().stdout).unwrap();
    let version = text.split_whitespace().nth(1).unwrap().split('.').take(2);
    Vec::from_iter(version.map(|part| part.parse::<u32>().unwrap())) >= vec![1, 21]
}

#[tokio::test]
async fn pooling_by_session_just_works() {
    let server = PostgresServer::start();
    let bouncer = PgBouncer::start(server.port(), PoolMode::Session);
    let store = builder(bouncer.url()).connect().await.unwrap();
    deliver_one(&store).await;
    assert_hints_flow(&store, &mut watch(&store).await).await;
}

#[tokio::test]
async fn pooling_by_transaction_works_with_prepared_statements_and_is_refused_without() {
    let server = PostgresServer::start();
    let start = |settings| PgBouncer::start_with(server.port(), PoolMode::Transaction, settings);
    let capable = supports_prepared_statements();

    let without: &[&str] = if capable { &["max_prepared_statements = 0"] } else { &[] };
    assert_says(
        refusal(builder(start(without).url()).poll_only().connect().await),
        "max_prepared_statements",
    );

    if capable {
        let bouncer = start(&["max_prepared_statements = 100", "default_pool_size = 2"]);
        let polling = builder(bouncer.url()).poll_only().connect().await.unwrap();
        assert!(!polling.capabilities().hints);
        for _ in 0..20 {
            deliver_one(&polling).await;
        }
        let listening = builder(bouncer.url()).listener_url(server.url()).connect().await.unwrap();
        assert_hints_flow(&polling, &mut watch(&listening).await).await;
    }
}

#[tokio::test]
async fn a_store_that_only_polls_still_hints_to_others() {
    let (listening, mut session) = fresh().await;
    let name = session.run("SELECT current_schema()").await;
    let polling = builder(dq_harness::postgres_url()).namespace(name).poll_only().connect().await.unwrap();
    assert!(listening.capabilities().hints && !polling.capabilities().hints);
    assert_hints_flow(&polling, &mut watch(&listening).await).await;
}
