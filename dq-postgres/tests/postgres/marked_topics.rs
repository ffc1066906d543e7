//! A topic's first use of groups: what it means for the first release's clients, and on a schema that is too old.

use dq_harness::{PostgresServer, eventually};
use dq_postgres::sqlx::{self, AssertSqlSafe};
use dq_postgres::store::{
    Action, Grouping, LimitsUpdate, Override, PageRequest, Record, Settled, Settlement, Shelf, StoreError,
    StoredLimits, Terms, Throttle,
};
use dq_postgres::{InTransaction, PostgresStore, Priority, Queue, SchemaMode, Store, schema_sql};

use crate::support::*;

/// As the first release sends them, with the arguments written out.
const RELEASED_CALLS: [&str; 15] = [
    "CALL put(clock(1), 'TOPIC', '{a}', '{1}', '{f}', '{1}', '{s}', '{b}', '{a}', NULL, NULL, NULL, 1, 0)",
    "SELECT * FROM put_in_transaction(clock(1), 'TOPIC', '{b}', '{1}', '{f}', '{1}', '{s}', '{b}', '{a}', NULL, NULL, NULL)",
    "CALL look(clock(1), 'TOPIC', 'here')",
    "CALL claim(clock(1), 'TOPIC', 'here', 7, 1, 1000, 60000000, false, false, 0)",
    "CALL claim(clock(1), 'TOPIC', 'here', 7, 1, 1000, 60000000, true, false, 0)",
    "SELECT * FROM clock(1) LEFT JOIN get_messages('TOPIC', 'a') ON true",
    "SELECT * FROM clock(1) LEFT JOIN get_parked('TOPIC', 'a') ON true",
    "SELECT * FROM clock(1) LEFT JOIN list_messages('TOPIC', -1, 0, '', 9, 1000) ON true",
    "SELECT * FROM clock(1) LEFT JOIN list_parked('TOPIC', -1, 0, '', 9, 1000) ON true",
    "SELECT * FROM stats(clock(1), 'TOPIC', 9, 9)",
    "SELECT * FROM remove_in_transaction(clock(1), 'TOPIC', 'a', NULL, NULL, NULL)",
    "CALL remove_messages(clock(1), 'TOPIC', '{a}', NULL, NULL, NULL, 1, 0)",
    "CALL remove_parked(clock(1), 'TOPIC', '{a}', NULL, NULL, NULL, 1, 0)",
    "CALL set_paused(clock(1), 'TOPIC', true)",
    "CALL update_nodes(clock(1), 'TOPIC', 'here', 'data', 60000000)",
];

const FIRST_USES: [&str; 7] =
    ["group", "priority", "transaction", "declaration", "override", "pause", "throttle"];

fn throttling(record: &Record, throttle: Throttle) -> Settlement {
    let mut terms = Terms::default();
    terms.throttle = Some(throttle);
    Settlement::new(record.id.clone(), record.token().unwrap(), Action::Remove)
        .with_terms(Some(Box::new(terms)))
}

/// `running` is a plain record for the throttle to settle.
async fn make_first_use(
    what: &str,
    store: &PostgresStore,
    session: &mut Session,
    running: &Record,
) -> Result<(), dq_postgres::Error> {
    let topic = &topic();
    let put =
        async |grouping| store.put(topic, &[message("new", past(0)).with_grouping(grouping)]).await.map(drop);
    let change = async |update| store.limits(topic, &update).await.map(drop);
    let result: Result<(), StoreError> = match what {
        "group" => put(Grouping::new(Some(group("a")), Priority::Normal)).await,
        "priority" => put(Grouping::new(None, Priority::Low)).await,
        "declaration" => change(declaration(|limits| limits.ordered = true)).await,
        "override" => change(LimitsUpdate::Override(None, Override::new(Some(1), None))).await,
        "pause" => change(LimitsUpdate::Pause(group("a"))).await,
        "throttle" => store.settle(topic, &[throttling(running, Throttle::Topic(HOUR))]).await.map(drop),
        _ => {
            return Queue::new(store.clone())
                .send(&JOBS, &1)
                .group("a")
                .in_tx(&mut session.0)
                .await
                .map(drop);
        }
    };
    Ok(result?)
}

/// Makes the calls that only read or take away, none of which needs groups.
async fn make_no_use(store: &PostgresStore) {
    for update in [
        LimitsUpdate::Read(Some(group("a"))),
        declaration(|_| {}),
        LimitsUpdate::ClearOverride(None),
        LimitsUpdate::Resume(group("a")),
    ] {
        assert_eq!(store.limits(&topic(), &update).await.unwrap().value, StoredLimits::default());
    }
    assert_eq!(store.groups(&topic(), &PageRequest::default()).await.unwrap().value.items, []);
    assert!(claim(store, claim_of(1).with_expects_limits(true)).await.lacks_limits);
    let running = start_one(store, "throttles only itself").await;
    let settled = store.settle(&topic(), &[throttling(&running, Throttle::Group(HOUR))]).await.unwrap();
    assert_eq!(settled.value, [Settled::Applied]);
}

async fn start_one(store: &PostgresStore, name: &str) -> Record {
    put_all(store, &[message(name, past(0))]).await;
    takes(store, &[name]).await.remove(0)
}

async fn call_as_released(session: &mut Session, call: &str, topic: &str) -> sqlx::Result<()> {
    sqlx::query(AssertSqlSafe(call.replace("TOPIC", topic))).execute(&mut session.0).await.map(drop)
}

#[tokio::test]
async fn each_first_use_shuts_released_clients_out_of_that_topic_alone() {
    for what in FIRST_USES {
        let (store, mut session) = fresh().await;
        let running = start_one(&store, "running").await;
        make_first_use(what, &store, &mut session, &running).await.unwrap();
        for call in RELEASED_CALLS {
            let error = call_as_released(&mut session, call, "jobs").await.expect_err(call);
            assert_eq!(error.as_database_error().unwrap().code().unwrap(), "DQ001", "{what}: {call}");
            assert_says(error, "the topic \"jobs\" uses groups, priorities or limits");
            call_as_released(&mut session, call, "other").await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_released_worker_can_finish_its_message_and_leave_a_marked_topic() {
    let (store, mut session) = fresh().await;
    for call in [RELEASED_CALLS[0], RELEASED_CALLS[3], RELEASED_CALLS[14]] {
        call_as_released(&mut session, call, "jobs").await.unwrap();
    }
    put_grouped(&store, &["g1"]).await;
    for call in [
        "CALL settle(clock(1), 'TOPIC', true, '{a}', '{7}', '{r}', NULL, NULL, NULL, NULL, NULL, NULL, NULL)",
        "CALL update_nodes(clock(1), 'TOPIC', 'here', NULL, 0)",
    ] {
        call_as_released(&mut session, call, "jobs").await.unwrap();
    }
    assert_eq!(
        session.run("SELECT string_agg(id, ' ') || (SELECT count(*) FROM nodes) FROM messages").await,
        "g10"
    );
}

#[tokio::test]
async fn a_call_that_stores_nothing_marks_nothing() {
    let (store, mut session) = fresh().await;
    make_no_use(&store).await;
    let gone = start_one(&store, "gone").await;
    ack(&store, std::slice::from_ref(&gone)).await;
    make_first_use("throttle", &store, &mut session, &gone).await.unwrap();
    session.run("BEGIN").await;
    make_first_use("transaction", &store, &mut session, &gone).await.unwrap();
    deliver_one(&store).await;
    session.run("ROLLBACK").await;

    let rows = "SELECT count(*) FROM (SELECT FROM marked_topics UNION ALL SELECT FROM totals UNION ALL SELECT FROM groups) AS t";
    assert_eq!(session.run(rows).await, "0");
}

#[tokio::test]
async fn an_unfinished_upgrade_refuses_groups_by_name_and_stores_nothing() {
    let server = PostgresServer::start();
    server.psql(&version_1("dq"));
    let mut session = Session::open(&server.url()).await;
    let connect = async || builder(server.url()).schema_mode(SchemaMode::Require).connect().await.unwrap();
    let early = connect().await;
    for cause in ["it is older than this version of dq", "its index messages_line is not built yet"] {
        let store = connect().await;
        make_no_use(&store).await;
        let running = start_one(&store, "running").await;
        for what in FIRST_USES {
            let error = refusal(make_first_use(what, &store, &mut session, &running).await);
            assert_says(&error, cause);
            assert_says(&error, "dq schema --namespace=dq");
        }
        let listed = store.list(&topic(), Shelf::Live, &PageRequest::default()).await.unwrap().value.items;
        assert_eq!(listed, std::slice::from_ref(&running));
        ack(&store, &[running]).await;

        // A plain message in the same batch goes through.
        let queue = Queue::new(store.clone());
        let sent =
            queue.send_all([queue.send(&JOBS, &1).group("a"), queue.send(&JOBS, &2).id("plain")]).await;
        assert!(sent[0].is_err() && queue.cancel(&JOBS, "plain").await.unwrap().was_found(), "{sent:?}");
        run_script(&server, &schema_sql("dq").unwrap());
    }
    assert_eq!(server.psql("SELECT count(*) FROM dq.marked_topics"), "0");

    upgrade_by_hand(&server);
    let put = [in_group("a", message("a1", past(0)))];
    put_all(&early, &put).await;
    takes(&early, &["a1"]).await;
}

#[tokio::test]
async fn an_upgrade_rewrites_nothing_and_brings_groups_to_a_topic_with_a_backlog() {
    let server = PostgresServer::start();
    server.psql(&version_1("dq"));
    let before = builder(server.url()).schema_mode(SchemaMode::Require).connect().await.unwrap();
    put_all(&before, &[message("running", past(0)), message("waiting", past(1))]).await;
    let running = claim(&before, claim_of(1)).await.records;
    let rows = "SELECT pg_relation_filenode('dq.messages'), xmin, ctid FROM dq.messages";
    let unchanged = server.psql(rows);

    let store = builder(server.url()).connect().await.unwrap();
    let update = declaration(|limits| limits.ordered = true);
    eventually("the index is built", || async { store.limits(&topic(), &update).await.is_ok() }).await;
    assert_eq!(server.psql(rows), unchanged);
    put_grouped(&store, &["a1", "a2"]).await;
    takes(&store, &["a1", "waiting"]).await;
    ack(&before, &running).await;

    // A store that has yet to notice the upgrade does so on meeting a marked topic.
    if let Err(error) = before.claim(&topic(), &claim_of(1)).await {
        assert!(error.is_transient() && !error.may_have_applied(), "{error}");
    }
    takes(&before, &[]).await;
}
