//! The frame around every page, and the pages that explain a refusal.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use askama::Template;
use axum::http::{StatusCode, Uri};
use axum::response::Html;
use dq_core::Overview;

use super::show::{self, Badge};
use super::{Visit, link_of};
use crate::app::{App, Snapshot};
use crate::assets;
use crate::link::Link;
use crate::problem::{Problem, Result};

/// A busy topic always has some due messages, for a moment each.
const OVERDUE: Duration = Duration::from_secs(5);

/// What a page says after an action. A link carries only its name, so that no link can put words on a page.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Notice {
    Sent,
    Moved,
    Triggered,
    Cancelled,
    Replayed,
    Discarded,
    Paused,
    Resumed,
    Limited,
    Cleared,
}

const NOTICES: [(Notice, &str); 10] = [
    (Notice::Sent, "Sent."),
    (Notice::Moved, "Moved."),
    (Notice::Triggered, "Triggered. One more occurrence runs, and the schedule keeps its beat."),
    (Notice::Cancelled, "Cancelled. If a handler had started, it goes on."),
    (Notice::Replayed, "Replayed, with fresh retries."),
    (Notice::Discarded, "Discarded."),
    (Notice::Paused, "Paused. Running handlers finish, and sends still work."),
    (Notice::Resumed, "Resumed."),
    (Notice::Limited, "The limit is set."),
    (Notice::Cleared, "The override is cleared."),
];

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// What is wrong with a topic, worst first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Trouble {
    pub is_overdue: bool,
    pub has_no_worker: bool,
    pub has_parked: bool,
    pub is_paused: bool,
}

impl Trouble {
    pub(super) fn of(Overview { stats, workers, .. }: &Overview, now: SystemTime) -> Self {
        Self {
            is_overdue: stats.oldest_due.is_some_and(|due| due + OVERDUE <= now),
            has_no_worker: *workers == 0
                && stats.running.get() == 0
                && stats.due.get() + stats.waiting.get() > 0,
            has_parked: stats.parked.get() > 0,
            is_paused: stats.paused,
        }
    }

    pub(super) fn badges(overview: &Overview, now: SystemTime) -> Vec<Badge> {
        let (trouble, stats) = (Self::of(overview, now), &overview.stats);
        let late = stats.oldest_due.and_then(|due| now.duration_since(due).ok()).unwrap_or_default();
        let badges = [
            trouble.is_overdue.then(|| Badge::new(format_args!("overdue {}", show::duration(late)), "bad")),
            trouble.has_no_worker.then(|| Badge::new("no worker", "bad")),
            trouble
                .has_parked
                .then(|| Badge::new(format_args!("{} parked", show::count(stats.parked)), "warn")),
            trouble.is_paused.then(|| Badge::new("paused", "info")),
        ];
        badges.into_iter().flatten().collect()
    }
}

/// A page's own content.
pub(super) struct Page {
    title: String,
    html: String,
    /// The store's time.
    now: Option<SystemTime>,
    /// With the tab that it belongs to.
    topic: Option<(Arc<Snapshot>, &'static str)>,
    is_live: bool,
}

impl Page {
    pub(super) fn new(title: impl fmt::Display, content: &impl Template) -> Result<Self> {
        Ok(Self { title: title.to_string(), html: content.render()?, now: None, topic: None, is_live: false })
    }

    pub(super) fn at(self, now: Option<SystemTime>) -> Self {
        Self { now, ..self }
    }

    pub(super) fn of_topic(self, snapshot: Arc<Snapshot>, tab: &'static str) -> Self {
        let title = format!("{} · {}", self.title, snapshot.overview.topic);
        Self { title, now: Some(snapshot.now), topic: Some((snapshot, tab)), ..self }
    }

    /// Whether it refreshes itself. Lists don't, so that their rows stay where they are.
    pub(super) fn live(self, is_live: bool) -> Self {
        Self { is_live, ..self }
    }

    pub(super) fn in_layout(self, visit: &Visit) -> Result<String> {
        let notice = NOTICES.iter().find(|(notice, _)| notice.to_string() == visit.link.text("notice"));
        let layout = Layout {
            is_known: true,
            may_change: visit.may_change(),
            is_live: self.is_live && visit.effort()?.is_least(),
            now: self.now.map(show::millis),
            notice: notice.map(|(_, text)| *text),
            head: self.topic.as_ref().map(|(snapshot, tab)| TopicHead::new(visit, snapshot, tab)),
            ..Layout::bare(&visit.app, &self.title, &self.html)
        };
        Ok(layout.render()?)
    }
}

#[derive(Template)]
#[template(path = "layout.html")]
struct Layout<'a> {
    title: &'a str,
    name: &'a str,
    /// From the page's address up to the dashboard's folder.
    root: String,
    version: u64,
    /// Whether the visitor is known to have access.
    is_known: bool,
    may_change: bool,
    can_log_out: bool,
    is_live: bool,
    now: Option<u64>,
    notice: Option<&'static str>,
    head: Option<TopicHead>,
    html: &'a str,
}

impl<'a> Layout<'a> {
    fn bare(app: &'a App, title: &'a str, html: &'a str) -> Self {
        Self {
            title,
            name: &app.title,
            root: String::new(),
            version: *assets::VERSION,
            is_known: false,
            may_change: false,
            can_log_out: app.access.has_tokens(),
            is_live: false,
            now: None,
            notice: None,
            head: None,
            html,
        }
    }
}

struct TopicHead {
    name: String,
    link: Link,
    badges: Vec<Badge>,
    is_paused: bool,
    /// Each one's label, link and count, and whether it is the present one.
    tabs: Vec<(&'static str, Link, String, bool)>,
    tasks: Vec<(&'static str, Link)>,
}

impl TopicHead {
    fn new(visit: &Visit, Snapshot { now, overview, .. }: &Snapshot, tab: &str) -> Self {
        let (link, stats) = (Link::to("topic").with("topic", &overview.topic), &overview.stats);
        let tabs = [
            ("Overview", "topic", None),
            ("Messages", "messages", Some(show::sum([stats.waiting, stats.due, stats.running]))),
            ("Parked", "parked", Some(stats.parked)),
            ("Series", "series", None),
            ("Groups", "groups", None),
            ("History", "history", None),
        ];
        let tabs = tabs.map(|(label, page, count)| {
            (label, link.on(page), count.map(show::count).unwrap_or_default(), page == tab)
        });
        let tasks =
            visit.app.tasks.running_on(&overview.topic).into_iter().filter(|_| visit.link.page != "task");
        Self {
            name: overview.topic.to_string(),
            badges: Trouble::badges(overview, *now),
            is_paused: stats.paused,
            tabs: tabs.into(),
            tasks: tasks.map(|task| (task.verb(), task.link())).collect(),
            link,
        }
    }
}

#[derive(Template)]
#[template(path = "problem.html")]
struct Explanation<'a> {
    heading: &'a str,
    text: &'a str,
    advice: &'a str,
    root: &'a str,
    login: Option<Link>,
}

/// The page for a request that failed.
pub(crate) fn explain(app: &App, Problem { status, text }: &Problem, uri: &Uri) -> Html<String> {
    let (heading, advice) = match *status {
        StatusCode::UNAUTHORIZED => ("Log in", ""),
        StatusCode::FORBIDDEN => ("Not allowed", ""),
        StatusCode::NOT_FOUND => ("Not found", ""),
        StatusCode::SERVICE_UNAVAILABLE => (
            "The store does not answer",
            "No message starts until it is back, and workers then go on by themselves. This page keeps trying.",
        ),
        StatusCode::BAD_GATEWAY => ("The store refuses this", ""),
        _ => ("That did not work", ""),
    };
    let (root, page) = ("../".repeat(uri.path().matches('/').count().saturating_sub(1)), link_of(uri));
    let login = (*status == StatusCode::UNAUTHORIZED).then(|| page.on("login").with("page", page.page));
    let html = Explanation { heading, text, advice, root: &root, login }.to_string();
    let is_live = *status == StatusCode::SERVICE_UNAVAILABLE;
    Html(Layout { root, is_live, ..Layout::bare(app, heading, &html) }.to_string())
}
