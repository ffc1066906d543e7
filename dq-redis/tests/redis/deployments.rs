//! The conformance suite, on each kind of deployment.

use dq_redis::RedisStore;

async fn fresh(url: String) -> RedisStore {
    RedisStore::builder(url).namespace(dq_harness::unique_name("conformance")).connect().await.unwrap()
}

mod standalone {
    dq_testkit::conformance!(super::fresh(dq_harness::redis_url()));
}

mod cluster {
    dq_testkit::conformance!(super::fresh(format!("redis+cluster://{}", dq_harness::redis_cluster_nodes().join(","))));
}

mod sentinel {
    dq_testkit::conformance!(async {
        let set = dq_harness::redis_sentinel();
        super::fresh(format!("redis+sentinel://{}/{}", set.addresses.join(","), set.service)).await
    });
}
