//! The attempts that have ended.

use askama::Template;
use dq_core::{Cursor, DeliveryOutcome, HistoryEntry, PageRequest, TopicName};

use super::Visit;
use super::layout::Page;
use super::show::{self, Badge, Time};
use crate::link::Link;
use crate::problem::{Problem, Result};
use crate::search::ROWS;

#[derive(Template)]
#[template(path = "history.html")]
struct Content<'a> {
    link: &'a Link,
    /// How much is kept, if anything.
    retention: Option<String>,
    table: Table,
    next: Option<Link>,
}

#[derive(Template)]
#[template(path = "history_table.html")]
pub(super) struct Table {
    has_ids: bool,
    pub rows: Vec<Row>,
}

pub(super) struct Row {
    ended: Time,
    id: String,
    link: Link,
    attempt: String,
    outcome: Badge,
    took: String,
    node: String,
    error: String,
}

pub(super) async fn render(visit: &Visit) -> Result<Page> {
    let (queue, topic, link) = (&visit.app.queue, visit.topic()?, &visit.link);
    let read = async {
        let (retention, mut request) = (queue.retention(&topic).await?, PageRequest::first(ROWS));
        request.after = link.get("after").map(Cursor::new);
        let page = if retention.is_on() { Some(queue.recent(&topic, &request).await?) } else { None };
        Ok::<_, Problem>((retention, page.unwrap_or(dq_core::Page::new(Vec::new(), None))))
    };
    let (snapshot, (retention, page)) = futures::try_join!(visit.snapshot(), read)?;
    let kept = format!("{}, up to {} entries", show::duration(retention.age), show::number(retention.limit));
    let content = Content {
        link,
        retention: retention.is_on().then_some(kept),
        table: Table::new(visit, &topic, &page.items, true),
        next: page.next.map(|cursor| visit.to("history").with("after", cursor)),
    };
    Ok(Page::new("History", &content)?.of_topic(snapshot, "history"))
}

pub(super) fn badge(outcome: DeliveryOutcome) -> Badge {
    use DeliveryOutcome::{Done, GivenUp, Parked, Retried, Undecodable, Vanished};
    let tone = match outcome {
        Done => "good",
        Retried | Undecodable => "warn",
        GivenUp | Parked | Vanished => "bad",
        _ => "plain",
    };
    Badge::new(outcome, tone)
}

impl Table {
    pub(super) fn new(visit: &Visit, topic: &TopicName, entries: &[HistoryEntry], has_ids: bool) -> Self {
        let row = |entry: &HistoryEntry| {
            let error = entry.error.as_ref().map(|error| visit.app.redaction.error(topic, error));
            let error = error.or_else(|| entry.reason.map(|reason| reason.to_string())).unwrap_or_default();
            Row {
                ended: Time::absolute(entry.at),
                id: entry.id.to_string(),
                link: visit.to("message").with("id", &entry.id),
                attempt: entry.attempt.map(show::number).unwrap_or_default(),
                outcome: badge(entry.outcome),
                took: entry.duration.map(show::duration).unwrap_or_default(),
                node: entry.node.as_ref().map(ToString::to_string).unwrap_or_default(),
                error: show::excerpt(error.as_bytes(), 1024),
            }
        };
        Self { has_ids, rows: entries.iter().map(row).collect() }
    }
}
