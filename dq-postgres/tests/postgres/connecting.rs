//! Settings, credentials and TLS.

use std::time::Duration;

use dq_harness::{PostgresServer, Proxy, eventually, postgres_url, unique_name};
use dq_postgres::sqlx::postgres::PgPoolOptions;
use dq_postgres::store::{Cursor, PageRequest, Shelf, StatsRequest, TopicName};
use dq_postgres::{PostgresStore, Store, schema_sql};
use futures::future::join_all;

use crate::support::*;

#[tokio::test]
async fn bad_settings_are_refused_by_name_before_connecting() {
    let proxy = Proxy::to(dq_harness::free_port());
    let at = format!("127.0.0.1:{}", proxy.port());
    for (url, cause) in [
        (String::new(), "postgres://"),
        (format!("redis://me:hunter2@{at}"), "postgres://"),
        ("postgres://me:hunter2@127.0.0.1:port/db".to_owned(), "port"),
        (format!("postgres://me:hunter2@{at}/db?sslmode=maybe"), "maybe"),
        (format!("postgres://me@{at}/db?sslpassword=hunter2"), "sslpassword"),
        (format!("postgres://me@{at}/db?pwd=hunter2"), "invalid url: parameter 1"),
        (format!("postgres://{at}/hunter2@{at}/db"), "percent-encode"),
    ] {
        assert_says(refusal(PostgresStore::connect(&url).await), cause);
        assert_says(
            refusal(builder(url_of(proxy.port())).listener_url(url).connect().await),
            "invalid listener_url",
        );
    }
    let good = || builder(url_of(proxy.port()));
    for namespace in ["public", "pg_x", "information_schema", "Shop", "a\"b", "a'b", "$$"] {
        assert_says(refusal(good().namespace(namespace).connect().await), &format!("{namespace:?}"));
        assert_says(refusal(schema_sql(namespace)), "invalid namespace");
    }
    assert_says(refusal(good().namespace("").connect().await), "1 to 48");
    assert_says(refusal(good().connections_per_kind(0).connect().await), "invalid connections_per_kind");
    assert_says(refusal(good().connections_per_kind(usize::MAX).connect().await), "1 to 100");
    assert_says(refusal(good().response_timeout(Duration::ZERO).connect().await), "invalid response_timeout");
    assert_says(refusal(good().connect_timeout(Duration::ZERO).connect().await), "invalid connect_timeout");
    assert_eq!(proxy.accepted(), 0);
}

#[tokio::test]
async fn awkward_namespaces_work() {
    let server = PostgresServer::start();
    for namespace in ["a-b", "1x", "select", "user", "-", &"n".repeat(48)] {
        let store = builder(server.url()).namespace(namespace).response_timeout(Duration::MAX);
        let store = store.connect_timeout(Duration::MAX).connect().await.unwrap();
        deliver_one(&store).await;
        assert_hints_flow(&store, &mut watch(&store).await).await;
    }
}

#[tokio::test]
async fn failures_name_their_cause_and_never_the_password() {
    let server = PostgresServer::start();
    server.psql("SET password_encryption = 'scram-sha-256'; CREATE ROLE shop LOGIN PASSWORD 'hunter2'");
    let url = |password: &str, port: u16, database: &str| {
        format!("postgres://shop:{password}@127.0.0.1:{port}/{database}")
    };
    let port = server.port();

    let wrong = builder(url("hunter2x", port, "postgres")).connect().await;
    assert!(!wrong.as_ref().unwrap_err().is_transient());
    assert_says(refusal(wrong), "password authentication failed");
    assert_says(
        refusal(builder(url("hunter2", port, "nowhere")).connect().await),
        "\"nowhere\" does not exist",
    );
    assert_says(refusal(builder(url("hunter2", port, "postgres")).connect().await), "permission denied");

    let proxy = Proxy::to(port);
    let proxied = url("hunter2", proxy.port(), "postgres");
    proxy.refuse();
    let down = builder(&proxied).connect().await;
    assert!(down.as_ref().unwrap_err().is_transient());
    assert_says(refusal(down), &format!("127.0.0.1:{}: Connection refused", proxy.port()));
    assert_says(refusal(builder(server.url()).listener_url(&proxied).connect().await), "Connection refused");
    proxy.heal();
    proxy.swallow();
    let silent = builder(&proxied).connect_timeout(Duration::from_millis(100)).connect().await;
    assert_says(refusal(silent), "no answer within 100ms");

    server.psql("GRANT CREATE ON DATABASE postgres TO shop");
    let right = url("hunter2", port, "postgres");
    let pool = PgPoolOptions::new().connect_lazy(&right).unwrap();
    for settings in [builder(&right).listener_url(&right), PostgresStore::builder_from_pool(pool)] {
        let shown = format!("{settings:?}") + &format!("{:?}", settings.connect().await.unwrap());
        assert!(shown.contains(&port.to_string()) && !shown.contains("hunter2"), "{shown}");
    }
}

#[tokio::test]
async fn a_store_works_while_its_pool_is_exhausted() {
    let pool = PgPoolOptions::new().max_connections(1).connect(&postgres_url()).await.unwrap();
    let _only_connection = pool.acquire().await.unwrap();
    let store =
        PostgresStore::builder_from_pool(pool).namespace(unique_name("pool")).connect().await.unwrap();
    deliver_one(&store).await;
    assert_hints_flow(&store, &mut watch(&store).await).await;
}

#[tokio::test]
async fn many_topics_share_a_few_connections_that_end_with_their_use() {
    let server = PostgresServer::start();
    let proxy = Proxy::to(server.port());
    let store = builder(url_of(proxy.port())).connect().await.unwrap();
    let topics: Vec<_> = (0..200).map(|n| TopicName::new(format!("topic {n}")).unwrap()).collect();
    let watchers = join_all(topics.iter().map(async |topic| {
        let mut hints = store.watch(topic);
        next_hint(&mut hints).await;
        store.put(topic, &[message("a", past(0))]).await.unwrap();
        store.claim(topic, &claim_of(0)).await.unwrap();
        store.claim(topic, &claim_of(1)).await.unwrap();
        store.settle(topic, &[]).await.unwrap();
        store.stats(topic, &StatsRequest::default()).await.unwrap();
        hints
    }))
    .await;
    assert!(proxy.accepted() <= 11, "{} connections", proxy.accepted());

    let open = |filter: &str| {
        server.psql(&format!("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'dq' {filter}"))
    };
    assert_eq!(open("AND query LIKE '%LISTEN%'"), "1");
    drop(watchers);
    eventually("the listener has gone", || async { open("AND query LIKE '%LISTEN%'") == "0" }).await;
    let _outlives_its_store = watch(&store).await;
    drop(store);
    eventually("every connection has gone", || async { open("") == "0" }).await;
}

#[tokio::test]
async fn foreign_cursors_are_refused() {
    let (store, _) = fresh().await;
    for text in ["", "1:2", "x:y:z", "1:99999999999:a", "1:2:\0", "topic:\0"] {
        let page = PageRequest::default().after(Cursor::new(text));
        assert_says(store.list(&topic(), Shelf::Live, &page).await.unwrap_err(), "cursor");
        assert_says(store.topics(&page).await.unwrap_err(), "cursor");
    }
}

#[tokio::test]
async fn tls_is_used_or_refused_by_name() {
    let server = PostgresServer::start_tls();
    let verified = format!("{}?sslmode=verify-full", server.url());
    let trusted = builder(format!("{verified}&sslrootcert={}", server.ca_path().display())).connect().await;
    if cfg!(feature = "tls") {
        let store = trusted.unwrap();
        deliver_one(&store).await;
        assert_hints_flow(&store, &mut watch(&store).await).await;
        let untrusted = builder(verified).connect().await;
        assert!(!untrusted.as_ref().unwrap_err().is_transient());
        assert_says(refusal(untrusted), "certificate");
    } else {
        assert_says(refusal(trusted), "feature `tls`");
    }
}
