//! What the dashboard's forms do. A link's query says what is meant, and the form's body has only what was typed.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Router;
use axum::body::Body;
use axum::extract::{RawQuery, State};
use axum::routing::post;
use dq_core::{
    Group, Id, Priority, Raw, Replayed, Rescheduled, Schedule, SendBuilder, Sent, Topic, TopicName,
    Triggered, parse_duration, parse_time,
};

use crate::app::App;
use crate::link::Link;
use crate::pages::Notice;
use crate::problem::{Problem, Result};
use crate::search::{self, Target};
use crate::tasks::Change;

/// A change that ends within this shows its result at once, and no progress.
const QUICK: Duration = Duration::from_millis(200);

struct Action {
    app: Arc<App>,
    link: Link,
    form: Link,
}

pub(crate) fn routes() -> Router<Arc<App>> {
    let router = Change::ALL.into_iter().fold(Router::new(), |router, change| {
        add(router, change.words().0, move |action| action.change(change))
    });
    let router = add(router, "pause", |action| action.set_paused(true));
    let router = add(router, "resume", |action| action.set_paused(false));
    add(add(add(router, "send", Action::send), "limit", Action::limit), "task", Action::stop)
}

fn add<F>(
    router: Router<Arc<App>>,
    page: &'static str,
    act: impl Fn(Action) -> F + Copy + Send + Sync + 'static,
) -> Router<Arc<App>>
where
    F: Future<Output = Result<Link>> + Send + 'static,
{
    let handler = move |State(app): State<Arc<App>>, RawQuery(query): RawQuery, body: Body| async move {
        let (link, form) =
            (Link::parse(page, query.unwrap_or_default().as_bytes()), app.read_form(body).await?);
        let result = act(Action { app: app.clone(), link, form }).await;
        app.forget_what_was_read();
        result
    };
    router.route(&format!("/{page}"), post(handler))
}

fn on(page: &'static str, topic: &TopicName) -> Link {
    Link::to(page).with("topic", topic)
}

fn gone() -> Problem {
    Problem::not_found("the message is no longer there")
}

impl Action {
    /// The field `when`, which is `now`, a duration or a time.
    async fn time(&self) -> Result<Option<SystemTime>> {
        let Some(text) = self.form.get("when").map(str::trim).filter(|text| !text.is_empty()) else {
            return Ok(None);
        };
        let too_late = || Problem::bad_request("the time is after the year 9999");
        let is_a_time =
            text.contains([':', '/', '-']) || text.parse::<f64>().is_ok_and(|number| number >= 1e7);
        if is_a_time {
            return Ok(Some(parse_time(text)?));
        }
        let delay = if text.eq_ignore_ascii_case("now") { Duration::ZERO } else { parse_duration(text)? };
        Ok(Some(self.app.queue.now().await?.checked_add(delay).ok_or_else(too_late)?))
    }

    async fn time_for(&self, change: Change) -> Result<SystemTime> {
        match self.time().await? {
            Some(time) if change == Change::Reschedule => Ok(time),
            None if change == Change::Reschedule => {
                Err(Problem::bad_request("say when, such as 30m or 2030-01-31T09:00:00Z"))
            }
            _ => Ok(self.app.queue.now().await?),
        }
    }

    async fn change(self, change: Change) -> Result<Link> {
        let topic = self.link.required("topic")?;
        let filter = match Target::of(&self.link, change, &topic, &self.app.redaction)? {
            Target::One(id) => return self.change_one(change, &topic, &id).await,
            Target::Matching(filter) => *filter,
        };
        let selection = self.app.queue.select(&topic, filter);
        let sweep = match self.link.get("count_only") {
            Some(_) => search::count(&selection, change, self.app.queue.now().await?),
            None => match change {
                Change::Run | Change::Reschedule => selection.reschedule(self.time_for(change).await?),
                Change::Cancel => selection.cancel(),
                Change::Replay => selection.replay(),
                Change::Discard => selection.discard(),
            },
        };
        let app = self.app.clone();
        let task =
            self.app.tasks.start((topic, change, self.link), sweep, move || app.forget_what_was_read())?;
        let _ = tokio::time::timeout(QUICK, task.ending.clone().changed()).await;
        Ok(task.link())
    }

    async fn change_one(&self, change: Change, topic: &TopicName, id: &Id) -> Result<Link> {
        let (queue, page_of) = (&self.app.queue, |id: &Id| on("message", topic).with("id", id));
        let is_series =
            async || Ok::<_, Problem>(queue.get(topic, id).await?.ok_or_else(gone)?.schedule().is_some());
        let (link, notice) = match change {
            Change::Run if is_series().await? => match queue.trigger(topic, id).await? {
                Triggered::NotFound => return Err(gone()),
                _ => (page_of(id), Notice::Triggered),
            },
            Change::Run | Change::Reschedule => {
                match queue.reschedule(topic, id).at(self.time_for(change).await?).await? {
                    Rescheduled::Moved { .. } => (page_of(id), Notice::Moved),
                    Rescheduled::NotFound => return Err(gone()),
                    _ => return Err(Problem::conflict("the message is running, and cannot be moved")),
                }
            }
            Change::Cancel if queue.cancel(topic, id).await?.was_found() => {
                (on("messages", topic), Notice::Cancelled)
            }
            Change::Discard if queue.discard(topic, id).await?.was_found() => {
                (on("parked", topic), Notice::Discarded)
            }
            Change::Cancel | Change::Discard => return Err(gone()),
            Change::Replay => match queue.replay(topic, id).await? {
                Replayed::Requeued { id, .. } => (page_of(&id), Notice::Replayed),
                Replayed::IdInUse { id, .. } => {
                    return Err(Problem::conflict(format!(
                        "it stays parked, since a live message has its id {id:?}"
                    )));
                }
                _ => return Err(gone()),
            },
        };
        Ok(link.with("notice", notice))
    }

    /// The topic, and perhaps one of its groups.
    fn scope(&self) -> Result<(TopicName, Option<Group>, Link)> {
        self.link.check_strictly(&["topic", "group"])?;
        let (topic, group) = (self.link.required("topic")?, self.link.parsed("group")?);
        Ok((topic, group.clone(), self.link.on(if group.is_some() { "groups" } else { "topic" })))
    }

    async fn set_paused(self, paused: bool) -> Result<Link> {
        let (queue, (topic, group, page)) = (&self.app.queue, self.scope()?);
        match (group, paused) {
            (Some(group), true) => queue.pause_group(&topic, group).await?,
            (Some(group), false) => queue.resume_group(&topic, group).await?,
            (None, true) => queue.pause(&topic).await?,
            (None, false) => queue.resume(&topic).await?,
        }
        Ok(page.with("notice", if paused { Notice::Paused } else { Notice::Resumed }))
    }

    async fn limit(self) -> Result<Link> {
        let (topic, group, page) = self.scope()?;
        let mut limit =
            group.into_iter().fold(self.app.queue.limit(&topic), |limit, group| limit.group(group));
        if self.form.get("clear").is_some() {
            limit.clear().await?;
            return Ok(page.with("notice", Notice::Cleared));
        }
        let (concurrency, rate) = (self.form.parsed("concurrency")?, self.form.parsed("rate")?);
        if concurrency.is_none() && rate.is_none() {
            return Err(Problem::bad_request("give a concurrency, a rate, or both"));
        }
        limit = concurrency.into_iter().fold(limit, |limit, most| limit.concurrency(most));
        rate.into_iter().fold(limit, |limit, rate| limit.rate(rate)).await?;
        Ok(page.with("notice", Notice::Limited))
    }

    async fn send(self) -> Result<Link> {
        let (queue, form) = (&self.app.queue, &self.form);
        let name: TopicName = form.required("topic")?;
        let (id, group) = (form.parsed::<Id>("id")?, form.parsed::<Group>("group")?);
        let (priority, time) = (form.parsed::<Priority>("priority")?.unwrap_or_default(), self.time().await?);
        // A browser sends every line break of a text area as CRLF.
        let (topic, payload) =
            (Topic::<String, Raw>::named(&name)?, form.text("payload").replace("\r\n", "\n"));
        let lines = form.text("headers").lines().filter(|line| !line.trim().is_empty());
        let headers = lines.map(search::parse_header).collect::<Result<Vec<_>>>()?;
        let may_replace = form.get("replace").is_some();
        let in_use = || {
            Problem::conflict("a message has this id already, and it was kept; tick Replace to send anyway")
        };

        let receipt = match form.parsed::<Schedule>("repeat")? {
            Some(schedule) => {
                let id = id.ok_or_else(|| Problem::bad_request("a series needs an id"))?;
                if !may_replace && queue.get(&name, &id).await?.is_some() {
                    return Err(in_use());
                }
                let mut series = queue.repeat(&topic, id, schedule, &payload).priority(priority);
                series = group.into_iter().fold(series, |series, group| series.group(group));
                series = time.into_iter().fold(series, |series, time| series.starting(time));
                headers.into_iter().fold(series, |series, (name, value)| series.header(name, value)).await?
            }
            None => {
                let mut send =
                    id.into_iter().fold(queue.send(&topic, &payload).priority(priority), SendBuilder::id);
                send =
                    time.into_iter().fold(group.into_iter().fold(send, SendBuilder::group), SendBuilder::at);
                send = headers.into_iter().fold(send, |send, (name, value)| send.header(name, value));
                if may_replace { send } else { send.if_absent() }.await?
            }
        };
        if receipt.outcome == Sent::Kept && !may_replace {
            return Err(in_use());
        }
        Ok(on("message", &name).with("id", receipt.id).with("notice", Notice::Sent))
    }

    async fn stop(self) -> Result<Link> {
        let task = self.app.tasks.find(&self.link)?;
        task.stop.cancel();
        let _ = tokio::time::timeout(QUICK, task.ending.clone().wait_for(Option::is_some)).await.is_ok();
        Ok(task.link())
    }
}
