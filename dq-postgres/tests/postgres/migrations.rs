//! Installing the schema, and living without the right to.

use dq_harness::{PostgresServer, eventually, postgres_url, unique_name};
use dq_postgres::sqlx::migrate::Migrator;
use dq_postgres::store::{NodeUpdate, PageRequest, Remove, Removed, Shelf, Stats, StatsRequest};
use dq_postgres::{SchemaMode, Store, schema_sql};
use futures::future::join_all;

use crate::support::*;

#[tokio::test]
async fn ten_start_at_once_and_one_dies_part_way() {
    let server = PostgresServer::start_with(&["-c", "default_transaction_isolation=serializable"]);
    let mut dying = Session::open(&server.url()).await;
    dying.run(format!("BEGIN; {}", schema_sql("dq").unwrap())).await;

    let starts = tokio::spawn(join_all((0..9).map(|_| builder(server.url()).connect())));
    let waiting = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted";
    eventually("nine wait for the first", || async { server.psql(waiting) == "9" }).await;
    drop(dying);

    for store in starts.await.unwrap() {
        deliver_one(&store.unwrap()).await;
    }
    assert_eq!(server.psql("SELECT dq.dq_layout()"), "1");
}

#[tokio::test]
async fn starting_on_a_current_schema_waits_for_nobody_and_loses_nothing() {
    let (store, mut other) = fresh().await;
    let name = other.run("SELECT current_schema()").await;
    put_all(&store, &[message("kept", past(0))]).await;
    // It holds the installers' lock, and a write lock on every table.
    other.run(format!("BEGIN; {}", schema_sql(&name).unwrap())).await;
    other.run("LOCK messages, parked, topics, pauses, nodes IN ROW EXCLUSIVE MODE").await;

    let second = builder(postgres_url()).namespace(name).connect().await.unwrap();
    assert_eq!(ids(&claim(&second, claim_of(10)).await.records), ["kept"]);
    deliver_one(&store).await;
}

#[tokio::test]
async fn a_newer_layout_is_refused_by_name_at_start_and_while_running() {
    let (store, mut other) = fresh().await;
    let name = other.run("SELECT current_schema()").await;
    deliver_one(&store).await;
    other
        .run("CREATE OR REPLACE FUNCTION dq_layout() RETURNS integer LANGUAGE sql IMMUTABLE AS 'SELECT 2'")
        .await;

    let cause = format!("{name:?}: it has layout version 2, and this version of dq works with 1");
    for mode in [SchemaMode::Install, SchemaMode::Require, SchemaMode::EmptyIfMissing] {
        let start = builder(postgres_url()).namespace(&name).schema_mode(mode).connect().await;
        assert_says(refusal(start), &cause);
    }
    for error in [
        store.put(&topic(), &[message("a", past(0))]).await.unwrap_err(),
        store.claim(&topic(), &claim_of(1)).await.unwrap_err(),
        store.get(&topic(), Shelf::Live, &id("a")).await.unwrap_err(),
    ] {
        assert!(!error.is_transient() && !error.may_have_applied());
        assert_says(error, &cause);
    }
}

#[tokio::test]
async fn an_application_without_ddl_rights_runs_on_the_handed_out_sql() {
    let server = PostgresServer::start();
    server.psql("SET password_encryption = 'scram-sha-256'; CREATE ROLE shop LOGIN PASSWORD 'hunter2'");
    let url = format!("postgres://shop:hunter2@127.0.0.1:{}/postgres", server.port());
    let start = |mode| builder(&url).schema_mode(mode).connect();
    assert_says(refusal(start(SchemaMode::Require).await), "\"dq\" is not installed");

    run_script(&server, &schema_sql("dq").unwrap());
    run_script(&server, &schema_sql("dq").unwrap());
    server.psql("GRANT USAGE ON SCHEMA dq TO shop");
    server.psql("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA dq TO shop");
    for mode in [SchemaMode::Require, SchemaMode::Install] {
        deliver_one(&start(mode).await.unwrap()).await;
    }

    server.psql("CREATE SCHEMA granted AUTHORIZATION shop");
    deliver_one(&builder(&url).namespace("granted").connect().await.unwrap()).await;
}

#[tokio::test]
async fn a_missing_schema_can_read_as_empty_and_is_not_created() {
    let mut session = Session::open(&postgres_url()).await;
    let (missing, foreign) = (unique_name("missing"), unique_name("foreign"));
    session.run(format!("CREATE SCHEMA \"{foreign}\"")).await;
    for name in [&missing, &foreign] {
        let settings = || builder(postgres_url()).namespace(name);
        let store = settings().schema_mode(SchemaMode::EmptyIfMissing).connect().await.unwrap();
        let (topic, page) = (topic(), PageRequest::default());
        let stats = store.stats(&topic, &StatsRequest::default()).await.unwrap();
        assert!(stats.value == Stats::default() && stats.now > past(0));
        assert_eq!(store.get(&topic, Shelf::Live, &id("a")).await.unwrap().value, None);
        assert_eq!(store.list(&topic, Shelf::Parked, &page).await.unwrap().value.items, []);
        assert!(store.topics(&page).await.unwrap().value.items.is_empty());
        assert_eq!(store.nodes(&topic, &NodeUpdate::Read).await.unwrap().value, []);
        let removed = store.remove(&topic, Shelf::Live, &[Remove::new(id("a"))]).await.unwrap();
        assert_eq!(removed.value, [Removed::Absent]);
        store.set_paused(&topic, false).await.unwrap();
        assert_says(store.set_paused(&topic, true).await.unwrap_err(), "is not installed");
        assert_says(store.put(&topic, &[message("a", past(0))]).await.unwrap_err(), "is not installed");
        let schemas = format!("SELECT count(*) FROM pg_namespace WHERE nspname = '{name}'");
        assert_eq!(session.run(schemas).await, if *name == foreign { "1" } else { "0" });

        put_all(&settings().connect().await.unwrap(), &[message("a", past(0))]).await;
        assert!(store.get(&topic, Shelf::Live, &id("a")).await.unwrap().value.is_some());
    }
}

#[tokio::test]
async fn the_applications_tables_and_migrations_are_left_alone() {
    let server = PostgresServer::start();
    let folder = tempfile::tempdir().unwrap();
    let mut session = Session::open(&server.url()).await;
    let mut migrate = async |file: &str, sql: &str| {
        std::fs::write(folder.path().join(file), sql).unwrap();
        Migrator::new(folder.path()).await.unwrap().run(&mut session.0).await.unwrap();
    };
    migrate("1_chat.sql", "CREATE SCHEMA chat; CREATE TABLE chat.messages (text text)").await;
    deliver_one(&builder(server.url()).connect().await.unwrap()).await;
    assert_says(
        refusal(builder(server.url()).namespace("chat").connect().await),
        "\"messages\" already exists",
    );
    migrate("2_orders.sql", "CREATE TABLE orders ()").await;

    assert_eq!(server.psql("SELECT version FROM _sqlx_migrations ORDER BY 1"), "1\n2");
    let tables = "SELECT tablename FROM pg_tables WHERE schemaname IN ('public', 'chat') ORDER BY 1";
    assert_eq!(server.psql(tables), "_sqlx_migrations\nmessages\norders");
}
