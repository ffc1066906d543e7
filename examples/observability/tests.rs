use std::collections::BTreeSet;

use dq_harness::eventually;
use dq_testkit::{Fault, FaultyStore};
use serde_json::Value;

use super::*;

const TRACEPARENT: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";

struct Service {
    http: reqwest::Client,
    url: String,
}

impl Service {
    async fn get(&self, path: &str) -> reqwest::Response {
        self.http.get(format!("{}{path}", self.url)).send().await.unwrap()
    }

    async fn export(&self, name: &str, pages: u32, traceparent: &str) {
        let request =
            self.http.post(format!("{}/exports/{name}", self.url)).header("traceparent", traceparent);
        assert_eq!(request.json(&pages).send().await.unwrap().status(), StatusCode::ACCEPTED);
    }

    async fn metrics(&self) -> String {
        self.get("/metrics").await.text().await.unwrap()
    }

    async fn metric(&self, series: &str) -> Option<f64> {
        self.metrics().await.lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok())
    }

    async fn reaches(&self, series: &str, value: f64) {
        eventually(&format!("{series} is {value}"), || async { self.metric(series).await == Some(value) })
            .await;
    }

    async fn health_becomes(&self, status: StatusCode) {
        eventually(&format!("health is {status}"), || async { self.get("/health").await.status() == status })
            .await;
    }
}

/// One test, because a process has one recorder.
#[tokio::test]
async fn metrics_health_and_traces_tell_what_happened() -> anyhow::Result<()> {
    let log = tempfile::NamedTempFile::new()?;
    tracing_subscriber::fmt().with_ansi(false).with_writer(std::sync::Mutex::new(log.reopen()?)).init();
    let store = FaultyStore::new(MemoryStore::new(), 1);
    let faults = store.faults();
    let (url, worker) = start(store).await?;
    let service = Service { http: reqwest::Client::builder().no_proxy().build()?, url };

    service.export("sales", 3, TRACEPARENT).await;
    service.export("empty", 0, "not-a-trace").await;
    service.reaches(r#"dq_handled_total{topic="exports",outcome="done"}"#, 2.0).await;
    service.reaches(r#"dq_handled_total{topic="exports.done",outcome="done"}"#, 2.0).await;
    service.reaches(r#"dq_sent_total{topic="exports"}"#, 2.0).await;
    service.reaches(r#"dq_listener_failures_total{topic="exports.done"}"#, 1.0).await;
    service.reaches(r#"dq_lateness_seconds_count{topic="exports"}"#, 2.0).await;
    service.reaches(r#"dq_handler_seconds_count{topic="exports"}"#, 2.0).await;
    assert!(service.metric(r#"dq_handler_seconds_sum{topic="exports"}"#).await >= Some(0.06));

    let log = std::fs::read_to_string(&log)?;
    let line =
        |end: &str| log.lines().find(|line| line.ends_with(end)).unwrap_or_else(|| panic!("{end}: {log}"));
    assert!(line("exported pages=3").contains("delivery{topic=exports id=sales attempt=1"), "{log}");
    assert!(line("exported pages=3").contains(TRACEPARENT), "{log}");
    assert!(!line("exported pages=0").contains("traceparent"), "{log}");

    service.export("endless", u32::MAX, TRACEPARENT).await;
    service.reaches(r#"dq_running{topic="exports"}"#, 1.0).await;
    service.http.delete(format!("{}/exports/endless", service.url)).send().await?.error_for_status()?;
    service.reaches(r#"dq_lost_leases_total{topic="exports"}"#, 1.0).await;
    service.reaches(r#"dq_running{topic="exports"}"#, 0.0).await;

    service.health_becomes(StatusCode::OK).await;
    let health: Value = service.get("/health").await.json().await?;
    assert_eq!((&health["state"], &health["routes"][0]["done"]), (&"running".into(), &2.into()));

    faults.start_outage(Fault::Unavailable);
    service.health_becomes(StatusCode::SERVICE_UNAVAILABLE).await;
    assert!(service.get("/health").await.text().await?.contains(r#""error":""#));
    let claim_errors = || service.metric(r#"dq_store_errors_total{call="claim"}"#);
    eventually("a claim has failed", || async { claim_errors().await >= Some(1.0) }).await;
    faults.end_outage();
    service.health_becomes(StatusCode::OK).await;

    let metrics = service.metrics().await;
    let served = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    let page = include_str!("../../docs/observability.md");
    let documented =
        page.lines().filter(|line| line.starts_with("| `dq_")).filter_map(|line| line.split('`').nth(1));
    assert_eq!(BTreeSet::from_iter(served), BTreeSet::from_iter(documented));

    worker.shutdown().await;
    service.health_becomes(StatusCode::SERVICE_UNAVAILABLE).await;
    Ok(())
}
