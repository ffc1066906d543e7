//! Asking before a change, with the number of messages that it would touch.

use askama::Template;
use dq_core::{Count, Filter, Id, Swept, TopicName};
use tokio::sync::watch;

use super::Visit;
use super::forms::require_full_access;
use super::layout::Page;
use super::show::{self, Time};
use crate::link::Link;
use crate::problem::{Problem, Result};
use crate::search::{self, CONDITIONS, Target};
use crate::tasks::Change;

#[derive(Template)]
#[template(path = "confirm.html")]
pub(super) struct Question {
    verb: &'static str,
    /// Such as `12 messages`.
    what: String,
    is_none: bool,
    /// If counting has not come to the end, the action that does.
    count_all: Option<Link>,
    conditions: Conditions,
    consequence: &'static str,
    is_destructive: bool,
    asks_when: bool,
    action: Link,
    back: Link,
}

/// What a change is for, in words.
#[derive(Template)]
#[template(path = "conditions.html")]
pub(super) struct Conditions {
    named: Vec<(&'static str, String)>,
    due_times: Option<(Time, Time)>,
}

pub(super) async fn render(visit: &Visit, change: Change) -> Result<Page> {
    require_full_access(visit)?;
    let (topic, link) = (visit.topic()?, &visit.link);
    let ask = async {
        match Target::of(link, change, &topic, &visit.app.redaction)? {
            Target::One(name) => about_one(visit, change, &topic, &name).await,
            Target::Matching(filter) => {
                Question::new(link, change, count(visit, change, &topic, *filter).await?)
            }
        }
    };
    let (snapshot, question) = futures::try_join!(visit.snapshot(), ask)?;
    Ok(Page::new(question.verb, &question)?.of_topic(snapshot, change.listing()))
}

async fn about_one(visit: &Visit, change: Change, topic: &TopicName, name: &Id) -> Result<Question> {
    let message = match change.is_of_parked() {
        true => visit.app.queue.get_parked(topic, name).await?.map(|parked| parked.message),
        false => visit.app.queue.get(topic, name).await?,
    };
    let message = message.ok_or_else(|| Problem::not_found("the message is no longer there"))?;
    Ok(Question {
        conditions: Conditions { named: vec![("Id", message.id().to_string())], due_times: None },
        action: visit.link.clone(),
        back: visit.link.on("message"),
        ..Question::new(&visit.link, change, Count::Exactly(1))?
    })
}

async fn count(visit: &Visit, change: Change, topic: &TopicName, filter: Filter) -> Result<Count> {
    let (queue, effort) = (&visit.app.queue, visit.effort()?);
    if filter == Filter::all() && change != Change::Run {
        let stats = queue.stats_up_to(topic, effort.cap()).await?;
        return Ok(if change.is_of_parked() {
            stats.parked
        } else {
            show::sum([stats.waiting, stats.due, stats.running])
        });
    }
    let (deadline, (report, mut progress)) = (effort.deadline(), watch::channel(Swept::default()));
    let sweep = search::count(&queue.select(topic, filter), change, queue.now().await?);
    let sweep = sweep.on_progress(move |swept| _ = report.send_replace(swept));
    let out_of_time = async {
        tokio::time::sleep_until(deadline).await;
        progress.wait_for(|swept| swept.scanned > 0).await.map_or(0, |swept| swept.done)
    };
    tokio::select! {
        biased;
        swept = sweep.into_future() => Ok(Count::Exactly(swept?.done)),
        so_far = out_of_time => Ok(Count::AtLeast(so_far)),
    }
}

impl Question {
    pub(super) fn new(link: &Link, change: Change, count: Count) -> Result<Self> {
        let link = link.without("count_only").without("further").without("expected");
        let consequence = match change {
            Change::Run => "Each becomes due now. Those that are due or running already stay as they are.",
            Change::Reschedule => "This moves the next delivery. A message that is running stays as it is.",
            Change::Cancel => {
                "This cannot be undone. Later segments and occurrences go too, and a running handler is not stopped."
            }
            Change::Replay => {
                "Each becomes due now, with fresh retries. One stays parked if a live message has its id."
            }
            Change::Discard => "This cannot be undone.",
        };
        Ok(Self {
            verb: change.words().1,
            what: show::messages(count) + if change == Change::Run { " now" } else { "" },
            is_none: count == 0,
            count_all: (!count.is_exact()).then(|| link.with("count_only", "yes")),
            conditions: Conditions::of(&link)?,
            consequence,
            is_destructive: change.is_destructive(),
            asks_when: change == Change::Reschedule,
            action: if count.is_exact() { link.with("expected", count.get()) } else { link.clone() },
            back: link.without("all").on(change.listing()),
        })
    }
}

impl Conditions {
    pub(super) fn of(link: &Link) -> Result<Self> {
        let labels = ["Status", "Model", "Group", "Id starts with", "Header", "Reason", "Error contains"];
        let labelled = [("topic", "Topic")].into_iter().chain(CONDITIONS.into_iter().zip(labels));
        let given = labelled.filter_map(|(name, label)| Some((label, link.get(name)?.into())));
        let due_times =
            search::due_times(link)?.map(|times| (Time::absolute(times.start), Time::absolute(times.end)));
        Ok(Self { named: given.collect(), due_times })
    }
}
