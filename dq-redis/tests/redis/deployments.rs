//! The conformance suite, on each kind of deployment.

use dq_harness::{redis_cluster_nodes, redis_sentinel, redis_url, unique_name};
use dq_redis::RedisStore;

use crate::support::{cluster_url, patient, sentinel_url};

async fn fresh(url: String) -> RedisStore {
    patient(url).namespace(unique_name("conformance")).connect().await.unwrap()
}

mod standalone {
    use super::*;

    dq_testkit::conformance!(fresh(redis_url()));
}

mod cluster {
    use super::*;

    dq_testkit::conformance!(fresh(cluster_url(&redis_cluster_nodes())));
}

mod sentinel {
    use super::*;

    dq_testkit::conformance!(fresh(sentinel_url(&redis_sentinel())));
}
