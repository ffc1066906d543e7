use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use dq_harness::{Proxy, RedisServer, wait_until};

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
