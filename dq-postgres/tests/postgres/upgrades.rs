//! Upgrading the first release's schema, and working without the upgrade. `src/upgrade/tests.rs` has table steps.

use dq_harness::{PostgresServer, eventually, postgres_url, unique_name};
use dq_postgres::store::{PageRequest, Shelf};
use dq_postgres::{PostgresStore, SchemaMode, Store, schema_sql};
use futures::future::join_all;

use crate::support::*;

/// Changes whenever a routine is replaced.
const ROUTINE_WRITES: &str =
    "SELECT string_agg(xmin::text, ' ' ORDER BY oid) FROM pg_proc WHERE pronamespace = 'dq'::regnamespace";

fn released_server() -> PostgresServer {
    let server = PostgresServer::start();
    server.psql(&version_1("dq"));
    server
}

/// Whether the store calls the current routines, of which only those give a tiebreak.
async fn uses_current_routines(store: &PostgresStore) -> bool {
    put_all(store, &[message("probe", past(0))]).await;
    claim(store, claim_of(0)).await.tiebreak != 0
}

#[tokio::test]
async fn an_upgraded_schema_has_all_that_a_new_one_has() {
    let server = PostgresServer::start();
    let describe = "
        SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = 'dq'::regnamespace
            AND proname NOT IN ('first_free', 'hint_due', 'write') -- only routines of version 1 called these
        UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = 'dq'
        UNION ALL
        SELECT concat_ws(' ', relname, reloptions, relreplident, attnum, attname, atttypid::regtype, attcollation,
                         attnotnull, pg_get_expr(adbin, adrelid))
        FROM pg_class AS c JOIN pg_attribute ON attrelid = c.oid
        LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum) WHERE relnamespace = 'dq'::regnamespace
        ORDER BY 1";
    run_script(&server, &schema_sql("dq").unwrap());
    let new = server.psql(describe);
    server.psql(&format!("DROP SCHEMA dq CASCADE; {}", version_1("dq")));
    upgrade_by_hand(&server);
    assert_eq!(server.psql(describe), new);
}

#[tokio::test]
async fn released_statements_stay_prepared_through_an_upgrade_and_get_its_fixes() {
    let server = released_server();
    let mut session = Session::open(&server.url()).await;
    let mut run_all = async || {
        // As the first release sends them, with the arguments written out.
        let mut shapes = Vec::new();
        for statement in [
            "CALL dq.put(dq.clock(1), 'jobs', '{a}', '{1}', '{f}', '{1}', '{s}', '{b}', '{a}', NULL, NULL, NULL, 1, 0)",
            "CALL dq.look(dq.clock(1), 'jobs', 'here')",
            "CALL dq.claim(dq.clock(1), 'jobs', 'here', 7, 1, 1000, 60000000, false, false, 0)",
            "SELECT * FROM dq.clock(1) LEFT JOIN dq.get_messages('jobs', 'a') ON true",
            "SELECT * FROM dq.clock(1) LEFT JOIN dq.list_messages('jobs', -1, 0, '', 9, 1000) ON true",
            "SELECT * FROM dq.stats(dq.clock(1), 'jobs', 9, 9)",
            "SELECT dq.clock(1), dq.list_topics('', 9) AS topics",
            "CALL dq.settle(dq.clock(1), 'jobs', true, '{a}', '{7}', '{r}', NULL, NULL, NULL, NULL, '{k}', '{2}', '{s}')",
            "SELECT * FROM dq.clock(1) LEFT JOIN dq.get_parked('jobs', 'k') ON true",
            "SELECT * FROM dq.clock(1) LEFT JOIN dq.list_parked('jobs', -1, 0, '', 9, 1000) ON true",
            "CALL dq.remove_parked(dq.clock(1), 'jobs', '{k}', NULL, NULL, NULL, 1, 0)",
            "SELECT * FROM dq.put_in_transaction(
                dq.clock(1), 'jobs', '{a}', '{1}', '{f}', '{1}', '{s}', '{b}', '{a}', NULL, NULL, NULL)",
            "SELECT * FROM dq.remove_in_transaction(dq.clock(1), 'jobs', 'a', NULL, NULL, NULL)",
            "CALL dq.remove_messages(dq.clock(1), 'jobs', '{a}', NULL, NULL, NULL, 1, 0)",
            "CALL dq.set_paused(dq.clock(1), 'jobs', false)",
            "CALL dq.update_nodes(dq.clock(1), 'jobs', 'here', 'data', 60000000)",
        ] {
            use dq_postgres::sqlx::{Column, Row};
            let row = dq_postgres::sqlx::query(statement).fetch_one(&mut session.0).await.unwrap();
            let is_time = |name: &str| ["now_us", "clock", "batch", "lease_end", "due"].contains(&name);
            shapes.extend(row.columns().iter().map(|column| {
                let value = row.try_get_raw(column.ordinal()).unwrap().as_bytes().ok().map(<[u8]>::to_vec);
                (statement, format!("{column:?}"), value.filter(|_| !is_time(column.name())))
            }));
        }
        shapes
    };
    let before = run_all().await;
    builder(server.url()).connect().await.unwrap();
    assert_eq!(run_all().await, before);

    // A transaction that stays open stands in for a reply that is not read.
    for read in [
        "get_messages('jobs', 'a')",
        "list_parked('jobs', -1, 0, '', 9, 1000)",
        "stats(0, 'jobs', 9, 9)",
        "list_topics('', 9)",
    ] {
        let locks = "SELECT count(*) FROM pg_locks JOIN pg_class AS c ON c.oid = relation
                     WHERE pid = pg_backend_pid() AND relnamespace = 'dq'::regnamespace AND relkind = 'r'";
        session.run(format!("BEGIN; SELECT dq.{read}::text")).await;
        assert_eq!(session.run(locks).await, "0", "{read}");
        session.run("COMMIT").await;
    }
}

#[tokio::test]
async fn ten_upgrade_at_once_and_one_dies_part_way() {
    let server = PostgresServer::start_with(&["-c", "default_transaction_isolation=serializable"]);
    server.psql(&version_1("dq"));
    let mut dying = Session::open(&server.url()).await;
    dying.run(format!("BEGIN; {}", schema_sql("dq").unwrap())).await;

    // None waits for long, although the first has the tables locked.
    let stores = join_all((0..9).map(async |_| builder(server.url()).connect().await.unwrap())).await;
    drop(dying);
    for store in &stores {
        deliver_one(store).await;
    }
    for store in &stores {
        eventually("the store uses the upgrade", || uses_current_routines(store)).await;
    }
}

#[tokio::test]
async fn nobody_undoes_or_repeats_an_upgrade() {
    for later in ["", "dq_step", "dq_routines"] {
        let server = released_server();
        upgrade_by_hand(&server);
        if !later.is_empty() {
            server.psql(&format!(
                "CREATE OR REPLACE FUNCTION dq.{later}() RETURNS integer LANGUAGE sql AS 'SELECT 999'"
            ));
        }
        let (written, (warnings, _guard)) = (server.psql(ROUTINE_WRITES), Warnings::capture());
        server.psql(&version_1("dq"));
        run_script(&server, &schema_sql("dq").unwrap());
        for mode in [SchemaMode::Install, SchemaMode::Require] {
            deliver_one(&builder(server.url()).schema_mode(mode).connect().await.unwrap()).await;
        }
        assert_eq!((server.psql(ROUTINE_WRITES), warnings.lines()), (written, vec![]), "{later}");
    }
}

#[tokio::test]
async fn without_ddl_a_store_warns_once_works_and_notices_the_upgrade() {
    for (mode, why) in
        [(SchemaMode::Require, "SchemaMode::Require"), (SchemaMode::Install, "only the role postgres")]
    {
        let server = released_server();
        let url = add_role_without_ddl(&server);
        let (written, (warnings, _guard)) = (server.psql(ROUTINE_WRITES), Warnings::capture());
        let store = builder(&url).schema_mode(mode).connect().await.unwrap();
        make_every_hinting_call(&store).await;
        assert!(!uses_current_routines(&store).await);
        assert_eq!(server.psql(ROUTINE_WRITES), written);

        run_script(&server, &schema_sql("dq").unwrap());
        eventually("the store uses the upgrade", || uses_current_routines(&store)).await;
        let [warning] = &warnings.lines()[..] else { panic!("{:?}", warnings.lines()) };
        assert_says(warning, "dq schema --namespace=dq");
        assert_says(warning, why);
        assert!(!warning.contains("hunter2"));
    }
}

#[tokio::test]
async fn a_tool_neither_upgrades_nor_warns() {
    let server = released_server();
    let (written, (warnings, _guard)) = (server.psql(ROUTINE_WRITES), Warnings::capture());
    let store = builder(server.url()).schema_mode(SchemaMode::EmptyIfMissing).connect().await.unwrap();
    assert_eq!(store.list(&topic(), Shelf::Live, &PageRequest::default()).await.unwrap().value.items, []);
    assert_eq!((server.psql(ROUTINE_WRITES), warnings.lines()), (written, vec![]));
}

#[tokio::test]
async fn a_running_store_survives_a_restore_of_the_older_schema() {
    let name = unique_name("restored");
    let store = builder(postgres_url()).namespace(&name).connect().await.unwrap();
    deliver_one(&store).await;
    Session::open(&postgres_url())
        .await
        .run(format!("DROP SCHEMA {name} CASCADE; {}", version_1(&name)))
        .await;

    let error = store.claim(&topic(), &claim_of(1)).await.unwrap_err();
    assert!(error.is_transient() && !error.may_have_applied(), "{error}");
    deliver_one(&store).await;
    eventually("it has upgraded again", || uses_current_routines(&store)).await;
}

#[tokio::test]
async fn the_handed_out_sql_leaves_its_transactions_settings_alone() {
    let name = unique_name("settings");
    let mut session = Session::open(&postgres_url()).await;
    session.run(version_1(&name)).await;
    session.run(format!("BEGIN; SET LOCAL lock_timeout = '7s'; {}", schema_sql(&name).unwrap())).await;
    let settings = "SELECT current_setting('lock_timeout') || current_setting('check_function_bodies')";
    assert_eq!(session.run(settings).await, "7son");
}
