use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use dq_harness::{PostgresServer, Proxy, RedisServer, wait_until};

struct Client(BufReader<TcpStream>);

impl Client {
    fn of(proxy: &Proxy) -> Self {
        Self(BufReader::new(TcpStream::connect(("127.0.0.1", proxy.port())).unwrap()))
    }

    /// The reply to an increment: empty if the connection is closed, `None` if nothing comes in time.
    fn increment_within(&mut self, patience: Duration) -> Option<String> {
        let _ = self.0.get_mut().write_all(b"INCR n\r\n");
        let _ = self.0.get_mut().set_read_timeout(Some(patience));
        let mut reply = String::new();
        match self.0.read_line(&mut reply) {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => None,
            _ => Some(reply.trim().to_owned()),
        }
    }

    fn increment(&mut self) -> String {
        self.increment_within(Duration::from_secs(60)).expect("a reply")
    }

    fn gets_no_reply(&mut self) -> bool {
        self.increment_within(Duration::from_millis(200)).is_none()
    }
}

#[test]
fn a_cut_closes_only_the_open_connections() {
    let redis = RedisServer::start();
    let proxy = Proxy::to(redis.port());
    let mut client = Client::of(&proxy);
    assert_eq!(client.increment(), ":1");
    proxy.cut();
    assert_eq!(client.increment(), "");
    assert_eq!(Client::of(&proxy).increment(), ":2");
    assert_eq!(proxy.accepted(), 2);
}

#[test]
fn swallowed_requests_never_arrive() {
    let redis = RedisServer::start();
    let proxy = Proxy::to(redis.port());
    proxy.swallow();
    assert!(Client::of(&proxy).gets_no_reply());
    assert_eq!(redis.cli(&["EXISTS", "n"]), "0");
}

#[test]
fn a_request_whose_reply_is_dropped_is_applied() {
    let redis = RedisServer::start();
    let proxy = Proxy::to(redis.port());
    proxy.drop_replies();
    assert!(Client::of(&proxy).gets_no_reply());
    wait_until("the request is applied", || redis.cli(&["GET", "n"]) == "1");
    proxy.heal();
    assert_eq!(Client::of(&proxy).increment(), ":2");
}

#[test]
fn a_delay_holds_both_directions_back() {
    let redis = RedisServer::start();
    let proxy = Proxy::to(redis.port());
    proxy.delay(Duration::from_millis(100));
    let start = Instant::now();
    assert_eq!(Client::of(&proxy).increment(), ":1");
    assert!(start.elapsed() >= Duration::from_millis(200));
}

#[test]
fn only_a_long_reply_stalls_and_the_client_gets_its_start() {
    let redis = RedisServer::start();
    redis.cli(&["SETRANGE", "long", "100000", "x"]);
    let proxy = Proxy::to(redis.port());
    proxy.stall_replies_after(10);
    let mut client = Client::of(&proxy);
    for count in 1..=5 {
        assert_eq!(client.increment(), format!(":{count}"));
    }
    assert_eq!(proxy.stalled(), 0);

    client.0.get_mut().write_all(b"GET long\r\n").unwrap();
    let mut start = [0; 10];
    client.0.read_exact(&mut start).unwrap();
    assert_eq!((&start, proxy.stalled()), (b"$100001\r\n\0", 1));
    proxy.heal();
    assert!(client.gets_no_reply());
    assert_eq!(Client::of(&proxy).increment(), ":6");
}

#[test]
fn postgres_waits_to_write_a_stalled_reply_until_the_cut() {
    let postgres = PostgresServer::start();
    let proxy = Proxy::to(postgres.port());
    let mut client = TcpStream::connect(("127.0.0.1", proxy.port())).unwrap();
    let framed = |body: &[u8]| [&(body.len() as u32 + 4).to_be_bytes(), body].concat();
    let query = |sql: &str| [b"Q".to_vec(), framed(format!("{sql}\0").as_bytes())].concat();
    client.write_all(&framed(b"\0\x03\0\0user\0postgres\0\0")).unwrap();
    proxy.stall_replies_after(20_000);
    client.write_all(&query("SELECT repeat('y', 1000000)")).unwrap();
    wait_until("the reply has stalled", || proxy.stalled() == 1);
    drop(client);
    proxy.heal();
    let writers =
        "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'ClientWrite' AND query LIKE '%''y''%'";
    wait_until("the server waits to write", || postgres.psql(writers) == "1");
    proxy.cut();
    wait_until("the session has ended", || postgres.psql(writers) == "0");
    assert_eq!(proxy.stalled(), 0);
}
