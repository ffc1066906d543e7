//! Redis alone, as a cluster, and under Sentinel.

mod cluster;
mod sentinel;
mod server;

use std::time::Duration;

pub use cluster::RedisCluster;
pub(crate) use sentinel::SERVICE;
pub use sentinel::{RedisSentinel, Sentinels};
pub use server::RedisServer;

/// How long a node may be silent before it is replaced: short for a test, but longer than a busy machine stalls.
const FAILURE_TIMEOUT: Duration = Duration::from_secs(3);
