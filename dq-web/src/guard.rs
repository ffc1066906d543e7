//! What stands before every route: the checks on a request, logging in and out, and the headers of a response.

use std::sync::Arc;

use axum::extract::{OriginalUri, Request, State};
use axum::http::header::{self, HeaderValue};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::json;

use crate::access::host_of;
use crate::app::App;
use crate::link::Link;
use crate::problem::{Problem, Result};
use crate::{Role, pages};

const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// Far more than a token needs. Nobody is known yet when this much is read.
const MAX_LOGIN_BYTES: usize = 16 << 10;

pub(crate) fn public_routes() -> Router<Arc<App>> {
    Router::new()
        .route("/", get(to_the_overview))
        .route("/login", post(log_in))
        .route("/logout", post(log_out))
}

fn is_api(uri: &Uri) -> bool {
    uri.path() == "/api" || uri.path().starts_with("/api/")
}

fn only_reads(request: &Parts) -> bool {
    matches!(request.method, Method::GET | Method::HEAD)
}

/// Around every route.
pub(crate) async fn protect(State(app): State<Arc<App>>, request: Request, next: Next) -> Response {
    let (request, body) = request.into_parts();
    let uri = request.uri.clone();
    let mut response = match only_reads(&request) || is_from_this_site(&request) {
        true => next.run(Request::from_parts(request, body)).await,
        false => Problem::forbidden("a request from another site may not change anything").into_response(),
    };
    if let Some(problem) = response.extensions_mut().remove::<Problem>() {
        let (mut parts, _) = response.into_parts();
        parts.headers.remove(header::CONTENT_LENGTH);
        response = match is_api(&uri) {
            true => (parts, Json(json!({ "error": problem.text }))).into_response(),
            false => (parts, pages::explain(&app, &problem, &uri)).into_response(),
        };
    }
    let challenge =
        (response.status() == StatusCode::UNAUTHORIZED).then_some((header::WWW_AUTHENTICATE, "Bearer"));
    let always = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    for (name, value) in always.into_iter().chain(challenge) {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// A browser says where a write comes from: in `Sec-Fetch-Site`, or over plain HTTP only in `Origin`. A request with
/// neither is not a browser's.
fn is_from_this_site(request: &Parts) -> bool {
    let header = |name| request.headers.get(name).map(|value| value.to_str().unwrap_or_default());
    match (header("sec-fetch-site"), header("origin")) {
        (Some(site), _) => matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, origin)| {
            host_of(request).is_some_and(|host| host == origin) || header("x-forwarded-host") == Some(origin)
        }),
        (None, None) => true,
    }
}

/// Around every route that is not public.
pub(crate) async fn authorize(State(app): State<Arc<App>>, request: Request, next: Next) -> Result<Response> {
    let (mut request, body) = request.into_parts();
    let is_api = is_api(&request.uri);
    if !is_api && only_reads(&request) && app.access.has_tokens() {
        let query = Link::parse("", request.uri.query().unwrap_or_default().as_bytes());
        if let Some(token) = query.get("token") {
            let cookie = app.access.cookie_for(Some(token), &request)?;
            return Ok(([(header::SET_COOKIE, cookie)], pages::link_of(&request.uri)).into_response());
        }
    }
    let role = app.access.role_of(&request, !is_api).await?;
    match role {
        Role::ReadOnly if !only_reads(&request) => {
            return Err(Problem::forbidden("this access is read-only"));
        }
        Role::SendOnly if !is_api || request.method != Method::POST => {
            return Err(Problem::forbidden("this access may only send, through the API"));
        }
        _ => request.extensions.insert(role),
    };
    Ok(next.run(Request::from_parts(request, body)).await)
}

/// Without a slash at the end of the prefix, a relative link would leave it.
async fn to_the_overview(OriginalUri(uri): OriginalUri) -> Redirect {
    let folder =
        uri.path().rsplit('/').next().filter(|name| !name.is_empty()).map(|name| format!("./{name}/"));
    let overview = Link::parse("topics", uri.query().unwrap_or_default().as_bytes());
    Redirect::to(&format!("{}{overview}", folder.unwrap_or_default()))
}

async fn log_in(State(app): State<Arc<App>>, request: Request) -> Result<Response> {
    let (request, body) = request.into_parts();
    let body = axum::body::to_bytes(body, MAX_LOGIN_BYTES).await.unwrap_or_default();
    let cookie = app.access.cookie_for(Some(Link::parse("", &body).text("token")), &request)?;
    Ok(([(header::SET_COOKIE, cookie)], pages::link_of(&request.uri)).into_response())
}

async fn log_out(State(app): State<Arc<App>>, request: Parts) -> Result<Response> {
    Ok(([(header::SET_COOKIE, app.access.cookie_for(None, &request)?)], Link::to("topics")).into_response())
}
