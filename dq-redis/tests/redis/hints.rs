//! The connection that carries hints.

use dq_harness::{RedisServer, eventually};
use dq_redis::Store;
use dq_redis::store::{Hint, TopicName};

use crate::support::*;

fn channels(server: &RedisServer) -> usize {
    server.cli(&["PUBSUB", "CHANNELS"]).lines().count()
}

/// Not counting the one that asks.
fn connections(server: &RedisServer) -> usize {
    server.cli(&["CLIENT", "LIST"]).lines().count() - 1
}

#[tokio::test]
async fn a_thousand_topics_share_a_connection_that_goes_with_the_last_watcher() {
    let (server, store) = private().await;
    let mut all: Vec<_> =
        (0..1000).map(|n| store.clone().watch(&TopicName::new(format!("t{n}")).unwrap())).collect();
    for hints in &mut all {
        wait_for(hints, Hint::LookNow).await;
    }
    claim(&store, 1, HOUR).await;
    assert_eq!((channels(&server), connections(&server)), (1000, 3));

    let second_watcher = store.watch(&TopicName::new("t0").unwrap());
    all.clear();
    eventually("one channel is left", || async { channels(&server) == 1 }).await;
    drop(second_watcher);
    eventually("the subscriber has gone", || async { connections(&server) == 2 }).await;
    drop(store);
    eventually("every connection has closed", || async { connections(&server) == 0 }).await;
}

#[tokio::test]
async fn a_watcher_that_follows_on_the_heels_of_the_last_is_told_to_look() {
    let (_server, store) = private().await;
    for _ in 0..20 {
        wait_for(&mut store.watch(&topic()), Hint::LookNow).await;
    }
}

#[tokio::test]
async fn a_cut_subscription_is_replaced() {
    let (_server, proxy, store) = proxied().await;
    let mut hints = store.watch(&topic());
    wait_for(&mut hints, Hint::LookNow).await;
    proxy.cut();
    wait_for(&mut hints, Hint::LookNow).await;
    hints_flow(&store, &mut hints).await;
}

#[tokio::test]
async fn a_silent_subscription_is_replaced() {
    let (_server, proxy, store) = proxied().await;
    let mut hints = store.watch(&topic());
    wait_for(&mut hints, Hint::LookNow).await;
    let accepted = proxy.accepted();
    proxy.swallow();
    eventually("the store tries a new connection", || async { proxy.accepted() > accepted }).await;
    proxy.heal();
    wait_for(&mut hints, Hint::LookNow).await;
    hints_flow(&store, &mut hints).await;
}

#[tokio::test]
async fn a_user_without_channels_is_warned_and_still_works() {
    let log = Log::start();
    let server = RedisServer::start();
    server.cli(&["ACL", "SETUSER", "app", "on", ">x", "~dq:*", "resetchannels", "+@all"]);
    let store = connect(format!("redis://app:x@{}", server.address())).await;
    let _hints = store.watch(&topic());
    eventually("the refusal is logged", || async { log.warned("cannot subscribe") }).await;

    put(&store, &[due("a")]).await;
    store.set_paused(&topic(), false).await.unwrap();
    assert_eq!(ids(&claim(&store, 1, HOUR).await), ["a"]);
}

#[tokio::test]
async fn databases_do_not_hear_each_other() {
    let (server, store) = private().await;
    let other = connect(format!("{}/1", server.url())).await;
    let mut hints = store.watch(&topic());
    wait_for(&mut hints, Hint::LookNow).await;
    other.set_paused(&topic(), false).await.unwrap();
    put(&store, &[due("a")]).await;
    assert_eq!(futures::StreamExt::next(&mut hints).await, Some(Hint::Due(PAST)));
}
