//! Servers that many tests use at once: those named in the environment, or else one set per process.

use std::sync::LazyLock;
use std::time::Duration;

use crate::port::entropy;
use crate::programs::setting;
use crate::redis::SERVICE;
use crate::{PostgresServer, RedisCluster, RedisSentinel, RedisServer, Sentinels};

const REDIS_URL: &str = "DQ_TEST_REDIS_URL";
const POSTGRES_URL: &str = "DQ_TEST_POSTGRES_URL";
const CLUSTER: &str = "DQ_TEST_REDIS_CLUSTER";
const SENTINELS: &str = "DQ_TEST_REDIS_SENTINELS";
const SENTINEL_SERVICE: &str = "DQ_TEST_REDIS_SENTINEL_SERVICE";

/// Nobody kills a shared node, so silence only ever means a busy machine.
const NO_FAILOVER: Duration = Duration::from_secs(600);

/// The URL of the shared Redis.
pub fn redis_url() -> String {
    static SERVER: LazyLock<RedisServer> = LazyLock::new(|| RedisServer::start_with(&["--appendonly", "no"]));
    setting(REDIS_URL).unwrap_or_else(|| SERVER.url())
}

/// The URL of the shared Postgres.
pub fn postgres_url() -> String {
    static SERVER: LazyLock<PostgresServer> = LazyLock::new(PostgresServer::start);
    setting(POSTGRES_URL).unwrap_or_else(|| SERVER.url())
}

/// The `host:port` of each node of the shared Redis Cluster.
pub fn redis_cluster_nodes() -> Vec<String> {
    static NODES: LazyLock<RedisCluster> = LazyLock::new(|| RedisCluster::start_with_timeout(NO_FAILOVER));
    addresses_in(CLUSTER).unwrap_or_else(|| NODES.addresses())
}

/// The shared Sentinel set.
pub fn redis_sentinel() -> Sentinels {
    static SET: LazyLock<RedisSentinel> = LazyLock::new(|| RedisSentinel::start_with_timeout(NO_FAILOVER));
    let Some(addresses) = addresses_in(SENTINELS) else { return SET.sentinels() };
    Sentinels { service: setting(SENTINEL_SERVICE).unwrap_or_else(|| SERVICE.to_owned()), addresses }
}

/// Starts all the shared servers, and returns the variables that lead another process to them.
pub fn shared_environment() -> Vec<(&'static str, String)> {
    std::thread::scope(|scope| {
        scope.spawn(postgres_url);
        scope.spawn(redis_cluster_nodes);
        scope.spawn(redis_sentinel);
    });
    let Sentinels { service, addresses } = redis_sentinel();
    vec![
        (REDIS_URL, redis_url()),
        (POSTGRES_URL, postgres_url()),
        (CLUSTER, redis_cluster_nodes().join(",")),
        (SENTINELS, addresses.join(",")),
        (SENTINEL_SERVICE, service),
    ]
}

/// A name that no other test has, valid as a namespace: at most 48 of `a-z0-9_`.
///
/// ```
/// assert!(dq_harness::unique_name("lease::Ends").starts_with("lease__ends_"));
/// ```
pub fn unique_name(prefix: &str) -> String {
    let tidy = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' };
    let prefix: String = prefix.chars().map(tidy).take(31).collect();
    format!("{prefix}_{:016x}", entropy())
}

fn addresses_in(variable: &str) -> Option<Vec<String>> {
    setting(variable).map(|list| list.split(',').map(|address| address.trim().to_owned()).collect())
}
