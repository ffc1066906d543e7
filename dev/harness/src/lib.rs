//! Throwaway Redis and Postgres servers for dq's tests, and faults to put between them and a client.
//!
//! A test that only reads and writes takes a shared server ([`redis_url`], [`postgres_url`],
//! [`redis_cluster_nodes`], [`redis_sentinel`]) and a [`unique_name`] for its namespace. A test that kills or
//! reconfigures a server starts its own.
//!
//! ```
//! let mut redis = dq_harness::RedisServer::start();
//! redis.cli(&["SET", "greeting", "hello"]);
//! redis.kill();
//! redis.restart();
//! assert_eq!(redis.cli(&["GET", "greeting"]), "hello");
//! ```
//!
//! Servers listen on 127.0.0.1 and live in temporary directories. Both go when the value is dropped or the
//! test process ends, however it ends. Every call but [`eventually`] blocks, and every failure is a panic.
//!
//! | variable | meaning |
//! | --- | --- |
//! | `DQ_TEST_REDIS_URL`, `DQ_TEST_POSTGRES_URL` | a running server to share |
//! | `DQ_TEST_REDIS_CLUSTER` | a running cluster to share, as `host:port,host:port` |
//! | `DQ_TEST_REDIS_SENTINELS` | running sentinels to share, as `host:port,host:port` |
//! | `DQ_TEST_REDIS_SENTINEL_SERVICE` | the name of their primary; `dq` by default |
//! | `DQ_TEST_REDIS_SERVER` | the `redis-server` or `valkey-server` program |
//! | `DQ_TEST_POSTGRES_BIN` | the directory of `initdb`, `postgres` and `psql` |
//! | `DQ_TEST_PGBOUNCER` | the `pgbouncer` program |
//! | `DQ_TEST_CHROMEDRIVER` | the `chromedriver` program |

mod browser;
mod daemon;
mod port;
mod postgres;
mod process;
mod programs;
mod proxy;
mod redis;
mod scratch;
mod shared;
mod tls;
mod wait;
mod watchdog;

pub use browser::ChromeDriver;
pub use port::free_port;
pub use postgres::{PgBouncer, PoolMode, PostgresServer};
pub use process::Process;
pub use proxy::Proxy;
pub use redis::{RedisCluster, RedisSentinel, RedisServer, Sentinels};
pub use shared::{
    postgres_url, redis_cluster_nodes, redis_sentinel, redis_url, shared_environment, unique_name,
};
pub use wait::{eventually, wait_until};
