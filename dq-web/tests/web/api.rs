//! The JSON API.

use std::time::Duration;

use axum::body::Body;
use dq_memory::TopicName;
use dq_testkit::{Call, Fault};
use serde_json::json;

use crate::site::*;

const MESSAGES: &str = "api/topics/jobs/messages";

#[tokio::test(start_paused = true)]
async fn a_message_is_sent_read_and_cancelled() {
    let site = Site::new();
    let line = r#"{"payload": {"n": 12345678901234567890123}, "id": 7, "after": "1h", "group": "g", "headers": {"k": "v"}}"#;
    let sent = site.post(MESSAGES, &format!("\u{feff}{line}\r\n")).await.is(200).json();
    assert_eq!(
        sent,
        json!({ "id": "7", "due_ms": sent["due_ms"], "outcome": "created", "was_running": false })
    );
    let again =
        site.post(MESSAGES, r#"[{"payload": 2, "id": 7, "if_absent": true}, {"payload": 3}]"#).await.json();
    assert_eq!([&again[0]["outcome"], &again[1]["outcome"]], ["kept", "created"]);

    let message = site.get(&format!("{MESSAGES}/7")).await.is(200).json();
    assert_eq!(message, json!(site.queue.explain(&JOBS, 7).await.unwrap()));
    assert_eq!(
        [&message["payload"], &message["due_ms"]],
        [&json!(r#"{"n": 12345678901234567890123}"#), &sent["due_ms"]]
    );
    assert_eq!(site.get("api/topics/jobs").await.json()["topic"], "jobs");

    let delete = async || site.with_token(FULL, &format!("DELETE {MESSAGES}/7"), "").await;
    assert_eq!(delete().await.json(), json!({ "id": "7", "outcome": "cancelled", "was_running": false }));
    assert!(delete().await.is(404).json()["error"].is_string());
    site.get(&format!("{MESSAGES}/7")).await.is(404).says("was not found");
    assert_eq!(site.post(MESSAGES, "[]").await.json(), json!([]));
}

#[tokio::test(start_paused = true)]
async fn any_name_comes_in_the_path_or_as_a_parameter() {
    let site = Site::new();
    for name in ["a/b", "..", "%2F", "a b+c?d&e", "<script>", "é"] {
        let (line, encoded) = (json!({ "payload": 1, "id": name }).to_string(), encode(name));
        site.post(&format!("api/topics/-/messages?topic={encoded}"), &line).await.is(200);
        assert!(site.queue.get(&TopicName::new(name).unwrap(), name).await.unwrap().is_some());
        for address in
            [format!("{encoded}/messages/{encoded}"), format!("-/messages?topic={encoded}&id={encoded}")]
        {
            assert_eq!(site.get(&format!("api/topics/{address}")).await.json()["id"], name);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_request_is_named_in_json_and_stores_nothing() {
    let site = Site::new();
    let among_good = |fields: serde_json::Value| json!([{ "payload": 1 }, fields]).to_string();
    for (body, status, cause) in [
        (String::new(), 400, "not a JSON object"),
        ("17".into(), 400, "not a JSON object"),
        (r#"{"payload": "#.into(), 400, "invalid JSON"),
        (r#"[{"payload": 1}"#.into(), 400, "invalid JSON"),
        (r#"{"payload": 1} {"payload": 2}"#.into(), 400, "trailing characters"),
        ("[".repeat(100_000), 400, "invalid JSON"),
        (among_good(json!([1])), 400, "at index 1"),
        (among_good(json!({ "id": 1 })), 400, "no `payload`"),
        (among_good(json!({ "payload": 1, "afetr": "1s" })), 400, "unknown field `afetr`"),
        (among_good(json!({ "payload": 1, "after": 30 })), 400, "needs a unit"),
        (among_good(json!({ "payload": 1, "after": "3000000d" })), 400, "year 9999"),
        (among_good(json!({ "payload": 1, "at": "2030-01-01 09:00" })), 400, "no time zone"),
        (among_good(json!({ "payload": 1, "id": "x".repeat(513) })), 400, "1 to 512"),
        (among_good(json!({ "payload": 1, "group": "" })), 400, "1 to 200"),
        (among_good(json!({ "payload": 1, "expires_after": 0 })), 400, "never start"),
        (among_good(json!({ "payload": 1, "headers": { "": "v" } })), 400, "a name is empty"),
        (among_good(json!({ "payload": "x".repeat((1 << 20) + 1) })), 413, "max_payload"),
        (json!(vec![json!({ "payload": 1 }); 10_001]).to_string(), 413, "limit is 10000"),
        (" ".repeat((8 << 20) + 1), 413, "max_body"),
    ] {
        let error = &site.post(MESSAGES, &body).await.is(status).json()["error"];
        assert!(error.as_str().unwrap().contains(cause), "{error}");
    }
    for (line, status, cause) in [
        ("POST api/topics/a%7Bb/messages", 400, "reserved"),
        ("POST api/topics/%FF/messages", 400, "UTF-8"),
        ("POST api/topics/jobs/messages?id=7", 400, "not known here"),
        ("DELETE api/topics/jobs/messages", 400, "id is missing"),
        ("PUT api/topics/jobs/messages", 405, "method"),
        ("GET api/nothing", 404, "nothing"),
    ] {
        site.with_token(FULL, line, r#"{"payload": 1}"#).await.is(status).says(cause).json();
    }
    site.with_token(FULL, &format!("POST {MESSAGES}"), b"{\"payload\": \"\xe9\"}".to_vec())
        .await
        .is(400)
        .says("UTF-8");
    assert_eq!(site.faults.count(Call::ALL), 0);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_never_ends_is_cut_off() {
    let (site, line) =
        (Site::with(tokens(), |dashboard| dashboard.max_body(100)), format!("POST {MESSAGES}"));
    let endless = futures::stream::repeat_with(|| Ok::<_, std::io::Error>(" "));
    site.with_token(FULL, &line, Body::from_stream(endless)).await.is(413).says("100 bytes");
    let silent = futures::stream::pending::<std::io::Result<&str>>();
    site.with_token(FULL, &line, Body::from_stream(silent)).await.is(408);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_is_down_is_told_for_each_message() {
    let site = Site::new();
    site.faults.start_outage(Fault::Unavailable);
    site.get("api/topics/jobs").await.is(503).json();
    let answer = site.post(MESSAGES, r#"[{"payload": 1}, {"payload": 2}]"#).await.is(503).json();
    assert!(answer["error"].is_string() && answer["results"][1]["error"].is_string(), "{answer}");
    site.faults.end_outage();
    tokio::time::sleep(Duration::from_secs(1)).await;
    site.post(MESSAGES, r#"{"payload": 1}"#).await.is(200);
}
