//! Connections that are refused, cut or silent, and servers that restart or step down.

use std::time::Duration;

use dq_harness::{RedisServer, eventually, free_port};
use dq_redis::Store;
use dq_redis::store::{Claim, PutResult, Remove, Shelf, Token};

use crate::support::*;

#[tokio::test]
async fn a_refused_connection_is_unavailable_until_it_heals() {
    let (_server, proxy, store) = proxied().await;
    proxy.refuse();
    eventually("calls fail without having been sent", || async {
        let error = stats(&store).await.unwrap_err();
        assert!(error.is_transient());
        !error.may_have_applied()
    })
    .await;
    proxy.heal();
    put(&store, &[due("a")]).await;
}

#[tokio::test]
async fn a_silent_connection_is_interrupted_and_replaced() {
    let (_server, proxy, store) = proxied().await;
    proxy.swallow();
    let error = store.put(&topic(), &[due("a")]).await.unwrap_err();
    assert!(
        error.is_transient() && error.may_have_applied() && error.to_string().contains("within 2s"),
        "{error}"
    );
    proxy.heal();
    put(&store, &[due("a")]).await;
}

#[tokio::test]
async fn a_silent_connection_is_replaced_even_if_every_caller_leaves_early() {
    let (_server, proxy, store) = proxied().await;
    let accepted = proxy.accepted();
    proxy.swallow();
    eventually("the store tries a new connection", || async {
        let _ = tokio::time::timeout(Duration::from_millis(20), stats(&store)).await;
        proxy.accepted() > accepted
    })
    .await;
    proxy.heal();
    put_eventually(&store, due("a")).await;
}

#[tokio::test]
async fn a_call_whose_reply_is_lost_runs_once() {
    let (server, proxy, store) = proxied().await;
    let direct = connect(server.url()).await;
    put(&store, &["a", "b", "c"].map(due)).await;
    ack(&store, &claim(&store, 1, HOUR).await).await;

    proxy.drop_replies();
    let (topic, request, puts) = (topic(), Claim::new(node(), Token(2), 1, HOUR), [due("d")]);
    let lose_replies = async {
        eventually("both calls have run", || async {
            let stats = stats(&direct).await.unwrap().value;
            stats.running == 1 && stats.due == 2
        })
        .await;
        proxy.cut();
        proxy.heal();
    };
    let (claimed, stored, ()) =
        tokio::join!(store.claim(&topic, &request), store.put(&topic, &puts), lose_replies);
    assert!(claimed.unwrap_err().may_have_applied() && stored.unwrap_err().may_have_applied());

    assert_eq!(put(&store, &puts).await, [PutResult::Created { due: PAST }]);
    assert_eq!(ids(&claim(&store, 10, HOUR).await), ["c", "d"]);
}

#[tokio::test]
async fn a_restart_keeps_messages_and_leases() {
    let (mut server, store) = private().await;
    let mut hints = store.watch(&topic());
    put(&store, &["a", "b"].map(due)).await;
    let held = claim(&store, 1, HOUR).await;

    server.restart();
    hints_flow(&store, &mut hints).await;
    ack(&store, &held).await;
    assert_eq!(ids(&claim(&store, 10, HOUR).await), ["b"]);
}

#[tokio::test]
async fn the_connection_to_a_demoted_server_is_replaced() {
    let (server, proxy, store) = proxied().await;
    put(&store, &[due("a")]).await;
    server.cli(&["REPLICAOF", "127.0.0.1", &free_port().to_string()]);
    let accepted = proxy.accepted();

    let error = store.remove(&topic(), Shelf::Live, &[Remove::new(id("a"))]).await.unwrap_err();
    assert!(
        error.is_transient() && !error.may_have_applied() && error.to_string().contains("replica"),
        "{error}"
    );
    server.cli(&["REPLICAOF", "NO", "ONE"]);
    put(&store, &[due("b")]).await;
    assert_eq!(proxy.accepted(), accepted + 1);
}

#[tokio::test]
async fn a_refused_password_is_not_final() {
    let server = RedisServer::start();
    let set_password =
        |password| server.cli(&["ACL", "SETUSER", "app", "on", "resetpass", password, "~*", "+@all"]);
    set_password(">right");
    let store = connect(format!("redis://app:right@{}", server.address())).await;
    set_password(">other");
    server.cli(&["CLIENT", "KILL", "USER", "app"]);
    eventually("the login is refused", || async { !stats(&store).await.unwrap_err().is_transient() }).await;
    set_password(">right");
    stats(&store).await.unwrap();
}
