//! Connections that break, fall silent or outlive their server.

use std::time::Duration;

use dq_harness::{PostgresServer, Proxy, eventually};
use dq_postgres::store::{Hint, Remove, Removed, Shelf, StatsRequest};
use dq_postgres::{PostgresStore, Store};

use crate::support::*;

/// Short enough to wait out, and long enough for a loaded machine.
const TIMEOUT: Duration = Duration::from_secs(3);

async fn behind_proxy(timeout: Duration) -> (PostgresServer, Proxy, PostgresStore) {
    let server = PostgresServer::start();
    let proxy = Proxy::to(server.port());
    let store = builder(url_of(proxy.port()))
        .connect_timeout(timeout)
        .response_timeout(timeout)
        .connect()
        .await
        .unwrap();
    (server, proxy, store)
}

#[tokio::test]
async fn a_refused_connection_applies_nothing_and_the_store_resumes() {
    let (_server, proxy, store) = behind_proxy(PATIENCE).await;
    proxy.refuse();
    let cut = store.claim(&topic(), &claim_of(1)).await.unwrap_err();
    assert!(cut.is_transient() && cut.may_have_applied(), "{cut}");
    for _ in 0..100 {
        let refused = store.claim(&topic(), &claim_of(1)).await.unwrap_err();
        assert!(refused.is_transient() && !refused.may_have_applied(), "{refused}");
    }
    proxy.heal();
    deliver_one(&store).await;
}

#[tokio::test]
async fn a_silent_connection_times_out_and_is_replaced() {
    let (_server, proxy, store) = behind_proxy(TIMEOUT).await;
    proxy.swallow();
    let silent = store.claim(&topic(), &claim_of(1)).await.unwrap_err();
    assert!(silent.is_transient() && silent.may_have_applied());
    assert_says(silent, "no answer from Postgres within 3s");
    proxy.heal();
    deliver_one(&store).await;
}

#[tokio::test]
async fn a_dropped_call_takes_its_connection_with_it() {
    let (server, proxy, store) = behind_proxy(PATIENCE).await;
    deliver_one(&store).await;
    proxy.drop_replies();
    let puts = [message("unanswered", past(0))];
    tokio::select! {
        () = put_all(&store, &puts) => panic!("a reply got through"),
        () = eventually("it is stored", || async { server.psql("SELECT id FROM dq.messages") == "unanswered" }) => {}
    }
    proxy.heal();
    assert_eq!(ids(&claim(&store, claim_of(10)).await.records), ["unanswered"]);
}

#[tokio::test]
async fn a_restart_loses_nothing_and_costs_no_failed_cancel() {
    let mut server = PostgresServer::start();
    let store = builder(server.url()).connect().await.unwrap();
    let mut hints = watch(&store).await;
    let (topic, puts) = (topic(), numbered(0..5, past));
    futures::future::join_all(puts.chunks(1).map(|put| put_all(&store, put))).await;

    server.restart();
    // The fastest restart is over before a connection has rested long enough to be doubted.
    tokio::time::sleep(Duration::from_millis(100)).await;
    for put in puts {
        let removed = store.remove(&topic, Shelf::Live, &[Remove::new(put.id)]).await.unwrap().value;
        assert_eq!(removed, [Removed::Deleted { was_running: false }]);
    }
    while next_hint(&mut hints).await != Hint::LookNow {}
    assert_hints_flow(&store, &mut hints).await;
}

#[tokio::test]
async fn a_deaf_listener_is_replaced_with_or_without_an_error() {
    let server = PostgresServer::start();
    let proxy = Proxy::to(server.port());
    let store = builder(server.url())
        .listener_url(url_of(proxy.port()))
        .connect_timeout(TIMEOUT)
        .response_timeout(TIMEOUT);
    let store = store.connect().await.unwrap();
    let mut hints = watch(&store).await;
    let terminate = || {
        server.psql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE query LIKE 'LISTEN%'");
    };
    let faults: [&dyn Fn(); 3] = [&|| proxy.cut(), &terminate, &|| proxy.swallow()];
    for fault in faults {
        let before = proxy.accepted();
        fault();
        eventually("it connects again", || async { proxy.accepted() > before }).await;
        proxy.heal();
        while next_hint(&mut hints).await != Hint::LookNow {}
        assert_hints_flow(&store, &mut hints).await;
    }
}

#[tokio::test]
async fn a_primary_turned_standby_is_left_for_a_new_connection() {
    let server = PostgresServer::start();
    run_script(&server, &dq_postgres::schema_sql("dq").unwrap());
    server.psql("ALTER ROLE postgres SET default_transaction_read_only = on");
    let store = builder(server.url()).connect().await.unwrap();
    store.stats(&topic(), &StatsRequest::default()).await.unwrap();
    server.psql("BEGIN READ WRITE; ALTER ROLE postgres RESET ALL; COMMIT");

    let error = store.put(&topic(), &[message("a", past(0))]).await.unwrap_err();
    assert!(error.is_transient() && !error.may_have_applied(), "{error}");
    deliver_one(&store).await;
}

#[tokio::test]
async fn stuck_puts_and_counts_hold_up_no_other_kind_of_call() {
    let server = PostgresServer::start();
    let store = builder(server.url()).connect().await.unwrap();
    put_all(&store, &[message("a", past(0))]).await;
    server.psql(
        "CREATE FUNCTION hang() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(600); RETURN NEW; END';
         CREATE TRIGGER hang BEFORE INSERT ON dq.messages FOR EACH ROW EXECUTE FUNCTION hang();
         CREATE OR REPLACE FUNCTION dq.list_topics(after_topic text, max_rows integer) RETURNS text[] LANGUAGE sql
             AS 'SELECT ARRAY[pg_sleep(600)::text]'",
    );
    let mut stuck = tokio::task::JoinSet::new();
    for n in 0..5 {
        let store = store.clone();
        stuck.spawn(async move {
            let (puts, page) = ([message(n, past(0))], Default::default());
            drop(tokio::join!(put_all(&store, &puts), store.topics(&page)));
        });
    }
    let sleeping = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    eventually("both kinds are stuck", || async { server.psql(sleeping) == "4" }).await;

    assert_eq!(claim(&store, claim_of(0)).await.next, Some(past(0)));
    ack(&store, &claim(&store, claim_of(1)).await.records).await;
    assert!(stuck.try_join_next().is_none());
}
