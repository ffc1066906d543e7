//! What is special about Redis Cluster.

use dq_harness::{RedisCluster, eventually};
use dq_redis::Store;
use dq_redis::store::{Hint, PageRequest, TopicName};

use crate::support::*;

#[tokio::test]
async fn topics_and_their_hints_spread_over_the_shards() {
    let cluster = RedisCluster::start();
    let store = connect(cluster_url(&cluster.addresses()[5..])).await;
    let mut all = Vec::new();
    for n in 0..30 {
        let topic = TopicName::new(format!("topic {n}")).unwrap();
        let mut hints = store.watch(&topic);
        wait_for(&mut hints, Hint::LookNow).await;
        store.put(&topic, &[due("a")]).await.unwrap();
        wait_for(&mut hints, Hint::Due(PAST)).await;
        all.push(hints);
    }
    assert_eq!(store.topics(&PageRequest::default()).await.unwrap().value.items.len(), 30);

    let sharded = !cluster.node(0).cli(&["INFO", "server"]).contains("redis_version:6.");
    let list = ["PUBSUB", if sharded { "SHARDCHANNELS" } else { "CHANNELS" }];
    let channels = |primary: usize| cluster.node(primary).cli(&list).lines().count();
    for primary in cluster.primaries() {
        let node = cluster.node(primary);
        let topics = node.cli(&["KEYS", "*:due"]).lines().count();
        assert!(topics > 0 && channels(primary) == topics);
        assert!(!node.cli(&["INFO", "errorstats"]).contains("MOVED"));
    }

    let mut hints = store.watch(&topic());
    wait_for(&mut hints, Hint::LookNow).await;
    let owner = cluster.node(cluster.primary_of(cluster.slot_of("t")));
    let opened = || {
        owner
            .cli(&["CLIENT", "LIST"])
            .lines()
            .find(|line| line.contains("flags=P"))
            .map(|line| line.split(' ').next().unwrap().to_owned())
    };
    let subscriber = opened();
    all.clear();
    eventually("one channel is left", || async { (0..3).map(channels).sum::<usize>() == 1 }).await;
    hints_flow(&store, &mut hints).await;
    assert!(subscriber.is_some() && opened() == subscriber, "unsubscribing cost the connection");

    owner.cli(&["SET", "dq:{t}:layout", "2"]);
    assert!(stats(&store).await.unwrap_err().to_string().contains("layout version 2"));
}

#[tokio::test]
async fn a_moving_slot_holds_calls_back_and_loses_nothing() {
    let cluster = RedisCluster::start();
    let store = connect(cluster_url(&cluster.addresses())).await;
    let mut hints = store.watch(&topic());
    put(&store, &["a", "b"].map(due)).await;
    let held = claim(&store, 1, HOUR).await;

    let slot = cluster.slot_of("t");
    let heir = other_primary(&cluster, slot);
    cluster.begin_migration(slot, heir);
    for keys in [1, 100, 100] {
        let error = store.put(&topic(), &[due("c")]).await.unwrap_err();
        assert!(error.is_transient() && !error.may_have_applied(), "{error}");
        cluster.move_keys(slot, heir, keys);
    }
    cluster.finish_migration(slot, heir);
    ack(&store, &held).await;
    assert_eq!(ids(&claim(&store, 10, HOUR).await), ["b"]);
    hints_flow(&store, &mut hints).await;

    // A call on a single key follows ASK to where the key has gone.
    let slot = cluster.slot_of("dq:topics");
    let heir = other_primary(&cluster, slot);
    cluster.begin_migration(slot, heir);
    assert_eq!(cluster.move_keys(slot, heir, 100), 1);
    assert_eq!(store.topics(&PageRequest::default()).await.unwrap().value.items, [topic()]);
}

#[tokio::test]
async fn a_shard_that_is_down_keeps_no_client_from_the_others() {
    let mut cluster = RedisCluster::start();
    let (url, slot) = (cluster_url(&cluster.addresses()), cluster.slot_of("dq:layout"));
    let doomed = cluster.primary_of(slot);
    let is_elsewhere = |name: &String| cluster.primary_of(cluster.slot_of(name)) != doomed;
    let topic = TopicName::new((0..).map(|n| format!("t{n}")).find(is_elsewhere).unwrap()).unwrap();
    connect(&url).await.put(&topic, &[due("a")]).await.unwrap();
    for node in (0..6).map(|index| cluster.node(index)) {
        node.cli(&["CONFIG", "SET", "cluster-require-full-coverage", "no"]);
        node.cli(&["CONFIG", "SET", "cluster-replica-no-failover", "yes"]);
    }
    cluster.node_mut(doomed).kill();
    connect(&url).await.put(&topic, &[due("b")]).await.unwrap();
}
