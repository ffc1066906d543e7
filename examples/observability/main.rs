//! A service with Prometheus metrics, a health endpoint, and W3C trace context that goes from an HTTP request, through
//! the queue, to the span of the delivery. The metrics need dq's `metrics` feature.
//!
//! ```text
//! cargo run --example observability
//! ```

#[path = "../serve.rs"]
mod serve;
#[cfg(test)]
mod tests;
mod trace;

use std::time::Duration;

use anyhow::ensure;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use dq_memory::{Channel, Delivery, HandlerResult, Health, MemoryStore, Queue, Store, Topic, Worker};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

/// Both carry a number of pages.
const EXPORT: Topic<u32> = Topic::new("exports");
const EXPORTED: Channel<u32> = Channel::new("exports.done");

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt::init();
    let (url, worker) = start(MemoryStore::new()).await?;

    println!("Try these, and stop with Ctrl-C:");
    println!("  curl {url}/exports/sales --json 3 -H 'traceparent: 00-{:032x}-{:016x}-01'", 0xabc, 0xdef);
    println!("  curl {url}/metrics");
    println!("  curl {url}/health");
    tokio::signal::ctrl_c().await?;
    worker.shutdown().await;
    Ok(())
}

async fn start(store: impl Store) -> anyhow::Result<(String, Worker)> {
    // Before the first send or worker, which register their metrics with whatever recorder is there.
    let metrics = install_recorder()?;
    let queue = Queue::builder(store).propagator(trace::Traceparent).build()?;
    let exports = EXPORT.handle(export).lease(Duration::from_secs(6));
    let worker = queue.worker().route(exports).route(EXPORTED.listen(mail_link)).start().await?;

    let app = Router::new()
        .route("/exports/{name}", post(request_export).delete(cancel_export).with_state(queue))
        .layer(middleware::from_fn(trace::continue_trace))
        .route("/health", get(health).with_state(worker.clone()))
        .route("/metrics", get(move || async move { metrics.render() }));
    Ok((serve::serve(app).await?, worker))
}

fn install_recorder() -> anyhow::Result<PrometheusHandle> {
    let seconds = [0.001, 0.002, 0.005, 0.01, 0.05, 0.25, 1.0, 5.0, 30.0];
    let metrics = PrometheusBuilder::new().set_buckets(&seconds)?.install_recorder()?;
    // Without upkeep, samples pile up for as long as nobody scrapes.
    let upkeep = metrics.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(metrics)
}

async fn health(State(worker): State<Worker>) -> (StatusCode, Json<Health>) {
    let health = worker.health();
    (if health.is_ok() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(health))
}

async fn request_export(
    State(queue): State<Queue>,
    Path(name): Path<String>,
    Json(pages): Json<u32>,
) -> StatusCode {
    status_of(queue.send(&EXPORT, &pages).id(name).await)
}

async fn cancel_export(State(queue): State<Queue>, Path(name): Path<String>) -> StatusCode {
    status_of(queue.cancel(&EXPORT, name).await)
}

fn status_of<T>(result: dq_memory::Result<T>) -> StatusCode {
    match result {
        Ok(_) => StatusCode::ACCEPTED,
        Err(dq_memory::Error::Invalid { .. }) => StatusCode::BAD_REQUEST,
        Err(_) => StatusCode::SERVICE_UNAVAILABLE,
    }
}

async fn export(pages: Delivery<u32>) -> HandlerResult<()> {
    for _ in 0..*pages {
        ensure!(!pages.meta().is_lease_lost(), "the export was cancelled");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    // Like every event of a handler, this is in the `delivery` span, which has the sender's `traceparent`.
    tracing::info!(pages = *pages, "exported");
    pages.meta().queue().broadcast(&EXPORTED, &pages).await?;
    Ok(())
}

async fn mail_link(pages: Delivery<u32>) -> HandlerResult<()> {
    ensure!(*pages > 0, "there is nothing to link to");
    tracing::info!("mailed a link to the export");
    Ok(())
}
