//! `dq serve`.

use std::process::Command;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use dq_harness::Process;
use dq_redis::{Delivery, Queue, RedisStore, Topic};
use serde_json::Value;

use crate::support::{Dq, Ran, on_both_stores};

const TOKEN: &str = "full-0123456789abcdef";
const SEND_TOKEN: &str = "send-0123456789abcdef";

on_both_stores!(the_api_answers_as_the_commands_do);

fn command(dq: &Dq, flags: &str, tokens: [&str; 2]) -> Command {
    let mut command = dq.command(&format!("--json serve {flags}"), &[]);
    command.env("DQ_TOKEN", tokens[0]).env("DQ_SEND_TOKEN", tokens[1]);
    command
}

/// With the URL that it prints.
fn serve(dq: &Dq, flags: &str, tokens: [&str; 2]) -> (Process, String) {
    let mut server = Process::spawn(&mut command(dq, &format!("--listen 127.0.0.1:0 {flags}"), tokens));
    let line: Value = serde_json::from_str(&server.next_line().unwrap()).unwrap();
    (server, line["url"].as_str().unwrap().into())
}

fn curl(url: &str, token: &str, more: &[&str]) -> Value {
    let mut curl = Command::new("curl");
    curl.args(["-sS", "--noproxy", "*", "-H", &format!("Authorization: Bearer {token}"), url]).args(more);
    Ran::of(&mut curl).exits(0).objects().remove(0)
}

fn the_api_answers_as_the_commands_do(dq: Dq) {
    let (mut server, url) = serve(&dq, "", [TOKEN, SEND_TOKEN]);
    assert!(!url.contains("token"), "{url}");
    let messages = format!("{url}api/topics/t/messages");
    let sent = curl(&messages, SEND_TOKEN, &["-d", r#"{"payload": {"n": 1}, "id": 7, "after": "1h"}"#]);
    assert_eq!(curl(&format!("{messages}/7"), TOKEN, &[]), dq.one("get t 7"));
    assert_eq!(curl(&format!("{url}api/topics/t"), TOKEN, &[]), dq.one("stats t"));
    assert_eq!(sent["outcome"], "created");
    assert!(curl(&format!("{messages}/7"), SEND_TOKEN, &[])["error"].is_string());

    server.signal("TERM");
    assert!(server.wait().success());
}

#[test]
fn without_a_token_it_makes_one_and_read_only_refuses_every_send() {
    let dq = Dq::at(dq_harness::redis_url());
    let (_server, link) = serve(&dq, "--read-only", ["", SEND_TOKEN]);
    let (url, token) = link.split_once("?token=").unwrap();
    assert_eq!(curl(&format!("{url}api/topics/t"), token, &[])["due"], 0);
    for token in [token, SEND_TOKEN] {
        assert!(
            curl(&format!("{url}api/topics/t/messages"), token, &["-d", r#"{"payload": 1}"#])["error"]
                .is_string()
        );
    }
    assert_ne!(serve(&dq, "", ["", ""]).1.split_once("?token=").unwrap().1, token);

    let taken = url.trim_start_matches("http://").trim_end_matches('/');
    Ran::of(&mut command(&dq, &format!("--listen {taken}"), ["", ""])).exits(1).says("cannot listen");
    Ran::of(&mut command(&dq, "--listen 7878", ["", ""])).exits(2).says("HOST:PORT");
    let weak =
        Ran::of(&mut command(&dq, "--listen 127.0.0.1:0", ["hunter2", ""])).exits(2).says("at least 16");
    assert!(!weak.err.contains("hunter2"));
}

#[tokio::test]
async fn curl_reaches_a_typed_handler_when_it_is_due() {
    #[derive(serde::Serialize, serde::Deserialize)]
    struct Order {
        number: u64,
    }

    let dq = Dq::at(dq_harness::redis_url());
    let queue = Queue::new(RedisStore::builder(&dq.url).namespace(&dq.namespace).connect().await.unwrap());
    let (tell, mut handled) = tokio::sync::mpsc::unbounded_channel();
    let handler =
        move |order: Delivery<Order>| async move { Ok(tell.send((order.number, SystemTime::now()))?) };
    let _worker = queue.worker().route(Topic::<Order>::new("t").handle(handler)).start().await.unwrap();

    let (_server, url) = serve(&dq, "", [TOKEN, ""]);
    let line = r#"{"payload": {"number": 17}, "after": "300ms"}"#;
    let sent = curl(&format!("{url}api/topics/t/messages"), TOKEN, &["-d", line]);
    let (number, at) = tokio::time::timeout(Duration::from_secs(60), handled.recv()).await.unwrap().unwrap();
    assert_eq!(number, 17);
    assert!(at >= UNIX_EPOCH + Duration::from_millis(sent["due_ms"].as_u64().unwrap()));
}
