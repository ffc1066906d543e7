//! A call whose client is cut off holds no lock while the server waits for that client.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use dq_harness::{PostgresServer, Proxy, eventually};
use dq_postgres::store::{
    Action, Bytes, Claim, NodeEntry, NodeUpdate, PageRequest, Put, Remove, Removed, Shelf, StatsRequest,
    Token, When,
};
use dq_postgres::{PostgresStore, Store};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::*;

fn large(mut put: Put, bytes: usize) -> Put {
    put.body = vec![7; bytes].into();
    put
}

fn announce(data: Bytes) -> NodeUpdate {
    NodeUpdate::Announce { entry: NodeEntry::new(node(), data), lifetime: HOUR }
}

/// Runs a call until its session waits for the client in `event`, and gives the tables that it has locked.
async fn locks_while_waiting(server: &PostgresServer, event: &str, call: impl Future) -> String {
    let waiting = format!("FROM pg_stat_activity WHERE state = 'active' AND wait_event = '{event}'");
    let is_waiting = || async { server.psql(&format!("SELECT count(*) {waiting}")) == "1" };
    tokio::select! {
        _ = call => panic!("the call ended"),
        () = eventually("the server waits for the client", is_waiting) => server.psql(&format!(
            "SELECT coalesce(relation::regclass::text, locktype) FROM pg_locks
             WHERE locktype <> 'virtualxid' AND pid IN (SELECT pid {waiting})"
        )),
    }
}

async fn end_sessions(server: &PostgresServer, event: &str) {
    let end = format!(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE state = 'active' AND wait_event = '{event}'"
    );
    eventually("the session has ended", || async { server.psql(&end).is_empty() }).await;
}

#[tokio::test]
async fn messages_in_a_stalled_reply_return_when_their_lease_ends() {
    let server = PostgresServer::start();
    let proxy = Proxy::to(server.port());
    let (direct, cut_off) = (builder(server.url()).connect().await.unwrap(), builder(url_of(proxy.port())));
    let cut_off = cut_off.connect().await.unwrap();
    put_all(&direct, &Vec::from_iter(numbered(0..32, past).into_iter().map(|put| large(put, 50_000)))).await;

    proxy.stall_replies_after(100_000);
    let request = Claim::new(node(), Token(0), 32, Duration::from_millis(100));
    assert_eq!(locks_while_waiting(&server, "ClientWrite", claim(&cut_off, request)).await, "");

    let cancel = [Remove::new(id(format_args!("{:022}", 0)))];
    let removed = direct.remove(&topic(), Shelf::Live, &cancel).await.unwrap().value;
    assert!(matches!(removed[..], [Removed::Deleted { .. }]), "{removed:?}");
    eventually("the rest return", || async { claim(&direct, claim_of(32)).await.records.len() == 31 }).await;
}

#[tokio::test]
async fn a_read_that_stalls_in_a_large_reply_holds_up_no_upgrade_and_no_vacuum() {
    let server = PostgresServer::start();
    let direct = builder(server.url()).connect().await.unwrap();
    put_all(&direct, &[large(message("a", past(0)), 4 << 20)]).await;
    direct.nodes(&topic(), &announce(vec![7; 4 << 20].into())).await.unwrap();
    server.psql("INSERT INTO dq.parked SELECT * FROM dq.messages");

    let read = async |store: &PostgresStore, name: &str| {
        let (topic, page) = (topic(), PageRequest::first(1000));
        let shelf = if name.ends_with("parked") { Shelf::Parked } else { Shelf::Live };
        match name {
            "get" | "get parked" => drop(store.get(&topic, shelf, &id("a")).await.unwrap()),
            "list" | "list parked" => drop(store.list(&topic, shelf, &page).await.unwrap()),
            "nodes" => drop(store.nodes(&topic, &NodeUpdate::Read).await.unwrap()),
            _ => drop(store.nodes(&topic, &announce(vec![7; 4 << 20].into())).await.unwrap()),
        }
    };
    for name in ["get", "get parked", "list", "list parked", "nodes", "heartbeat"] {
        let proxy = Proxy::to(server.port());
        let store = builder(url_of(proxy.port())).connect().await.unwrap();
        proxy.stall_replies_after(10_000);
        assert_eq!(locks_while_waiting(&server, "ClientWrite", read(&store, name)).await, "", "{name}");
        let snapshot = "SELECT backend_xmin FROM pg_stat_activity WHERE wait_event = 'ClientWrite'";
        assert_eq!(server.psql(snapshot), "", "{name}");
        proxy.cut();
        end_sessions(&server, "ClientWrite").await;
    }
}

/// A proxy that, once the flag is set, loses the `Sync` that ends a call. Postgres commits only when that arrives.
async fn losing_sync(target: u16) -> (u16, Arc<AtomicBool>) {
    const SYNC: &[u8] = b"S\0\0\0\x04";
    let listener = TcpListener::bind(("127.0.0.1", 0)).await.unwrap();
    let (port, flag) = (listener.local_addr().unwrap().port(), Arc::new(AtomicBool::new(false)));
    let loses = Arc::clone(&flag);
    tokio::spawn(async move {
        loop {
            let (mut requests, mut to_client) = listener.accept().await.unwrap().0.into_split();
            let (mut replies, mut to_server) =
                TcpStream::connect(("127.0.0.1", target)).await.unwrap().into_split();
            tokio::spawn(async move { tokio::io::copy(&mut replies, &mut to_client).await });
            let loses = Arc::clone(&loses);
            tokio::spawn(async move {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(length @ 1..) = requests.read(&mut buffer).await {
                    let is_call = buffer[0] == b'B' && buffer[..length].ends_with(SYNC);
                    if is_call && loses.load(Ordering::SeqCst) {
                        to_server.write_all(&buffer[..length - SYNC.len()]).await.unwrap();
                        return std::future::pending().await;
                    }
                    to_server.write_all(&buffer[..length]).await.unwrap();
                }
            });
        }
    });
    (port, flag)
}

#[tokio::test]
async fn no_call_holds_a_lock_while_the_end_of_its_request_is_missing() {
    let server = PostgresServer::start();
    let (port, loses) = losing_sync(server.port()).await;
    let direct = builder(server.url()).connect().await.unwrap();
    let store = builder(url_of(port)).connect().await.unwrap();
    put_all(&direct, &numbered(0..10, past)).await;
    let running = claim(&direct, claim_of(4)).await.records;
    loses.store(true, Ordering::SeqCst);

    let (topic, page) = (topic(), PageRequest::default());
    macro_rules! check {
        ($($call:expr),* $(,)?) => {$(
            let locks = locks_while_waiting(&server, "ClientRead", Box::pin(async { $call.await })).await;
            assert_eq!(locks, "", "{}", stringify!($call));
            end_sessions(&server, "ClientRead").await;
        )*};
    }
    check!(
        put_all(&store, &[message("hinted", past(0))]),
        put_all(&store, &[message("distant", past(9_000_000_000_000))]),
        claim(&store, claim_of(0)),
        claim(&store, claim_of(1)),
        claim(&store, claim_of(3).with_max_bytes(1)),
        settle(&store, &running[..1], &Action::Remove),
        settle(&store, &running[1..2], &Action::Extend { lease: HOUR }),
        settle(&store, &running[2..3], &Action::Wait { due: When::At(past(0)), state: Bytes::new() }),
        settle(&store, &running[3..], &Action::Assign { node: node(), lease: HOUR, state: Bytes::new() }),
        claim(&store, claim_of(1)),
        store.remove(&topic, Shelf::Live, &[Remove::new(id("distant"))]),
        store.get(&topic, Shelf::Live, &id("hinted")),
        store.list(&topic, Shelf::Live, &page),
        store.stats(&topic, &StatsRequest::default()),
        store.topics(&page),
        store.nodes(&topic, &announce(Bytes::new())),
        store.set_paused(&topic, true),
        claim(&store, claim_of(0)),
        claim(&store, claim_of(1)),
        store.set_paused(&topic, false),
    );

    let everything = claim(&direct, claim_of(100)).await.records;
    ack(&direct, &everything).await;
    put_grouped(&direct, &["a1", "b1"]).await;
    let running = takes(&direct, &["a1", "b1"]).await;
    check!(
        declare(&store, |limits| limits.ordered = true),
        put_grouped(&store, &["a2", "c1"]),
        claim(&store, claim_of(0)),
        claim(&store, claim_of(1)),
        settle(&store, &running[..1], &Action::Remove),
        settle(&store, &running[1..], &Action::Extend { lease: HOUR }),
        store.remove(&topic, Shelf::Live, &[Remove::new(id("a2"))]),
        store.groups(&topic, &page),
        store.set_paused(&topic, false),
    );
}
