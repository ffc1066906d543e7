//! Delivers webhooks with exponential back-off. It waits as long as `Retry-After` asks, and gives up at once on a
//! receiver that will never accept. The receivers are a loopback server that the example starts.
//!
//! ```text
//! cargo run --example webhooks [-- STORE_URL]
//! ```

mod serve;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, anyhow};
use axum::Router;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use dq_memory::{Backoff, Delivery, Failure, Final, HandlerResult, Queue, ResultExt, Topic};
use reqwest::StatusCode;
use reqwest::header::RETRY_AFTER;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Webhook {
    url: String,
    event: serde_json::Value,
}

const WEBHOOKS: Topic<Webhook> = Topic::new("webhooks");
/// The receiver is someone else's server, so what it may ask for has a limit.
const LONGEST_WAIT: Duration = Duration::from_hours(6);

async fn deliver(hook: Delivery<Webhook>, http: reqwest::Client) -> HandlerResult<()> {
    // Delivery is at least once, and the id lets the receiver drop repeats.
    let request = http.post(&hook.url).header("Idempotency-Key", hook.meta().id().as_str()).json(&hook.event);
    let response = request.send().await.context("calling the receiver")?;
    let status = response.status();
    println!("{} attempt {}: {status}", hook.url, hook.meta().attempt());
    if status.is_success() {
        return Ok(());
    }

    let refused = Err(anyhow!("the receiver answered {status}"));
    let may_pass = status.is_server_error()
        || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
    let asked_for =
        response.headers().get(RETRY_AFTER).and_then(|value| wait(value.to_str().ok()?, SystemTime::now()));
    match asked_for {
        _ if !may_pass => refused.permanent(),
        Some(wait) => refused.retry_after(wait),
        None => refused,
    }
}

/// `Retry-After` is a number of seconds or an HTTP date.
fn wait(retry_after: &str, now: SystemTime) -> Option<Duration> {
    let wait = match retry_after.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => httpdate::parse_http_date(retry_after).ok()?.duration_since(now).unwrap_or_default(),
    };
    Some(wait.min(LONGEST_WAIT))
}

async fn give_up(hook: Delivery<Webhook>, failure: Failure) -> HandlerResult<Final> {
    println!("{} is parked: {failure}", hook.url);
    Ok(Final::Park)
}

/// Which receiver was called, and when.
type Calls = Arc<Mutex<Vec<(String, Instant)>>>;

async fn receive(State(calls): State<Calls>, Path(name): Path<String>) -> Response {
    let mut calls = calls.lock().unwrap();
    let earlier = calls.iter().filter(|(called, _)| *called == name).count();
    calls.push((name.clone(), Instant::now()));
    match (name.as_str(), earlier) {
        ("busy", 0) => (StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, "2")]).into_response(),
        ("flaky", 0..2) => StatusCode::BAD_GATEWAY.into_response(),
        ("gone", _) => StatusCode::GONE.into_response(),
        _ => StatusCode::NO_CONTENT.into_response(),
    }
}

async fn run(queue: &Queue) -> anyhow::Result<Calls> {
    let calls = Calls::default();
    let server =
        serve::serve(Router::new().route("/{name}", post(receive)).with_state(calls.clone())).await?;

    let http = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).build()?;
    let route = WEBHOOKS
        .handle(move |hook| deliver(hook, http))
        .timeout(Duration::from_secs(30))
        .retries(15)
        .retry_after(Backoff::exponential(Duration::from_millis(200), Duration::from_hours(1)))
        .on_final(give_up);
    let worker = queue.worker().route(route).start().await?;

    let mut ids = Vec::new();
    for receiver in ["busy", "flaky", "gone"] {
        let hook = Webhook { url: format!("{server}/{receiver}"), event: serde_json::json!({ "paid": 17 }) };
        ids.push(queue.send(&WEBHOOKS, &hook).await?.id);
    }
    for id in ids {
        while queue.get(&WEBHOOKS, &id).await?.is_some() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
    worker.shutdown().await;
    Ok(calls)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    run(&dq_examples::queue_from_arguments().await?).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use dq_memory::{MemoryStore, PageRequest, Reason};

    use super::*;

    #[tokio::test]
    async fn each_receiver_is_retried_as_it_deserves() -> anyhow::Result<()> {
        let queue = Queue::new(MemoryStore::new());
        let calls = run(&queue).await?.lock().unwrap().clone();
        let times =
            |name: &str| Vec::from_iter(calls.iter().filter(|call| call.0 == name).map(|call| call.1));

        assert_eq!(["busy", "flaky", "gone"].map(|name| times(name).len()), [2, 3, 1]);
        assert!(
            times("busy")[1] - times("busy")[0] >= Duration::from_secs(2),
            "Retry-After was not honoured"
        );

        let parked = queue.parked(&WEBHOOKS, &PageRequest::default()).await?.items;
        let gone = Failure::new(Reason::Permanent).with_error("the receiver answered 410 Gone");
        assert_eq!(Vec::from_iter(parked.into_iter().map(|parked| parked.failure)), [gone]);
        Ok(())
    }

    #[test]
    fn retry_after_is_read_in_both_forms_and_capped() {
        let now = httpdate::parse_http_date("Mon, 04 Jan 2027 10:00:00 GMT").unwrap();
        assert_eq!(wait("120", now), Some(Duration::from_mins(2)));
        assert_eq!(wait("Mon, 04 Jan 2027 10:05:00 GMT", now), Some(Duration::from_mins(5)));
        assert_eq!(wait("Mon, 04 Jan 2027 09:00:00 GMT", now), Some(Duration::ZERO));
        assert_eq!(wait("99999999999", now), Some(LONGEST_WAIT));
        assert_eq!(wait("soon", now), None);
    }
}
