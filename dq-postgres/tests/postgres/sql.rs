//! `send` and `cancel` in SQL.

use std::time::{Duration, UNIX_EPOCH};

use dq_harness::PostgresServer;
use dq_postgres::sqlx::{self, AssertSqlSafe};
use dq_postgres::store::{Hint, Shelf};
use dq_postgres::{DeliveryOutcome, Priority, Queue, Raw, Store, Topic};

use crate::support::*;

const TEXTS: Topic<Vec<u8>, Raw> = Topic::new("jobs");

#[tokio::test]
async fn it_stores_the_same_as_the_library() {
    let (store, mut session) = fresh().await;
    let (queue, long) = (Queue::new(store.clone()), "é".repeat(100));
    let send = |payload: &[u8]| {
        queue.send(&TEXTS, &payload.into()).id("rust").at(UNIX_EPOCH + Duration::from_micros(1500))
    };
    for (arguments, same) in [
        ("'{\"a\": \"é\"}'".into(), send("{\"a\": \"é\"}".as_bytes())),
        ("''::varchar".into(), send(b"")),
        (r"'\x00ff'::bytea".into(), send(b"\0\xff")),
        ("17".into(), send(b"17")),
        ("to_jsonb('x'::text)".into(), send(b"\"x\"")),
        ("ROW(1, ARRAY[true])".into(), send(b"{\"f1\":1,\"f2\":[true]}")),
        ("1, \"group\" => 'é'".into(), send(b"1").group("é")),
        ("1, priority => 'HIGH'".into(), send(b"1").priority(Priority::High)),
        (
            "1, expires_after => '1 day 0.0001 s'".into(),
            send(b"1").expires_after(HOUR * 24 + Duration::from_micros(100)),
        ),
        (
            format!("1, headers => '{{\"b\": \"\", \"aa\": \"{long}\"}}', expires_after => '1s'"),
            send(b"1").header("b", "").header("aa", &long).expires_after(Duration::from_secs(1)),
        ),
    ] {
        same.await.unwrap();
        session
            .run(format!(
                "SELECT send('jobs', {arguments}, id => 'sql', due => '1970-01-01 00:00:00.0015Z')::text"
            ))
            .await;
        let mut stored = Vec::new();
        for name in ["sql", "rust"] {
            let record = store.get(&topic(), Shelf::Live, &id(name)).await.unwrap().value.unwrap();
            stored.push((record.due, record.group().cloned(), record.priority(), record.body, record.state));
        }
        assert_eq!(stored[0], stored[1], "{arguments}");
    }
}

#[tokio::test]
async fn it_gives_the_librarys_results() {
    let (store, mut session) = fresh().await;
    let queue = Queue::new(store.clone());
    let history = dq_postgres::store::HistoryUpdate::Declare(dq_postgres::Retention::new(HOUR, 10));
    store.history(&topic(), &history).await.unwrap();
    session.run("SET TIME ZONE UTC").await;
    for (call, is_claimed, expected) in [
        (
            "send('jobs', 1, 'a', '9999-12-31 23:59:59.999')",
            false,
            "(a,\"9999-12-31 23:59:59.999+00\",created,f)",
        ),
        ("send('jobs', 2, 'a', '-infinity')", false, "(a,\"1970-01-01 00:00:00+00\",replaced,f)"),
        ("send('jobs', 3, 'a', if_absent => true)", false, "(a,\"1970-01-01 00:00:00+00\",kept,f)"),
        ("send('jobs', 4, 'a', 'epoch')", true, "(a,\"1970-01-01 00:00:00+00\",replaced,t)"),
        ("cancel('jobs', 'a')", true, "(cancelled,t)"),
        ("cancel('jobs', 'a')", false, "(not-found,f)"),
    ] {
        if is_claimed {
            takes(&store, &["a"]).await;
        }
        assert_eq!(session.run(format!("SELECT {call}::text")).await, expected);
    }
    assert_eq!(queue.history(&JOBS, "a").await.unwrap()[0].outcome, DeliveryOutcome::Cancelled);

    let ids = "SELECT count(DISTINCT id) FROM generate_series(1, 500) AS n, send('jobs', n) WHERE id ~ '^[0-9a-z]{22}$'";
    assert_eq!(session.run(ids).await, "500");
    let (of_sql, of_rust) =
        (session.run("SELECT max(id) FROM messages").await, queue.send(&JOBS, &1).await.unwrap().id);
    assert_eq!(of_sql[..3], of_rust.as_str()[..3], "both start with the time");
}

#[tokio::test]
async fn a_trigger_reaches_a_typed_handler_by_a_hint_in_order_and_only_if_it_commits() {
    let (store, mut session) = fresh().await;
    session
        .run(
            "CREATE TABLE orders (n integer);
             CREATE FUNCTION placed() RETURNS trigger LANGUAGE plpgsql AS
                 'BEGIN PERFORM send(''jobs'', NEW.n, \"group\" => ''shop''); RETURN NEW; END';
             CREATE TRIGGER placed AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION placed()",
        )
        .await;
    declare(&store, |limits| limits.ordered = true).await;
    let mut hints = watch(&store).await;
    session.run("BEGIN; INSERT INTO orders VALUES (99); ROLLBACK").await;
    session.run("INSERT INTO orders SELECT generate_series(1, 20)").await;
    while !matches!(next_hint(&mut hints).await, Hint::Due(_)) {}
    let mut consumer = Consumer::start(&Queue::new(store)).await;
    for n in 1..=20 {
        assert_eq!(consumer.next().await, n);
    }
}

#[tokio::test]
async fn bad_input_is_named_and_stores_nothing() {
    let (_store, mut session) = fresh().await;
    for (call, cause) in [
        ("send(NULL, 1)", "topic: it is null"),
        ("send('', 1)", "1 to 200"),
        ("send('a#b', 1)", "reserved character"),
        ("send('t', NULL)", "payload: it is null"),
        ("send('t', NULL::integer)", "payload: it is null"),
        ("send('t', repeat('x', 1048577))", "limit (dq.max_payload) is 1048576"),
        ("send('t', 1, id => repeat('é', 257))", "514 bytes"),
        (r"send('t', 1, id => E'a\n')", "control character"),
        (r"send('t', 1, id => U&'a\0085')", "control character"),
        ("send('t', 1, \"group\" => '')", "invalid group"),
        ("send('t', 1, priority => 'urgent')", "high, normal or low"),
        ("send('t', 1, due => 'infinity')", "year 9999"),
        ("send('t', 1, expires_after => '0')", "above zero"),
        ("send('t', 1, headers => '[]')", "an object of strings"),
        ("send('t', 1, headers => '{\"a\": 1}')", "must be a string"),
        ("send('t', 1, headers => '{\"\": \"a\"}')", "a name is empty"),
        ("send('t', 1, headers => jsonb_build_object('a', repeat('x', 16384)))", "16385 bytes"),
        ("cancel('t', NULL)", "id: it is null"),
    ] {
        let result = sqlx::raw_sql(AssertSqlSafe(format!("SELECT {call}"))).execute(&mut session.0).await;
        let error = result.expect_err(call);
        assert_eq!(error.as_database_error().unwrap().code().unwrap(), "22023", "{call}: {error}");
        assert_says(error, cause);
    }
    assert_eq!(
        session.run("SELECT count(*) FROM (SELECT FROM messages UNION ALL SELECT FROM topics) AS t").await,
        "0"
    );
    let larger =
        "SET dq.max_payload = 2000000; SELECT (send('t', repeat('x', 2000000), id => 'Â¡ 0%')).outcome";
    assert_eq!(session.run(larger).await, "created");
}

#[tokio::test]
async fn the_manuals_grants_are_enough_after_an_upgrade() {
    let server = PostgresServer::start();
    server.psql(&version_1("dq"));
    let url = add_role_without_ddl(&server);
    upgrade_by_hand(&server);
    let mut session = Session::open(&url).await;
    session.run("SELECT dq.send('jobs', 1, id => 'a', \"group\" => 'g')::text").await;
    assert_eq!(session.run("SELECT outcome FROM dq.cancel('jobs', 'a')").await, "cancelled");
}

#[tokio::test]
async fn the_manuals_trigger_sends_and_cancels() {
    let (store, mut session) = fresh().await;
    let (manual, schema) =
        (include_str!("../../../docs/other-languages.md"), session.run("SELECT current_schema::text").await);
    let trigger = manual.split("```").find_map(|block| block.strip_prefix("sql")).unwrap();
    let trigger = trigger.replace("dq.", &format!("\"{schema}\"."));
    session.run(format!("CREATE TABLE orders (id bigint, paid boolean); {trigger}")).await;
    session.run("INSERT INTO orders VALUES (17, false), (18, false); UPDATE orders SET paid = id = 18").await;
    let left =
        Queue::new(store).list(&Topic::<u64>::new("orders.expire"), &Default::default()).await.unwrap().items;
    assert_eq!(Vec::from_iter(left.iter().map(|message| message.payload().unwrap())), [17]);
}
