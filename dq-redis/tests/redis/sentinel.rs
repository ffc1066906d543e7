//! What is special about Sentinel.

use dq_harness::{RedisSentinel, RedisServer, eventually};
use dq_redis::{RedisStore, Store};

use crate::support::*;

#[tokio::test]
async fn a_planned_failover_is_followed_before_any_call_fails() {
    let mut set = RedisSentinel::start();
    let store = connect(sentinel_url(&set.sentinels())).await;
    let mut hints = store.watch(&topic());
    put(&store, &["a", "b"].map(due)).await;
    let held = claim(&store, 1, HOUR).await;

    set.sentinel_mut(0).kill();
    let heir = set.server(set.fail_over());
    eventually("the store has moved", || async { format!("{store:?}").contains(&heir.address()) }).await;
    hints_flow(&store, &mut hints).await;
    ack(&store, &held).await;
    assert_eq!(heir.cli(&["HKEYS", "dq:{t}:records"]), "b");
}

#[tokio::test]
async fn sentinels_have_their_own_password() {
    let mut set = RedisSentinel::start();
    let sentinel: &RedisServer = set.sentinel_mut(0);
    sentinel.cli(&["ACL", "SETUSER", "app", "on", ">an0ther", "allchannels", "+@all"]);
    sentinel.cli(&["ACL", "SETUSER", "default", "resetpass", ">s3cret"]);
    let url = format!("redis+sentinel://{}/{}", sentinel.address(), set.sentinels().service);

    assert!(RedisStore::connect(&url).await.unwrap_err().to_string().contains("needs a password"));
    let by_url = RedisStore::builder(format!("{url}?sentinel_password=s3cret"));
    let by_password = RedisStore::builder(&url).sentinel_password("s3cret");
    let by_user = RedisStore::builder(&url).sentinel_username("app").sentinel_password("an0ther");
    for builder in [by_url, by_password, by_user] {
        assert!(!format!("{builder:?}").contains("s3cret"));
        put(&builder.connect().await.unwrap(), &[due("a")]).await;
    }
}
