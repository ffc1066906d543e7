//! What concerns whole topics: their counts, names, pauses, nodes and purges.

use dq_core::store::{
    Count, Cursor, NodeEntry, NodeId, NodeUpdate, Page, PageRequest, Purged, Reply, Stats, StatsRequest,
    StoreError, Timed, Timestamp, TopicName,
};

use super::records::foreign_cursor;
use super::{Answer, LaterStatements, Query, Statements, bigint, micros, row_limit, time};

const TOPIC_CURSOR: &str = "topic:";

/// How many of the rows that have fallen due to look at: enough for both `due` and `running` to reach the cap,
/// and with a small cap still enough to find the few that run within a backlog.
fn scan_cap(request: &StatsRequest) -> u64 {
    if request.cap == 0 { 0 } else { request.cap.saturating_mul(2).max(100_000) }
}

pub(crate) fn stats_query(statements: &Statements, topic: &TopicName, request: &StatsRequest) -> Query {
    let query = sqlx::query(statements.stats.clone())
        .bind(topic.as_str())
        .bind(bigint(request.cap))
        .bind(bigint(scan_cap(request)));
    let ends = Vec::from_iter(request.ahead.iter().map(|&end| micros(end) / 1000));
    if statements.later.is_some() { query.bind(ends).bind(request.details) } else { query }
}

pub(crate) fn read_stats(statements: &Statements, answer: &Answer, request: &StatsRequest) -> Reply<Stats> {
    let number = |name: &str| answer.get(name).map(i64::unsigned_abs);
    let count = |number, stopped| if stopped { Count::AtLeast(number) } else { Count::Exactly(number) };
    let (waiting, parked) = (number("waiting")?, number("parked")?);
    let (due, running) = (number("due_now")?, number("running")?);
    let scan_stopped = due.saturating_add(running) >= scan_cap(request);

    let mut stats = Stats::default();
    stats.waiting = count(waiting, waiting >= request.cap);
    stats.parked = count(parked, parked >= request.cap);
    stats.due = count(due, scan_stopped);
    stats.running = count(running, scan_stopped);
    stats.oldest_due = answer.get::<Option<i64>>("oldest_due")?.map(time);
    stats.paused = answer.get("paused")?;
    if statements.later.is_some() {
        let mut sum = 0;
        for in_span in answer.each::<i64>("ahead", request.ahead.len())?.into_iter().map(i64::unsigned_abs) {
            sum = in_span.saturating_add(sum);
            stats.ahead.push(count(in_span, sum >= request.cap));
        }
        if let Some(&[latest, throttled, rate_allows]) = answer.each_or_null::<i64>("details", 3)?.as_deref()
        {
            let if_later = |micros: i64| {
                Some(Timestamp::from_micros(micros.try_into().ok()?)).filter(|&time| time > answer.now)
            };
            stats.latest_due = Some(time(latest / 1000));
            [stats.throttled_until, stats.rate_allows_at] =
                [throttled, rate_allows].map(|micros| if_later(micros).map(Timestamp::round_up));
        }
    }
    Ok(Timed::new(answer.now, stats))
}

pub(crate) fn purge_query(statements: &LaterStatements, topic: &TopicName) -> Query {
    sqlx::query(statements.purge.clone()).bind(topic.as_str())
}

pub(crate) fn read_purge(answer: Answer) -> Reply<Purged> {
    Ok(Timed::new(
        answer.now,
        Purged::new(answer.get::<i64>("records")?.unsigned_abs(), answer.get("is_done")?),
    ))
}

pub(crate) fn list_query(statements: &Statements, page: &PageRequest) -> Result<Query, StoreError> {
    let after = page.after.as_ref().map_or(Some(""), |cursor| cursor.as_str().strip_prefix(TOPIC_CURSOR));
    let after = after.filter(|name| !name.contains('\0')).ok_or_else(foreign_cursor)?;
    // One more than the page holds, to tell whether it is the last.
    Ok(sqlx::query(statements.topics.clone()).bind(after).bind(row_limit(page.limit) + 1))
}

pub(crate) fn read_page(answer: &Answer, page: &PageRequest) -> Reply<Page<TopicName>> {
    let mut names: Vec<String> = answer.get("topics")?;
    let mut next = None;
    if names.len() > page.limit.max(1) {
        names.pop();
        next = names.last().map(|last| Cursor::new(format!("{TOPIC_CURSOR}{last}")));
    }
    let topics = names.iter().filter_map(|name| TopicName::stored(name).ok()).collect();
    Ok(Timed::new(answer.now, Page::new(topics, next)))
}

pub(crate) fn pause_query(statements: &Statements, topic: &TopicName, paused: bool) -> Query {
    sqlx::query(statements.set_paused.clone()).bind(topic.as_str()).bind(paused)
}

pub(crate) fn nodes_query(
    statements: &Statements,
    topic: &TopicName,
    update: &NodeUpdate,
) -> Result<Query, StoreError> {
    let (id, data, lifetime) = match update {
        NodeUpdate::Read => (None, None, 0),
        NodeUpdate::Announce { entry, lifetime } => {
            (Some(&entry.id), Some(&entry.data[..]), micros(*lifetime))
        }
        NodeUpdate::Leave(id) => (Some(id), None, 0),
        _ => return Err(StoreError::unsupported("this kind of node update")),
    };
    Ok(sqlx::query(statements.nodes.clone())
        .bind(topic.as_str())
        .bind(id.map(NodeId::as_str))
        .bind(data)
        .bind(lifetime))
}

pub(crate) fn read_nodes(answer: Answer) -> Reply<Vec<NodeEntry>> {
    let ids: Vec<String> = answer.get("ids")?;
    let entries = answer.each::<Vec<u8>>("entries", ids.len())?;
    let nodes = ids.iter().zip(entries);
    let nodes = nodes.filter_map(|(id, data)| Some(NodeEntry::new(NodeId::new(id).ok()?, data.into())));
    Ok(Timed::new(answer.now, nodes.collect()))
}
