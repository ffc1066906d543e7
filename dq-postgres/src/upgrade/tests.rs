//! Upgrades to a made-up later release, which adds a column, a side table, a type and an index.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "tests")]

#[allow(dead_code, reason = "these tests need only some of the helpers")]
#[path = "../../tests/postgres/support.rs"]
mod support;

use dq_harness::{PgBouncer, PoolMode, PostgresServer, eventually};
use futures::future::join_all;

use self::support::*;
use super::release::{Index, Release, STEP_1, STEP_2, STEP_3, Step};
use crate::schema::Schema;
use crate::{PostgresStore, SchemaMode};

const COLUMN: Step = Step {
    sql: "ALTER TABLE @schema@.messages ADD COLUMN note text; ALTER TABLE @schema@.parked ADD COLUMN note text;",
    indexes: &[Index {
        name: "messages_note",
        table: "messages",
        definition: "(note) WHERE note IS NOT NULL",
    }],
};
const SIDE_TABLE: Step = Step {
    sql: "CREATE TABLE @schema@.notes (n bigserial PRIMARY KEY); CREATE TYPE @schema@.note AS (n bigint);",
    indexes: &[],
};
const LATER: &Release =
    &Release { steps: &[STEP_1, STEP_2, STEP_3, COLUMN, SIDE_TABLE], routines_version: 1000 };

fn current_server() -> PostgresServer {
    let server = PostgresServer::start();
    run_script(&server, &crate::schema_sql("dq").unwrap());
    server
}

async fn connect_later(url: impl AsRef<str>) -> PostgresStore {
    builder(url).connect_as(LATER).await.unwrap()
}

fn run_by_hand(server: &PostgresServer) {
    let schema = Schema::new("dq").unwrap();
    for statement in [LATER.install_sql(&schema, "60s")].into_iter().chain(LATER.concurrent_sql(&schema)) {
        run_script(server, &statement);
    }
}

/// Each form of the later release's index, and whether it is valid.
fn indexes(server: &PostgresServer) -> String {
    server.psql(
        "SELECT indexrelid::regclass, indisvalid FROM pg_index WHERE indexrelid::regclass::text ~ '_note'",
    )
}

async fn until_the_index_is_valid(server: &PostgresServer) {
    eventually("the index is valid", || async { indexes(server) == "dq.messages_note|t" }).await;
}

/// An old snapshot, which a concurrent build waits for, and which locks no table.
async fn hold_builds(server: &PostgresServer) -> Session {
    let mut reader = Session::open(&server.url()).await;
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await;
    reader
}

/// The process of the one build that is running, once it waits for an old snapshot.
async fn held_build(server: &PostgresServer) -> String {
    let builds =
        || server.psql("SELECT pid FROM pg_stat_progress_create_index WHERE phase ~ 'old snapshots'");
    eventually("a build waits", || async { !builds().is_empty() }).await;
    builds()
}

#[tokio::test]
async fn ten_instances_upgrade_under_load_and_rewrite_nothing() {
    let server = current_server();
    let working = builder(server.url()).schema_mode(SchemaMode::Require).connect().await.unwrap();
    server.psql(
        "INSERT INTO dq.messages (topic, id, due, stamp, batch, state, body)
         SELECT 'other', n, n, n, 0, '', n::text::bytea FROM generate_series(1, 20000) AS n",
    );
    let contents =
        "SELECT pg_relation_filenode('dq.messages'), count(*), sum(hashtext(concat(xmin, id, body)))
                    FROM dq.messages WHERE topic = 'other'";
    let before = server.psql(contents);

    let is_done = std::cell::Cell::new(false);
    let load = async {
        while !is_done.get() {
            deliver_one(&working).await;
        }
    };
    let upgrade = async {
        let _stores = join_all((0..10).map(|_| connect_later(server.url()))).await;
        until_the_index_is_valid(&server).await;
        is_done.set(true);
    };
    tokio::join!(load, upgrade);
    assert_eq!(server.psql(contents), before);
    assert_eq!(server.psql("SELECT dq.dq_step(), dq.dq_routines(), dq.dq_layout()"), "5|1000|1");
    assert!(!server.log().contains("deadlock detected"), "{}", server.log());
}

#[tokio::test]
async fn a_step_that_cannot_lock_its_table_holds_up_nobody_and_runs_later() {
    let server = current_server();
    let mut dump = Session::open(&server.url()).await;
    dump.run("BEGIN; LOCK dq.parked IN ACCESS SHARE MODE").await;
    let (warnings, _guard) = Warnings::capture();
    let store = connect_later(server.url()).await;

    // Calls fail if they wait a second for a lock, so these show that the step keeps letting go of `messages`.
    let retrying = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    for _ in 0..3 {
        eventually("it tries again", || async { server.psql(retrying) == "1" }).await;
        deliver_one(&store).await;
    }
    assert_eq!(server.psql("SELECT to_regclass('dq.notes'), dq.dq_step()"), "|3");
    dump.run("COMMIT").await;
    until_the_index_is_valid(&server).await;
    let [warning] = &warnings.lines()[..] else { panic!("{:?}", warnings.lines()) };
    assert_says(warning, "locked");
}

#[tokio::test]
async fn connecting_waits_for_no_index_and_a_killed_build_is_done_again() {
    let mut server = current_server();
    let _reader = hold_builds(&server).await;
    let store = connect_later(server.url()).await;
    let first = held_build(&server).await;
    deliver_one(&connect_later(server.url()).await).await;

    // The build's session is killed, and its instance starts again by dropping what was left.
    server.psql(&format!("SELECT pg_terminate_backend({first})"));
    eventually("it builds again", || async { held_build(&server).await != first }).await;

    // The instance and the server are killed.
    drop(store);
    server.restart();
    assert_eq!(indexes(&server), "dq.messages_note|f");
    let _store = connect_later(server.url()).await;
    until_the_index_is_valid(&server).await;
}

#[tokio::test]
async fn a_build_whose_instance_has_gone_is_left_to_finish() {
    let server = current_server();
    let mut reader = hold_builds(&server).await;
    let gone = connect_later(server.url()).await;
    held_build(&server).await;
    let index = || server.psql("SELECT 'dq.messages_note'::regclass::oid");
    let first = index();
    drop(gone);

    let _store = connect_later(server.url()).await;
    eventually("the build is noticed", || async { server.log().contains("ERROR:  another session") }).await;
    reader.run("COMMIT").await;
    until_the_index_is_valid(&server).await;
    assert_eq!(index(), first);
}

#[tokio::test]
async fn a_build_is_free_of_the_roles_timeouts_and_works_through_a_pooler() {
    let server = current_server();
    server.psql("ALTER ROLE postgres SET lock_timeout = '1ms'");
    let mut reader = hold_builds(&server).await;
    let store = connect_later(server.url()).await;
    let build = held_build(&server).await;
    assert_eq!(held_build(&server).await, build);
    reader.run("COMMIT").await;
    until_the_index_is_valid(&server).await;
    drop(store);

    server.psql("SET lock_timeout = 0; ALTER ROLE postgres RESET ALL; DROP INDEX dq.messages_note");
    let bouncer = PgBouncer::start(server.port(), PoolMode::Session);
    let _store = connect_later(bouncer.url()).await;
    until_the_index_is_valid(&server).await;
}

#[tokio::test]
async fn the_handed_out_sql_goes_on_from_wherever_it_was_killed() {
    let server = current_server();
    let invalidate = "UPDATE pg_index SET indisvalid = false WHERE indexrelid = 'dq.messages_note'::regclass";
    let retire = format!("{invalidate}; ALTER INDEX dq.messages_note RENAME TO messages_note_invalid");
    for left_by_a_kill in ["SELECT", "SELECT", "DROP INDEX dq.messages_note", invalidate, &retire] {
        server.psql(left_by_a_kill);
        run_by_hand(&server);
        assert_eq!(indexes(&server), "dq.messages_note|t");
    }
}

#[tokio::test]
async fn only_missing_steps_run_and_a_new_schema_is_complete_at_once() {
    let server = PostgresServer::start();
    let schema = Schema::new("dq").unwrap();
    run_script(
        &server,
        &Release { steps: &[STEP_1, STEP_2, STEP_3, COLUMN], routines_version: 999 }
            .install_sql(&schema, "1s"),
    );
    assert_eq!(indexes(&server), "dq.messages_note|t");
    run_by_hand(&server);
    assert_eq!(server.psql("SELECT dq.dq_step(), count(*) FROM dq.notes"), "5|0");
}

#[tokio::test]
async fn a_later_schema_is_used_as_it_is_even_without_an_index_of_ours() {
    let server = current_server();
    run_by_hand(&server);
    server.psql("DROP INDEX dq.messages_note");
    let (warnings, _guard) = Warnings::capture();
    let earlier = &Release { steps: &[STEP_1, STEP_2, STEP_3, COLUMN], routines_version: 999 };
    let store = builder(server.url()).connect_as(earlier).await.unwrap();
    deliver_one(&store).await;
    assert!(store.inner.upgrade.task.lock().is_none() && warnings.lines().is_empty());
    assert_eq!(server.psql("SELECT dq.dq_step(), dq.dq_routines()"), "5|1000");
}

#[tokio::test]
async fn a_missing_index_is_one_warning_where_ddl_is_not_allowed() {
    let server = current_server();
    let url = add_role_without_ddl(&server);
    run_script(&server, &LATER.install_sql(&Schema::new("dq").unwrap(), "1s"));
    for mode in [SchemaMode::Require, SchemaMode::Install] {
        let (warnings, _guard) = Warnings::capture();
        let store = builder(&url).schema_mode(mode).connect_as(LATER).await.unwrap();
        eventually("it warns", || async { !warnings.lines().is_empty() }).await;
        deliver_one(&store).await;
        assert_eq!((warnings.lines().len(), indexes(&server)), (1, String::new()));
    }
}

#[tokio::test]
async fn what_is_new_gets_the_owner_and_the_grants_of_what_was_there() {
    let server = PostgresServer::start();
    server
        .psql("CREATE ROLE \"The Owner\"; CREATE ROLE reader; CREATE SCHEMA dq AUTHORIZATION \"The Owner\"");
    server.psql(&format!("SET ROLE \"The Owner\"; {}", version_1("dq")));
    let url = add_role_without_ddl(&server);
    server.psql(
        "GRANT SELECT ON dq.messages TO reader WITH GRANT OPTION; GRANT REFERENCES ON dq.messages TO PUBLIC",
    );
    server.psql("REVOKE EXECUTE ON ALL ROUTINES IN SCHEMA dq FROM PUBLIC");
    run_by_hand(&server);

    let owners = "SELECT relowner::regrole FROM pg_class WHERE relnamespace = 'dq'::regnamespace
        UNION SELECT typowner FROM pg_type WHERE typnamespace = 'dq'::regnamespace
        UNION SELECT proowner FROM pg_proc WHERE pronamespace = 'dq'::regnamespace";
    assert_eq!(server.psql(owners), "\"The Owner\"");
    let grants = |table| {
        server
            .psql(&format!("SELECT unnest(relacl)::text FROM pg_class WHERE relname = '{table}' ORDER BY 1"))
    };
    assert_eq!(grants("notes"), grants("messages"));
    let routine_grants = "SELECT count(DISTINCT proacl::text), count(*) - count(proacl) FROM pg_proc
                          WHERE pronamespace = 'dq'::regnamespace";
    assert_eq!(server.psql(routine_grants), "1|0");
    Session::open(&url).await.run("INSERT INTO dq.notes DEFAULT VALUES").await;
    deliver_one(&builder(&url).schema_mode(SchemaMode::Require).connect_as(LATER).await.unwrap()).await;
}
