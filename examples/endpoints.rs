//! The other side of the webhooks example: endpoints on a loopback server, one that works and three that fail in different ways.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};

pub(crate) const NAMES: [&str; 4] = ["steady", "busy", "flaky", "gone"];

/// An event, and when it came.
type Call = (String, Instant);

#[derive(Clone, Default)]
pub(crate) struct Endpoints(Arc<Mutex<HashMap<String, Vec<Call>>>>);

impl Endpoints {
    /// Returns the server's URL, to which an endpoint's adds its name.
    pub(crate) async fn serve(&self) -> anyhow::Result<String> {
        crate::serve::serve(Router::new().route("/{name}", post(receive)).with_state(self.clone())).await
    }

    pub(crate) fn calls_to(&self, name: &str) -> Vec<Call> {
        self.0.lock().unwrap().get(name).cloned().unwrap_or_default()
    }
}

async fn receive(
    State(endpoints): State<Endpoints>,
    Path(name): Path<String>,
    Json(event): Json<String>,
) -> Response {
    let response = match (name.as_str(), endpoints.calls_to(&name).len()) {
        ("busy", 0) => (StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, "2")]).into_response(),
        ("flaky", 0..2) => StatusCode::BAD_GATEWAY.into_response(),
        ("gone", _) => StatusCode::GONE.into_response(),
        _ => StatusCode::NO_CONTENT.into_response(),
    };
    println!("{name:6} got {event:7} and answered {}", response.status());
    endpoints.0.lock().unwrap().entry(name).or_default().push((event, Instant::now()));
    response
}
