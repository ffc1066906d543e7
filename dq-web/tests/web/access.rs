//! Nothing works without access, and nothing beyond it.

use axum::{Extension, Router};
use dq_memory::{MemoryStore, Queue};
use dq_testkit::Call;
use dq_web::{Access, Dashboard, Role};

use crate::site::*;

const READS: [&str; 11] = [
    "GET topics",
    "GET topic?topic=jobs",
    "GET messages?topic=jobs",
    "GET series?topic=jobs",
    "GET parked?topic=jobs",
    "GET groups?topic=jobs",
    "GET history?topic=jobs",
    "GET message?topic=jobs&id=0",
    "HEAD topics",
    "GET api/topics/jobs",
    "GET api/topics/jobs/messages/0",
];

const CHANGES: [&str; 16] = [
    "GET send",
    "GET limit?topic=jobs",
    "GET cancel?topic=jobs&all=yes",
    "GET replay?topic=jobs&all=yes",
    "POST send",
    "POST limit?topic=jobs",
    "POST pause?topic=jobs",
    "POST resume?topic=jobs",
    "POST run?topic=jobs&id=0",
    "POST reschedule?topic=jobs&id=0",
    "POST cancel?topic=jobs&all=yes",
    "POST replay?topic=jobs&all=yes",
    "POST discard?topic=jobs&all=yes",
    "POST task?id=a",
    "DELETE api/topics/jobs/messages/0",
    "DELETE api/topics/jobs/messages?id=0",
];

const SENDING: &str = "POST api/topics/jobs/messages";
const LINE: &str = r#"{"payload": 1}"#;

fn everything() -> impl Iterator<Item = &'static str> {
    READS.into_iter().chain(CHANGES).chain([SENDING, "GET task?id=a", "GET nowhere", "PUT topics"])
}

#[tokio::test(start_paused = true)]
async fn without_access_the_store_is_not_even_asked() {
    let wrong =
        [("authorization", "Bearer wrong-0123456789abcdef"), ("cookie", "dq=x"), ("host", "evil.example")];
    for (access, status) in [
        (tokens(), 401),
        (Access::check(|_| async { None }), 403),
        (Access::open(["localhost"], Role::Full), 403),
    ] {
        let site = Site::with(access, |dashboard| dashboard);
        for line in everything() {
            site.ask(line, &[], LINE).await.is(status);
            site.ask(line, &wrong, LINE).await.is(status).lacks("0123456789");
        }
        assert_eq!(site.faults.count(Call::ALL), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_changes_nothing_and_is_offered_nothing() {
    let site = Site::new();
    site.fill(1).await;
    for line in READS {
        let page = site.with_token(READ, line, "").await.is(200);
        assert!(page.text.matches("method=\"post\"").count() <= 1, "only the logout: {}", page.text);
    }
    for line in CHANGES.into_iter().chain([SENDING]) {
        site.with_token(READ, line, LINE).await.is(403).says("read-only");
    }
    assert_eq!(site.counts().await, [1, 0, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_sender_only_sends() {
    let site = Site::new();
    for line in READS.into_iter().chain(CHANGES) {
        site.with_token(SEND, line, LINE).await.is(403);
    }
    site.with_token(SEND, SENDING, LINE).await.is(200);
}

#[tokio::test(start_paused = true)]
async fn a_browser_trades_the_token_for_a_cookie_that_the_api_does_not_take() {
    let site = Site::new();
    let by_link = site.ask(&format!("GET topic?topic=a%2Fb&token={READ}"), &[], "").await.is(303);
    let form = site.ask("GET topic?topic=a%2Fb", &[], "").await.is(401).target(&["login"]);
    let https = [("x-forwarded-proto", "https")];
    let by_form = site.ask(&format!("POST {form}"), &https, format!("token=+{READ}")).await.is(303);
    for (login, is_secure) in [(by_link, false), (by_form, true)] {
        assert_eq!(login.header("location"), "topic?topic=a%2Fb");
        let (cookie, attributes) = login.header("set-cookie").split_once("; ").unwrap();
        assert_eq!(attributes, format!("HttpOnly; SameSite=Lax{}", if is_secure { "; Secure" } else { "" }));
        assert!(!cookie.contains(READ));
        let cookies = [("cookie", &*format!("other=é; {cookie}"))];
        site.ask("GET topics", &cookies, "").await.is(200).says("read-only");
        site.ask("GET api/topics/jobs", &cookies, "").await.is(401);
        site.with_token(cookie.split_once('=').unwrap().1, "GET topics", "").await.is(401);
    }
    let refusal = site.ask("GET topics?token=wrong-secret", &[], "").await.is(401).lacks("wrong-secret");
    assert_eq!(refusal.says("the token is wrong").header("set-cookie"), "");
    assert!(site.ask("POST logout", &[], "").await.header("set-cookie").contains("Max-Age=0"));
}

#[tokio::test(start_paused = true)]
async fn a_login_leads_only_to_a_page_of_the_dashboard() {
    let site = Site::new();
    for page in ["//evil.example", "https://evil.example", "../admin", "logout"] {
        let login =
            site.ask(&format!("POST login?page={}", encode(page)), &[], format!("token={FULL}")).await;
        assert_eq!(login.header("location"), "topics");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_from_another_site_is_refused() {
    let site = Site::with(Access::open(["Queue.internal", "[::1]:3000"], Role::Full), |dashboard| dashboard);
    for (host, name, value, is_allowed) in [
        ("queue.internal:80", "sec-fetch-site", "same-origin", true),
        ("queue.internal", "sec-fetch-site", "same-site", false),
        ("queue.internal", "sec-fetch-site", "cross-site", false),
        ("[::1]:3000", "origin", "http://[::1]:3000", true),
        ("[::1]:3001", "origin", "http://[::1]:3001", false),
        ("queue.internal", "origin", "http://queue.internal:8080", false),
        ("queue.internal", "origin", "http://queue.internal.evil.example", false),
        ("queue.internal", "origin", "null", false),
        ("queue.internal", "user-agent", "curl", true),
    ] {
        for (line, success) in [(SENDING, 200), ("POST pause?topic=jobs", 303)] {
            site.ask(line, &[("host", host), (name, value)], LINE).await.is(if is_allowed {
                success
            } else {
                403
            });
        }
    }
    assert_eq!(site.counts().await.iter().sum::<u64>(), 3);
}

#[tokio::test(start_paused = true)]
async fn the_applications_check_sees_its_own_middleware_under_any_prefix() {
    let check = Access::check(|request| async move { request.extensions.get::<Role>().copied() });
    let mut site = Site::with(check, |dashboard| dashboard);
    let mounted = Router::new().nest_service("/a/b", site.router.clone()).nest("/c/{id}", site.router);
    site.router = mounted.layer(Extension(Role::ReadOnly));
    for (address, location) in [("a/b", "./b/topics"), ("a/b/", "topics"), ("c/7?x=1", "./7/topics?x=1")] {
        assert_eq!(site.get(address).await.is(303).header("location"), location);
    }
    site.fill(1).await;
    for prefix in ["a/b", "c/0"] {
        site.get(&format!("{prefix}/topics")).await.is(200);
        site.get(&format!("{prefix}/api/topics/jobs/messages")).await.is(400).says("id is missing");
        site.post(&format!("{prefix}/pause?topic=jobs"), "").await.is(403);
    }
}

#[tokio::test(start_paused = true)]
async fn every_answer_has_a_strict_policy_and_is_not_kept() {
    let site = Site::new();
    for answer in [site.get("topics").await, site.get("a/b/c").await, site.ask("GET topics", &[], "").await] {
        let policy = answer.header("content-security-policy");
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
        assert_eq!(
            [answer.header("cache-control"), answer.header("x-content-type-options")],
            ["no-store", "nosniff"]
        );
    }
    assert!(site.get("a/b/c").await.is(404).target(&["dq.css"]).starts_with("../../assets/"));
    site.ask("GET assets/dq.css", &[], "").await.is(200);
}

#[test]
fn access_that_would_be_too_wide_is_refused() {
    for (access, cause) in [
        (Access::token("", Role::Full), "at least 16"),
        (Access::token("short", Role::Full).or_token(FULL, Role::Full), "at least 16"),
        (Access::token("sixteen or more characters", Role::Full), "no spaces"),
        (tokens().or_token(FULL, Role::SendOnly), "the same"),
        (Access::open([""; 0], Role::Full), "host names"),
        (Access::open(["*"], Role::Full), "host names"),
        (Access::open(["http://localhost"], Role::Full), "host names"),
        (Access::open(["localhost"], Role::Full).or_token(FULL, Role::Full), "only with"),
    ] {
        let dashboard = Dashboard::new(Queue::new(MemoryStore::new()), access);
        assert!(!format!("{dashboard:?} {:?}", tokens()).contains("0123"));
        let refusal = dashboard.router().unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
