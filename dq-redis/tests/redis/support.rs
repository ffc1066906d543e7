//! Short ways to say what every test needs.

use std::cell::RefCell;
use std::io;
use std::time::Duration;

use dq_harness::{Proxy, RedisCluster, RedisServer, Sentinels, eventually};
use dq_redis::store::{
    Action, BoxStream, Claim, Group, Grouping, Hint, Id, Limits, LimitsUpdate, NodeId, Priority, Put,
    PutResult, Record, Remove, Reply, Settled, Settlement, Shelf, Stamp, Stats, StatsRequest, Terms,
    Timestamp, Token, TopicName, When,
};
use dq_redis::{RedisStore, RedisStoreBuilder, Store};
use futures::StreamExt;

pub(crate) const HOUR: Duration = Duration::from_hours(1);
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
pub(crate) const MANY: usize = 20_000;
pub(crate) const PAST: Timestamp = Timestamp::from_millis(1_000_000_000_000);

pub(crate) fn topic() -> TopicName {
    TopicName::new("t").unwrap()
}

pub(crate) fn id(name: impl std::fmt::Display) -> Id {
    Id::new(name).unwrap()
}

pub(crate) fn node() -> NodeId {
    NodeId::new("node").unwrap()
}

/// A put that is due, with its id as its body.
pub(crate) fn due(name: impl std::fmt::Display) -> Put {
    Put::new(id(&name), Stamp(7), When::At(PAST), name.to_string().into())
}

pub(crate) fn group(name: impl std::fmt::Display) -> Group {
    Group::new(name).unwrap()
}

pub(crate) fn in_group(name: impl std::fmt::Display, put: Put) -> Put {
    put.with_grouping(Grouping::new(Some(group(name)), Priority::Normal))
}

pub(crate) async fn update(store: &RedisStore, update: LimitsUpdate) {
    store.limits(&topic(), &update).await.unwrap();
}

pub(crate) async fn declare(store: &RedisStore, change: impl FnOnce(&mut Limits)) {
    let mut limits = Limits::default();
    change(&mut limits);
    update(store, LimitsUpdate::Declare(limits)).await;
}

pub(crate) fn cluster_url(addresses: &[String]) -> String {
    format!("redis+cluster://{}", addresses.join(","))
}

pub(crate) fn other_primary(cluster: &RedisCluster, slot: u16) -> usize {
    let owner = cluster.primary_of(slot);
    cluster.primaries().into_iter().find(|primary| *primary != owner).unwrap()
}

pub(crate) fn sentinel_url(set: &Sentinels) -> String {
    format!("redis+sentinel://{}/{}", set.addresses.join(","), set.service)
}

/// A store that does not mistake a busy machine for a dead server.
pub(crate) fn patient(url: impl AsRef<str>) -> RedisStoreBuilder {
    RedisStore::builder(url).connect_timeout(PATIENCE).response_timeout(PATIENCE)
}

pub(crate) async fn connect(url: impl AsRef<str>) -> RedisStore {
    patient(url).connect().await.unwrap()
}

pub(crate) async fn private() -> (RedisServer, RedisStore) {
    let server = RedisServer::start();
    let store = connect(server.url()).await;
    (server, store)
}

/// A store behind a proxy, which gives up on silence after two seconds.
pub(crate) async fn proxied() -> (RedisServer, Proxy, RedisStore) {
    let server = RedisServer::start();
    let proxy = Proxy::to(server.port());
    let limit = Duration::from_secs(2);
    let builder = RedisStore::builder(format!("redis://127.0.0.1:{}", proxy.port()));
    let store = builder.connect_timeout(limit).response_timeout(limit).connect().await.unwrap();
    (server, proxy, store)
}

/// Puts [`MANY`] records.
pub(crate) async fn fill(store: &RedisStore, make: impl Fn(usize) -> Put) {
    for batch in (0..MANY).map(make).collect::<Vec<_>>().chunks(1000) {
        put(store, batch).await;
    }
}

pub(crate) async fn put(store: &RedisStore, puts: &[Put]) -> Vec<PutResult> {
    store.put(&topic(), puts).await.unwrap().value
}

/// Repeats a put until it goes through.
pub(crate) async fn put_eventually(store: &RedisStore, put: Put) {
    eventually("the put goes through", || async {
        store.put(&topic(), std::slice::from_ref(&put)).await.is_ok()
    })
    .await;
}

pub(crate) async fn claim(store: &RedisStore, limit: usize, lease: Duration) -> Vec<Record> {
    store.claim(&topic(), &Claim::new(node(), Token(1), limit, lease)).await.unwrap().value.records
}

pub(crate) async fn ack(store: &RedisStore, records: &[Record]) {
    let all: Vec<_> = records.iter().map(|record| settlement(record, Action::Remove)).collect();
    settle(store, &all).await;
}

pub(crate) fn settlement(record: &Record, action: Action) -> Settlement {
    let terms = record.grouping.as_ref().map(|grouping| {
        let mut terms = Box::<Terms>::default();
        terms.group.clone_from(&grouping.group);
        terms
    });
    Settlement::new(record.id.clone(), record.token().unwrap(), action).with_terms(terms)
}

pub(crate) async fn settle(store: &RedisStore, all: &[Settlement]) {
    assert_eq!(store.settle(&topic(), all).await.unwrap().value, vec![Settled::Applied; all.len()]);
}

pub(crate) async fn stats(store: &RedisStore) -> Reply<Stats> {
    store.stats(&topic(), &StatsRequest::default()).await
}

pub(crate) fn ids(records: &[Record]) -> Vec<&str> {
    let mut ids: Vec<_> = records.iter().map(|record| record.id.as_str()).collect();
    ids.sort_unstable();
    ids
}

pub(crate) fn keys(server: &RedisServer) -> Vec<String> {
    let mut keys: Vec<_> = server.cli(&["KEYS", "*"]).lines().map(str::to_owned).collect();
    keys.sort();
    keys
}

fn info(server: &RedisServer, field: &str) -> usize {
    let info = server.cli(&["INFO"]);
    info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.parse().ok()).unwrap()
}

/// Also counts the commands that the server ran meanwhile, inside scripts too.
pub(crate) async fn counting<T>(server: &RedisServer, call: impl Future<Output = T>) -> (T, usize) {
    let before = info(server, "total_commands_processed");
    (call.await, info(server, "total_commands_processed") - before)
}

pub(crate) async fn wait_for(hints: &mut BoxStream<'static, Hint>, wanted: Hint) {
    let search = async { while hints.next().await.expect("the hints ended") != wanted {} };
    tokio::time::timeout(PATIENCE, search).await.unwrap_or_else(|_| panic!("no {wanted:?} came"));
}

/// Puts ever earlier records until the hint for one arrives.
pub(crate) async fn hints_flow(store: &RedisStore, hints: &mut BoxStream<'static, Hint>) {
    for round in 1..300 {
        let time = PAST - Duration::from_secs(round);
        let put = Put::new(id("hinted"), Stamp(round), When::At(time), "".into());
        let _ = store.put(&topic(), &[put]).await;
        if tokio::time::timeout(Duration::from_millis(200), wait_for(hints, Hint::Due(time))).await.is_ok() {
            store.remove(&topic(), Shelf::Live, &[Remove::new(id("hinted"))]).await.unwrap();
            return;
        }
    }
    panic!("hints never flowed");
}

thread_local! {
    static LOG: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// What this test's thread logs from now on.
pub(crate) struct Log;

impl Log {
    pub(crate) fn start() -> Self {
        let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(|| Self);
        // Another test may have been first.
        let _ = subscriber.with_ansi(false).try_init();
        LOG.with_borrow_mut(Vec::clear);
        Self
    }

    pub(crate) fn text(&self) -> String {
        LOG.with_borrow(|log| String::from_utf8_lossy(log).into_owned())
    }

    pub(crate) fn warned(&self, text: &str) -> bool {
        self.text().lines().any(|line| line.contains("WARN") && line.contains(text))
    }
}

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.with_borrow_mut(|log| log.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
