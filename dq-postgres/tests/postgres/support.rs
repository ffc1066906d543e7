//! Short ways to make a store and call it.

use std::fmt::Display;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use dq_harness::{PostgresServer, postgres_url, unique_name};
use dq_postgres::sqlx::{self, AssertSqlSafe, Connection, PgConnection, Row};
use dq_postgres::store::{
    Action, BoxStream, Bytes, Claim, Claimed, Group, Grouping, Hint, Id, Limits, LimitsUpdate, NodeId,
    Priority, Put, PutResult, Record, Settled, Settlement, Shelf, Stamp, Terms, Timestamp, Token, TopicName,
    When,
};
use dq_postgres::{
    Delivery, InTransaction, PostgresStore, PostgresStoreBuilder, Queue, Settings, Store, Topic, Worker,
};
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tracing::subscriber::DefaultGuard;
use tracing::{Dispatch, Level};

/// Longer than anything takes on a loaded machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
pub(crate) const HOUR: Duration = Duration::from_hours(1);

pub(crate) fn builder(url: impl AsRef<str>) -> PostgresStoreBuilder {
    PostgresStore::builder(url).connect_timeout(PATIENCE).response_timeout(PATIENCE)
}

pub(crate) fn url_of(port: u16) -> String {
    format!("postgres://postgres@127.0.0.1:{port}/postgres")
}

/// A store in a new namespace of the shared server, and a session there that finds its tables unqualified.
pub(crate) async fn fresh() -> (PostgresStore, Session) {
    let namespace = unique_name("test");
    let store = builder(postgres_url()).namespace(&namespace).connect().await.unwrap();
    let mut session = Session::open(&postgres_url()).await;
    session.run(format!("SET search_path = \"{namespace}\"")).await;
    (store, session)
}

/// Someone else's connection.
pub(crate) struct Session(pub(crate) PgConnection);

impl Session {
    pub(crate) async fn open(url: &str) -> Self {
        Self(PgConnection::connect(url).await.unwrap())
    }

    /// Runs SQL, and gives the last row's first column as text.
    pub(crate) async fn run(&mut self, sql: impl Into<String>) -> String {
        let rows = sqlx::raw_sql(AssertSqlSafe(sql.into())).fetch_all(&mut self.0).await.unwrap();
        rows.last().and_then(|row| row.get_unchecked(0)).unwrap_or_default()
    }
}

fn serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub(crate) fn topic() -> TopicName {
    TopicName::new("jobs").unwrap()
}

pub(crate) fn id(name: impl Display) -> Id {
    Id::new(name).unwrap()
}

pub(crate) fn node() -> NodeId {
    NodeId::new("here").unwrap()
}

/// A due time in 2001.
pub(crate) fn past(millis: u64) -> Timestamp {
    Timestamp::from_millis(1_000_000_000_000 + millis)
}

pub(crate) fn message(name: impl Display, due: Timestamp) -> Put {
    Put::new(id(name), Stamp(serial()), When::At(due), Bytes::from_static(&[b'x'; 100]))
}

/// Messages with rising ids of 22 characters.
pub(crate) fn numbered(numbers: Range<u64>, due: impl Fn(u64) -> Timestamp) -> Vec<Put> {
    numbers.map(|n| message(format_args!("{n:022}"), due(n))).collect()
}

pub(crate) fn group(name: impl Display) -> Group {
    Group::new(name).unwrap()
}

pub(crate) fn in_group(name: impl Display, put: Put) -> Put {
    put.with_grouping(Grouping::new(Some(group(name)), Priority::Normal))
}

/// Puts overdue messages with one due time. The first letter of each name is its group.
pub(crate) async fn put_grouped(store: &PostgresStore, names: &[&str]) {
    put_all(store, &Vec::from_iter(names.iter().map(|name| in_group(&name[..1], message(name, past(0))))))
        .await;
}

pub(crate) fn declaration(change: impl FnOnce(&mut Limits)) -> LimitsUpdate {
    let mut limits = Limits::default();
    change(&mut limits);
    LimitsUpdate::Declare(limits)
}

pub(crate) async fn declare(store: &PostgresStore, change: impl FnOnce(&mut Limits)) {
    store.limits(&topic(), &declaration(change)).await.unwrap();
}

pub(crate) fn claim_of(limit: usize) -> Claim {
    Claim::new(node(), Token(serial()), limit, HOUR)
}

/// Records with a grouping get terms, as from a worker.
pub(crate) fn settlements(records: &[Record], action: &Action) -> Vec<Settlement> {
    let settle = |record: &Record| {
        let mut terms = Terms::default();
        (terms.group, terms.is_same_delivery) = (record.group().cloned(), true);
        let terms = record.grouping.as_ref().map(|_| Box::new(terms));
        Settlement::new(record.id.clone(), record.token().unwrap(), action.clone()).with_terms(terms)
    };
    records.iter().map(settle).collect()
}

pub(crate) fn ids(records: &[Record]) -> Vec<&str> {
    records.iter().map(|record| record.id.as_str()).collect()
}

/// Puts any number of messages, repeating those that a loaded server answers busy.
pub(crate) async fn put_all(store: &PostgresStore, puts: &[Put]) {
    for batch in puts.chunks(1000) {
        while store.put(&topic(), batch).await.unwrap().value.contains(&PutResult::Busy) {}
    }
}

pub(crate) async fn claim(store: &PostgresStore, request: Claim) -> Claimed {
    store.claim(&topic(), &request).await.unwrap().value
}

pub(crate) async fn settle(store: &PostgresStore, records: &[Record], action: &Action) -> Vec<Settled> {
    store.settle(&topic(), &settlements(records, action)).await.unwrap().value
}

pub(crate) async fn ack(store: &PostgresStore, records: &[Record]) {
    assert_eq!(settle(store, records, &Action::Remove).await, vec![Settled::Applied; records.len()]);
}

/// Claims up to 100 records, which must be those named, and gives them sorted by id.
pub(crate) async fn takes(store: &PostgresStore, names: &[&str]) -> Vec<Record> {
    let mut records = claim(store, claim_of(100)).await.records;
    records.sort_by(|a, b| a.id.cmp(&b.id));
    assert_eq!(ids(&records), names);
    records
}

/// Sends one message and sees it through.
pub(crate) async fn deliver_one(store: &PostgresStore) {
    let put = message(serial(), past(0));
    put_all(store, std::slice::from_ref(&put)).await;
    let records = claim(store, claim_of(10)).await.records;
    assert_eq!(ids(&records), [put.id.as_str()]);
    ack(store, &records).await;
}

pub(crate) async fn next_hint(hints: &mut BoxStream<'static, Hint>) -> Hint {
    tokio::time::timeout(PATIENCE, hints.next()).await.expect("no hint came").unwrap()
}

/// A watcher of the topic that is known to be subscribed.
pub(crate) async fn watch(store: &PostgresStore) -> BoxStream<'static, Hint> {
    let mut hints = store.watch(&topic());
    assert_eq!(next_hint(&mut hints).await, Hint::LookNow);
    hints
}

/// Sends a message, and waits for its hint.
pub(crate) async fn assert_hints_flow(sender: &PostgresStore, hints: &mut BoxStream<'static, Hint>) {
    let due = past(serial());
    put_all(sender, &[message("hinted", due)]).await;
    while next_hint(hints).await != Hint::Due(due) {}
}

pub(crate) const JOBS: Topic<u32> = Topic::new("jobs");

/// A worker for [`JOBS`], and what it has been handed.
pub(crate) struct Consumer {
    pub(crate) worker: Worker,
    handled: UnboundedReceiver<u32>,
}

impl Consumer {
    pub(crate) async fn start(queue: &Queue) -> Self {
        let (sender, handled) = unbounded_channel();
        let route = JOBS.handle(move |job: Delivery<u32>| async move { Ok(sender.send(*job)?) });
        // A claim whose reply a fault swallows returns only with the end of its lease.
        let mut settings = Settings::default();
        settings.lease = Some(Duration::from_secs(10));
        Self { worker: queue.worker().settings(settings).route(route).start().await.unwrap(), handled }
    }

    pub(crate) async fn next(&mut self) -> u32 {
        tokio::time::timeout(PATIENCE, self.handled.recv()).await.expect("nothing was delivered").unwrap()
    }
}

/// The text of an error, having checked that no form of it shows `hunter2`.
#[track_caller]
pub(crate) fn refusal<T: std::fmt::Debug>(result: dq_postgres::Result<T>) -> String {
    let error = result.unwrap_err();
    assert!(!format!("{error} {error:?}").contains("hunter2"), "{error:?}");
    error.to_string()
}

#[track_caller]
pub(crate) fn assert_says(text: impl Display, part: &str) {
    assert!(text.to_string().contains(part), "{part:?} is not in: {text}");
}

/// Makes each call that sends a hint on the store's own connections, and checks that it reports what it did.
pub(crate) async fn make_every_hinting_call(store: &PostgresStore) {
    put_all(store, &numbered(0..3, past)).await;
    store.set_paused(&topic(), true).await.unwrap();
    store.set_paused(&topic(), false).await.unwrap();
    let wait = Action::Wait { due: When::At(past(0)), state: Bytes::new() };
    for action in [wait, Action::Assign { node: node(), lease: HOUR, state: Bytes::new() }] {
        // It hints the two that it has no room for.
        let taken = claim(store, claim_of(3).with_max_bytes(1)).await.records;
        assert_eq!(settle(store, &taken, &action).await, [Settled::Applied]);
    }
    let taken = claim(store, claim_of(10)).await.records;
    assert_eq!(Vec::from_iter(taken.iter().map(|record| record.claims)), [1; 3]);
    ack(store, &taken).await;
}

/// Sends a message that is due at once in a transaction, which must commit.
pub(crate) async fn send_in_a_transaction(store: &PostgresStore, url: &str) {
    let mut session = Session::open(url).await;
    let mut tx = session.0.begin().await.unwrap();
    Queue::new(store.clone()).send(&JOBS, &1).id("in_tx").in_tx(&mut tx).await.unwrap();
    tx.commit().await.unwrap();
    assert!(store.get(&topic(), Shelf::Live, &id("in_tx")).await.unwrap().value.is_some());
}

/// The SQL with which the first release installed a namespace.
pub(crate) fn version_1(namespace: &str) -> String {
    include_str!("../fixtures/layout-1-schema.sql").replace("layout_one", namespace)
}

/// Runs SQL that is too long for a command line.
pub(crate) fn run_script(server: &PostgresServer, sql: &str) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("\\set ON_ERROR_STOP on\n{sql}")).unwrap();
    // psql may run as another user.
    std::fs::set_permissions(&file, std::os::unix::fs::PermissionsExt::from_mode(0o644)).unwrap();
    server.psql(&format!("\\i {}", file.path().display()));
}

/// Installs or upgrades the schema `dq` with all the SQL that is handed out.
pub(crate) fn upgrade_by_hand(server: &PostgresServer) {
    run_script(server, &dq_postgres::schema_sql("dq").unwrap());
    run_script(server, &dq_postgres::concurrent_schema_sql("dq").unwrap().concat());
}

/// Creates the role `shop` with the manual's grants on the schema `dq`, and gives its URL.
pub(crate) fn add_role_without_ddl(server: &PostgresServer) -> String {
    server.psql(
        "SET password_encryption = 'scram-sha-256'; CREATE ROLE shop LOGIN PASSWORD 'hunter2';
         GRANT USAGE ON SCHEMA dq TO shop;
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA dq TO shop;
         GRANT EXECUTE ON ALL ROUTINES IN SCHEMA dq TO shop",
    );
    format!("postgres://shop:hunter2@127.0.0.1:{}/postgres", server.port())
}

/// The warnings that are logged on this thread.
#[derive(Clone, Default)]
pub(crate) struct Warnings(Arc<Mutex<Vec<u8>>>);

impl Warnings {
    /// Collects them until the guard is dropped.
    pub(crate) fn capture() -> (Self, DefaultGuard) {
        // With a single subscriber, tracing lets a thread that has none switch an event off for all threads.
        static SECOND: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(tracing_subscriber::registry()));
        LazyLock::force(&SECOND);
        let (warnings, subscriber) = (Self::default(), tracing_subscriber::fmt().with_max_level(Level::WARN));
        let writer = warnings.clone();
        (warnings, tracing::subscriber::set_default(subscriber.with_writer(move || writer.clone()).finish()))
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        String::from_utf8_lossy(&self.0.lock()).lines().map(String::from).collect()
    }
}

impl io::Write for Warnings {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
