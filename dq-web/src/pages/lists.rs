//! The lists of live messages, series and parked messages.

use askama::Template;
use dq_core::{Cursor, Failure, Filter, Message, MessageModel, Reason, Status, Summary, TopicName};

use super::Visit;
use super::layout::Page;
use super::message::{status_badge, tags};
use super::show::{self, Badge, Time};
use crate::link::Link;
use crate::problem::{Problem, Result};
use crate::search::{self, CONDITIONS, ROWS};

const EXCERPT: usize = 160;
const MOST_CAUSES: usize = 10;

/// The search form, and what stands under a list.
struct Search {
    /// This list from its start, with its filter.
    link: Link,
    is_filtered: bool,
    is_first: bool,
    searches_errors: bool,
    /// For a change to all that match, if the visitor may make one.
    matching: Option<Link>,
    /// The rest of the list, if it has not ended.
    next: Option<Link>,
    /// Whether the search ran out of time before it had a full page.
    is_unfinished: bool,
}

impl Search {
    fn new(visit: &Visit, found: usize, next: Option<Cursor>) -> Self {
        let link = visit.link.keeping(&[&["topic"], &CONDITIONS[..]].concat());
        let is_filtered = link.params().len() > 1;
        let matching = if is_filtered { link.clone() } else { link.with("all", "yes") };
        let next = next.map(|cursor| link.with("after", cursor));
        Self {
            is_filtered,
            is_first: visit.link.get("after").is_none(),
            searches_errors: visit.app.redaction.errors.is_none(),
            matching: (visit.may_change() && (found > 0 || next.is_some())).then_some(matching),
            is_unfinished: next.is_some() && found < ROWS && (is_filtered || link.page == "series"),
            next,
            link,
        }
    }
}

struct Row {
    id: String,
    link: Link,
    state: Badge,
    tags: Vec<Badge>,
    time: Time,
    group: Option<(String, Link)>,
    payload: String,
    error: String,
}

impl Row {
    fn new(visit: &Visit, topic: &TopicName, message: &Message<Vec<u8>>) -> Self {
        let redaction = &visit.app.redaction;
        let payload = redaction.payload(topic, message);
        let error = message.last_error().map(|error| redaction.error(topic, error)).unwrap_or_default();
        Self {
            id: message.id().to_string(),
            link: visit.to("message").with("id", message.id()),
            state: status_badge(message.status()),
            tags: tags(message),
            time: Time::relative(message.due()),
            group: message
                .group()
                .map(|group| (group.to_string(), visit.to(visit.link.page).with("group", group))),
            payload: show::excerpt(payload.as_ref().map_or(message.bytes(), String::as_bytes), EXCERPT),
            error: show::excerpt(error.as_bytes(), EXCERPT),
        }
    }
}

#[derive(Template)]
#[template(path = "messages.html")]
struct Messages {
    search: Search,
    /// Each one's label, count and link, and whether it is chosen.
    statuses: Vec<(&'static str, String, Link, bool)>,
    due_times: Option<(Time, Time)>,
    rows: Vec<Row>,
    /// For an id that was searched for, and is not live.
    past: Option<Link>,
}

async fn find_live(
    visit: &Visit,
    topic: &TopicName,
    base: Filter,
) -> Result<dq_core::Page<Message<Vec<u8>>>> {
    let selection =
        visit.app.queue.select(topic, search::filter_of(&visit.link, base, topic, &visit.app.redaction)?);
    let selection = &selection;
    search::find(&visit.link, |request| async move { selection.list(&request).await }).await
}

pub(super) async fn messages(visit: &Visit) -> Result<Page> {
    let (topic, link) = (visit.topic()?, &visit.link);
    // A whole id is found at once, however long the list is.
    let is_only_an_id = link.get("after").is_none() && link.keeping(&CONDITIONS).params().len() == 1;
    let id = link.get("prefix").filter(|id| is_only_an_id && dq_core::Id::new(id).is_ok());
    let exact = async {
        Ok::<_, Problem>(if let Some(id) = id { visit.app.queue.get(&topic, id).await? } else { None })
    };
    let (snapshot, exact, page) =
        futures::try_join!(visit.snapshot(), exact, find_live(visit, &topic, Filter::all()))?;
    let others =
        page.items.iter().filter(|message| exact.as_ref().is_none_or(|exact| exact.id() != message.id()));
    let rows = Vec::from_iter(exact.iter().chain(others).map(|message| Row::new(visit, &topic, message)));

    let (search, stats) = (Search::new(visit, rows.len(), page.next), &snapshot.overview.stats);
    let any_time = search.link.without("from").without("to");
    let statuses = [
        ("All", None, show::sum([stats.waiting, stats.due, stats.running])),
        ("Waiting", Some(Status::Waiting), stats.waiting),
        ("Due", Some(Status::Due), stats.due),
        ("Running", Some(Status::Running), stats.running),
    ];
    let chosen = link.parsed::<Status>("status")?;
    let statuses = statuses.map(|(label, status, count)| {
        let target = status.map_or(any_time.without("status"), |status| any_time.with("status", status));
        (label, show::count(count), target, status == chosen)
    });
    let content = Messages {
        search,
        statuses: statuses.into(),
        due_times: search::due_times(link)?
            .map(|times| (Time::absolute(times.start), Time::absolute(times.end))),
        rows,
        past: id.filter(|_| exact.is_none()).map(|id| visit.to("message").with("id", id)),
    };
    Ok(Page::new("Messages", &content)?.of_topic(snapshot, "messages"))
}

#[derive(Template)]
#[template(path = "series.html")]
struct Series {
    search: Search,
    may_change: bool,
    /// Each with its schedule and its next times.
    rows: Vec<(Row, String, Vec<Time>)>,
}

pub(super) async fn series(visit: &Visit) -> Result<Page> {
    let (topic, recurring) = (visit.topic()?, Filter::new().model(MessageModel::Recurring));
    let (snapshot, page) = futures::try_join!(visit.snapshot(), find_live(visit, &topic, recurring))?;
    let row = |message: &Message<Vec<u8>>| {
        let times = [message.due()].into_iter().chain(message.upcoming()).take(3).map(Time::absolute);
        let schedule = message.schedule().map(ToString::to_string).unwrap_or_default();
        (Row::new(visit, &topic, message), schedule, times.collect())
    };
    let rows = Vec::from_iter(page.items.iter().map(row));
    let content =
        Series { search: Search::new(visit, rows.len(), page.next), may_change: visit.may_change(), rows };
    Ok(Page::new("Series", &content)?.of_topic(snapshot, "series"))
}

#[derive(Template)]
#[template(path = "parked.html")]
struct Parked {
    search: Search,
    reasons: Vec<String>,
    causes: Vec<Cause>,
    more_causes: usize,
    is_partial: bool,
    further: Option<Link>,
    rows: Vec<Row>,
}

struct Cause {
    count: String,
    /// Of 100, beside the most frequent.
    share: u64,
    reason: Badge,
    error: String,
    link: Link,
}

pub(super) async fn parked(visit: &Visit) -> Result<Page> {
    let (topic, link, redaction) = (visit.topic()?, &visit.link, &visit.app.redaction);
    let selection =
        visit.app.queue.select(&topic, search::filter_of(link, Filter::all(), &topic, redaction)?);
    let (selection, mut summary) = (&selection, Summary::default());
    let read = |request| async move { selection.parked(&request).await };
    let count = |parked: dq_core::Parked<_>| {
        let shown = parked.failure.error.map(|error| redaction.error(&topic, &error));
        summary.add(&shown.into_iter().fold(Failure::new(parked.failure.reason), Failure::with_error));
    };
    let sum_up = async {
        if link.get("after").is_none() {
            search::visit_all(visit.effort()?, read, count).await
        } else {
            Ok(true)
        }
    };
    let (snapshot, page, is_whole) = futures::try_join!(visit.snapshot(), search::find(link, read), sum_up)?;

    let (search, causes) = (Search::new(visit, page.items.len(), page.next), summary.causes());
    let most = causes.first().map_or(1, |cause| cause.count);
    let cause = |cause: &dq_core::Cause| {
        let (error, link) =
            (cause.error.as_deref().unwrap_or_default(), search.link.with("reason", cause.reason));
        Cause {
            count: show::count(show::partial(cause.count, is_whole)),
            share: cause.count * 100 / most,
            reason: Badge::new(cause.reason, "warn"),
            error: if cause.others { "other errors".into() } else { show::excerpt(error.as_bytes(), 300) },
            link: if search.searches_errors && !error.is_empty() { link.with("error", error) } else { link },
        }
    };
    let row = |parked: &dq_core::Parked<Vec<u8>>| Row {
        link: visit.to("message").with("key", &parked.key),
        state: Badge::new(parked.failure.reason, "warn"),
        time: Time::relative(parked.parked_at),
        ..Row::new(visit, &topic, &parked.message)
    };
    let content = Parked {
        reasons: Reason::ALL.iter().map(ToString::to_string).collect(),
        causes: causes.iter().take(MOST_CAUSES).map(cause).collect(),
        more_causes: causes.len().saturating_sub(MOST_CAUSES),
        is_partial: !is_whole,
        further: visit.further(),
        rows: page.items.iter().map(row).collect(),
        search,
    };
    Ok(Page::new("Parked", &content)?.of_topic(snapshot, "parked"))
}
