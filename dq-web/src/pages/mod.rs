//! The dashboard's pages. Each renders its own content, and `layout` puts that in the frame.

mod charts;
mod confirm;
mod forms;
mod groups;
mod history;
mod layout;
mod lists;
mod message;
mod overview;
mod show;
mod task;
mod timeline;
mod topic;

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{RawQuery, State};
use axum::http::Uri;
use axum::response::Html;
use axum::routing::get;
use axum::{Extension, Router};
use dq_core::TopicName;
use futures::FutureExt;
use futures::future::BoxFuture;

use self::layout::Page;
pub(crate) use self::layout::{Notice, explain};
use crate::Role;
use crate::app::{App, Snapshot};
use crate::link::Link;
use crate::problem::Result;
use crate::search::Effort;
use crate::tasks::Change;

type Render = for<'a> fn(&'a Visit) -> BoxFuture<'a, Result<Page>>;

const PAGES: [(&str, Render); 16] = [
    ("topics", |visit| overview::render(visit).boxed()),
    ("topic", |visit| topic::render(visit).boxed()),
    ("messages", |visit| lists::messages(visit).boxed()),
    ("series", |visit| lists::series(visit).boxed()),
    ("parked", |visit| lists::parked(visit).boxed()),
    ("groups", |visit| groups::render(visit).boxed()),
    ("history", |visit| history::render(visit).boxed()),
    ("message", |visit| message::render(visit).boxed()),
    ("send", |visit| forms::send(visit).boxed()),
    ("limit", |visit| forms::limit(visit).boxed()),
    ("run", |visit| confirm::render(visit, Change::Run).boxed()),
    ("reschedule", |visit| confirm::render(visit, Change::Reschedule).boxed()),
    ("cancel", |visit| confirm::render(visit, Change::Cancel).boxed()),
    ("replay", |visit| confirm::render(visit, Change::Replay).boxed()),
    ("discard", |visit| confirm::render(visit, Change::Discard).boxed()),
    ("task", |visit| task::render(visit).boxed()),
];

/// The first two show what this process already knows. The others must count afresh before a change.
const NOT_CACHED: [&str; 7] = ["topics", "task", "run", "reschedule", "cancel", "replay", "discard"];

/// A request for a page.
struct Visit {
    app: Arc<App>,
    role: Role,
    link: Link,
}

impl Visit {
    fn may_change(&self) -> bool {
        self.role == Role::Full
    }

    fn topic(&self) -> Result<TopicName> {
        self.link.required("topic")
    }

    /// Another page of the same topic.
    fn to(&self, page: &'static str) -> Link {
        self.link.keeping(&["topic"]).on(page)
    }

    fn effort(&self) -> Result<Effort> {
        Effort::of(&self.link)
    }

    /// This page, counted or searched further, unless it goes as far as it can.
    fn further(&self) -> Option<Link> {
        self.effort().ok()?.further(&self.link)
    }

    /// For the head of a topic's page.
    async fn snapshot(&self) -> Result<Arc<Snapshot>> {
        let effort = if self.link.page == "topic" { self.effort()? } else { Effort::default() };
        self.app.snapshot(&self.topic()?, effort.cap()).await
    }
}

pub(crate) fn routes() -> Router<Arc<App>> {
    PAGES.into_iter().fold(Router::new(), |router, (page, render)| {
        let handler = move |State(app): State<Arc<App>>,
                            Extension(role): Extension<Role>,
                            RawQuery(query): RawQuery| async move {
            let link = Link::parse(page, query.unwrap_or_default().as_bytes());
            let visit = Visit { app: app.clone(), role, link: link.clone() };
            let load = async move { Ok(Bytes::from(render(&visit).await?.in_layout(&visit)?)) };
            let html =
                if NOT_CACHED.contains(&page) { load.await } else { app.pages.get((link, role), load).await };
            html.map(Html)
        };
        router.route(&format!("/{page}"), get(handler))
    })
}

/// The page that a request was for, without any token. The login form names it in `page`. It can lead nowhere but to
/// a page of the dashboard.
pub(crate) fn link_of(uri: &Uri) -> Link {
    let query = Link::parse("", uri.query().unwrap_or_default().as_bytes()).without("token");
    let name = if uri.path() == "/login" { query.text("page") } else { uri.path().trim_start_matches('/') };
    match PAGES.iter().find(|(page, _)| *page == name) {
        Some((page, _)) => query.without("page").on(page),
        None => Link::to("topics"),
    }
}
