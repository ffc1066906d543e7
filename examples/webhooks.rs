//! Delivers webhooks in order and at five a second per endpoint, on any number of workers. `Retry-After` holds back
//! the whole endpoint, other failures back off, and an endpoint that will never accept is paused.
//!
//! ```text
//! cargo run --example webhooks [-- STORE_URL]
//! ```

mod endpoints;
mod serve;

use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow};
use dq_memory::{
    Backoff, Delivery, Failure, Final, HandlerResult, Outcome, PageRequest, Queue, Rate, ResultExt, Topic,
};
use reqwest::StatusCode;
use reqwest::header::RETRY_AFTER;

#[derive(serde::Serialize, serde::Deserialize)]
struct Webhook {
    url: String,
    event: String,
}

const WEBHOOKS: Topic<Webhook> = Topic::new("webhooks");
/// An endpoint is someone else's server, so what it may ask for has a limit.
const LONGEST_WAIT: Duration = Duration::from_hours(6);

async fn deliver(hook: Delivery<Webhook>, http: reqwest::Client) -> HandlerResult {
    // Delivery is at least once, and the id lets the endpoint drop repeats.
    let request = http.post(&hook.url).header("Idempotency-Key", hook.meta().id().as_str()).json(&hook.event);
    let response = request.send().await.context("calling the endpoint")?;
    let status = response.status();
    let may_pass = status.is_server_error()
        || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
    let refused = Err(anyhow!("the endpoint answered {status}"));
    match response.headers().get(RETRY_AFTER).and_then(|value| wait(value.to_str().ok()?, SystemTime::now()))
    {
        _ if status.is_success() => Ok(Outcome::done()),
        _ if !may_pass => refused.permanent(),
        Some(wait) => Ok(Outcome::throttle_group(wait)),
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

/// Parking alone would let later events pass this one. To go on in order, replay it and then resume the group.
async fn give_up(hook: Delivery<Webhook>, failure: Failure) -> HandlerResult<Final> {
    let endpoint = hook.meta().group().context("the webhook has no endpoint")?;
    hook.meta().queue().pause_group(&WEBHOOKS, endpoint).await?;
    println!("{endpoint} is paused: {failure}");
    Ok(Final::Park)
}

async fn run(queue: &Queue, server: &str) -> anyhow::Result<()> {
    let http = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).build()?;
    let route = WEBHOOKS
        .handle(move |hook| deliver(hook, http))
        .ordered()
        .group_rate(Rate::per_second(5))
        .timeout(Duration::from_secs(30))
        .retries(15)
        .retry_after(Backoff::exponential(Duration::from_millis(200), Duration::from_hours(1)))
        .on_final(give_up);
    let worker = queue.worker().route(route).start().await?;

    for event in ["created", "paid", "shipped"] {
        for endpoint in endpoints::NAMES {
            let hook = Webhook { url: format!("{server}/{endpoint}"), event: event.into() };
            queue.send(&WEBHOOKS, &hook).group(endpoint).await?;
        }
    }
    while queue.groups(&WEBHOOKS, &PageRequest::default()).await?.items.iter().any(|group| !group.paused) {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    worker.shutdown().await;
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let server = endpoints::Endpoints::default().serve().await?;
    run(&dq_examples::queue_from_arguments().await?, &server).await
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use dq_memory::{MemoryStore, Reason};

    use super::*;

    #[tokio::test]
    async fn each_endpoint_gets_its_events_in_order_and_at_its_pace() -> anyhow::Result<()> {
        let (queue, endpoints) = (Queue::new(MemoryStore::new()), endpoints::Endpoints::default());
        let start = Instant::now();
        run(&queue, &endpoints.serve().await?).await?;

        let events = |name| Vec::from_iter(endpoints.calls_to(name).into_iter().map(|call| call.0)).join(" ");
        assert_eq!(events("steady"), "created paid shipped");
        assert_eq!(events("busy"), "created created paid shipped");
        assert_eq!(events("flaky"), "created created created paid shipped");
        assert_eq!(events("gone"), "created");

        // Two intervals, less the 20 ms of the default burst.
        assert!(
            endpoints.calls_to("steady")[2].1 - start >= Duration::from_millis(380),
            "the rate was exceeded"
        );
        let busy = endpoints.calls_to("busy");
        assert!(busy[1].1 - busy[0].1 >= Duration::from_secs(2), "Retry-After was not honoured");

        let parked = queue.parked(&WEBHOOKS, &PageRequest::default()).await?.items;
        let gone = Failure::new(Reason::Permanent).with_error("the endpoint answered 410 Gone");
        assert_eq!(Vec::from_iter(parked.into_iter().map(|parked| parked.failure)), [gone]);
        assert_eq!(queue.stats(&WEBHOOKS).await?.due, 2);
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
