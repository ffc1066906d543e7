//! W3C trace context with no tracing SDK. With OpenTelemetry, its text map propagator does the work of both methods.

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use dq_memory::{Headers, Propagator};

tokio::task_local! {
    static CURRENT: String;
}

/// Makes the request's `traceparent` the current one while the request is served.
pub(crate) async fn continue_trace(request: Request, next: Next) -> Response {
    let parent = request.headers().get("traceparent").and_then(|value| value.to_str().ok());
    match parent.filter(|parent| is_well_formed(parent)).map(str::to_owned) {
        Some(parent) => CURRENT.scope(parent, next.run(request)).await,
        None => next.run(request).await,
    }
}

/// A version, a trace id, a parent id and flags, in hexadecimal.
fn is_well_formed(parent: &str) -> bool {
    parent.split('-').map(str::len).eq([2, 32, 16, 2])
        && parent.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
}

pub(crate) struct Traceparent;

impl Propagator for Traceparent {
    fn inject(&self, headers: &mut Headers) {
        let _ = CURRENT.try_with(|parent| headers.insert("traceparent", parent));
    }

    fn extract(&self, headers: &Headers, span: &tracing::Span) {
        span.record("traceparent", headers.get("traceparent"));
    }
}
