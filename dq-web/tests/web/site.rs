//! A dashboard on the memory store, and requests to it that need no socket.

use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderMap, Request};
use dq_memory::{Delivery, HandlerResult, MemoryStore, Queue, Raw, SendBuilder, Topic, Worker, anyhow};
use dq_testkit::{Faults, FaultyStore};
use dq_web::{Access, Dashboard, Role};
use serde_json::Value;
use tower::ServiceExt;

pub(crate) const JOBS: Topic<String, Raw> = Topic::new("jobs");
pub(crate) const HOUR: Duration = Duration::from_hours(1);
pub(crate) const FULL: &str = "full-0123456789abcdef";
pub(crate) const READ: &str = "read-0123456789abcdef";
pub(crate) const SEND: &str = "send-0123456789abcdef";

pub(crate) fn tokens() -> Access {
    Access::token(FULL, Role::Full).or_token(READ, Role::ReadOnly).or_token(SEND, Role::SendOnly)
}

pub(crate) fn encode(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

/// Its payload says what it does.
pub(crate) async fn obey(job: Delivery<String>) -> HandlerResult<()> {
    match job.split_once(' ') {
        Some(("fail", error)) => anyhow::bail!("{error}"),
        Some(("hang", _)) => std::future::pending().await,
        _ => Ok(()),
    }
}

pub(crate) struct Site {
    /// It bypasses the faults, which are of the dashboard's calls alone.
    pub queue: Queue,
    pub faults: Faults,
    pub router: Router,
}

impl Site {
    pub(crate) fn new() -> Self {
        Self::with(tokens(), |dashboard| dashboard)
    }

    pub(crate) fn with(access: Access, configure: impl FnOnce(Dashboard) -> Dashboard) -> Self {
        let store = MemoryStore::new();
        let faulty = FaultyStore::new(store.clone(), 0);
        let faults = faulty.faults();
        let router = configure(Dashboard::new(Queue::new(faulty), access)).router().unwrap();
        Self { queue: Queue::new(store), faults, router }
    }

    pub(crate) fn send(&self, id: impl std::fmt::Display, payload: &str) -> SendBuilder {
        self.queue.send(&JOBS, &payload.into()).id(id)
    }

    /// Messages with the ids from 0, due a second apart from an hour on.
    pub(crate) async fn fill(&self, count: u64) {
        let later = |n| self.send(n, "ok").after(HOUR + Duration::from_secs(n));
        self.queue.send_all((0..count).map(later)).await.into_result().unwrap();
    }

    /// It has handled all that is due, with no retries.
    pub(crate) async fn work(&self) -> Worker {
        let worker = self.queue.worker().node("w").route(JOBS.handle(obey).retries(0).history(HOUR));
        let worker = worker.start().await.unwrap();
        tokio::time::sleep(Duration::from_secs(1)).await;
        worker
    }

    /// Waiting, due, running and parked.
    pub(crate) async fn counts(&self) -> [u64; 4] {
        let stats = self.queue.stats(&JOBS).await.unwrap();
        [stats.waiting, stats.due, stats.running, stats.parked].map(|count| count.get())
    }

    /// `line` is a method and an address without its first slash.
    pub(crate) async fn ask(&self, line: &str, headers: &[(&str, &str)], body: impl Into<Body>) -> Answer {
        let (method, address) = line.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(format!("/{address}"));
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, value.as_bytes()));
        let response = self.router.clone().oneshot(request.body(body.into()).unwrap()).await.unwrap();
        let (parts, body) = response.into_parts();
        let text = String::from_utf8(axum::body::to_bytes(body, usize::MAX).await.unwrap().into()).unwrap();
        Answer { line: line.into(), status: parts.status.as_u16(), headers: parts.headers, text }
    }

    pub(crate) async fn with_token(&self, token: &str, line: &str, body: impl Into<Body>) -> Answer {
        self.ask(line, &[("authorization", &format!("Bearer {token}"))], body).await
    }

    pub(crate) async fn get(&self, address: &str) -> Answer {
        self.with_token(FULL, &format!("GET {address}"), "").await
    }

    pub(crate) async fn post(&self, address: &str, body: &str) -> Answer {
        self.with_token(FULL, &format!("POST {address}"), body.to_owned()).await
    }

    /// Posts, and gives the page that it leads to.
    pub(crate) async fn act(&self, address: &str, body: &str) -> Answer {
        self.get(self.post(address, body).await.is(303).header("location")).await.is(200)
    }
}

#[derive(Debug)]
pub(crate) struct Answer {
    line: String,
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Answer {
    #[track_caller]
    pub(crate) fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}: {}", self.line, self.words());
        self
    }

    /// What a reader sees of a page.
    pub(crate) fn words(&self) -> String {
        let between_tags =
            self.text.split('<').map(|part| part.split_once('>').map_or(part, |(_, text)| text));
        unescape(
            &Vec::from_iter(String::from_iter(between_tags.flat_map(|text| [text, " "])).split_whitespace())
                .join(" "),
        )
    }

    #[track_caller]
    pub(crate) fn says(self, words: &str) -> Self {
        assert!(self.words().contains(words), "{}: no {words:?} in {}", self.line, self.words());
        self
    }

    #[track_caller]
    pub(crate) fn lacks(self, text: &str) -> Self {
        assert!(!self.text.contains(text), "{}: {text:?} is in {}", self.line, self.text);
        self
    }

    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        assert_eq!(self.header("content-type"), "application/json", "{self:?}");
        serde_json::from_str(&self.text).unwrap()
    }

    /// The targets of its links, or with `action` of its forms.
    pub(crate) fn targets(&self, attribute: &str) -> Vec<String> {
        let starts = self.text.split(&format!(" {attribute}=\"")).map(String::from).collect::<Vec<_>>();
        starts[1..].iter().map(|rest| unescape(rest.split('"').next().unwrap())).collect()
    }

    /// The first link or form whose target has all these parts.
    #[track_caller]
    pub(crate) fn target(&self, parts: &[&str]) -> String {
        let mut all = self.targets("href").into_iter().chain(self.targets("action"));
        let found = all.find(|target| parts.iter().all(|part| target.contains(part)));
        found.unwrap_or_else(|| panic!("{}: no link with {parts:?} in {}", self.line, self.text))
    }
}

fn unescape(html: &str) -> String {
    let entities = [("&#60;", "<"), ("&#62;", ">"), ("&#34;", "\""), ("&#39;", "'"), ("&#38;", "&")];
    entities.iter().fold(html.into(), |text, (entity, character)| text.replace(entity, character))
}
