//! A topic's history.

use std::time::Duration;

use dq_core::store::{
    Bytes, Cursor, Group, HistoryState, HistoryUpdate, Id, NewEntry, Page, PageRequest, Reply, Retention,
    StoreError, StoredEntry, Timed, TopicName,
};

use super::packed::{PackedRows, fixed};
use super::records::{foreign_cursor, readable_id};
use super::{Answer, LaterStatements, Query, Sparse, bigint, code, grouping, row_limit, time};
use crate::error::unreadable;

/// Adds three arguments: the ids, groups and data. All are null if there are no entries.
pub(super) fn bind_entries<'a>(query: Query, entries: impl IntoIterator<Item = &'a NewEntry>) -> Query {
    let (mut ids, mut groups, mut data) = <(Sparse<_>, Sparse<_>, Sparse<_>)>::default();
    for (position, entry) in entries.into_iter().enumerate() {
        ids.set(position, entry.id.as_str());
        data.set(position, &entry.data[..]);
        entry.group.iter().for_each(|group| groups.set(position, Group::as_str(group)));
    }
    query.bind(ids.array()).bind(groups.array()).bind(data.array())
}

pub(super) fn retention(answer: &Answer) -> Result<Retention, StoreError> {
    Ok(match answer.each_or_null::<i64>("retention", 2)?.as_deref() {
        Some(&[age, limit]) => {
            Retention::new(Duration::from_millis(age.unsigned_abs()), limit.unsigned_abs())
        }
        _ => Retention::OFF,
    })
}

pub(crate) fn update_query(
    statements: &LaterStatements,
    topic: &TopicName,
    update: &HistoryUpdate,
) -> Result<Query, StoreError> {
    let (change, retention, entries): (_, _, &[NewEntry]) = match update {
        HistoryUpdate::Read => (b'r', Retention::OFF, &[]),
        HistoryUpdate::Declare(retention) => (b'd', *retention, &[]),
        HistoryUpdate::Trim => (b't', Retention::OFF, &[]),
        HistoryUpdate::Add(entries) => (b'a', Retention::OFF, entries),
        _ => return Err(StoreError::unsupported("this update of a history")),
    };
    let query = sqlx::query(statements.history.clone())
        .bind(topic.as_str())
        .bind(code(change))
        .bind(bigint(retention.age.as_millis()))
        .bind(bigint(retention.limit));
    Ok(bind_entries(query, entries))
}

pub(crate) fn read_state(answer: Answer) -> Reply<HistoryState> {
    let next_trim = answer.get::<Option<i64>>("next_trim")?.map(time);
    Ok(Timed::new(answer.now, HistoryState::new(retention(&answer)?, next_trim)))
}

pub(crate) fn enter_query(statements: &LaterStatements, topic: &TopicName, entries: &[NewEntry]) -> Query {
    bind_entries(sqlx::query(statements.enter_in_transaction.clone()).bind(topic.as_str()), entries)
}

/// A cursor is the number of the entry that its page starts with.
pub(crate) fn list_query(
    statements: &LaterStatements,
    topic: &TopicName,
    id: Option<&Id>,
    page: &PageRequest,
) -> Result<Query, StoreError> {
    let start = page.after.as_ref().map_or(Ok(i64::MAX), |cursor| cursor.as_str().parse());
    Ok(sqlx::query(statements.entries.clone())
        .bind(topic.as_str())
        .bind(id.map(Id::as_str))
        .bind(start.map_err(|_| foreign_cursor())?)
        .bind(row_limit(page.limit)))
}

pub(crate) fn read_page(answer: &Answer, page: &PageRequest) -> Reply<Page<StoredEntry>> {
    let mut rows = PackedRows(answer.get::<Option<&[u8]>>("entries")?.unwrap_or_default());
    let (mut entries, mut next, mut room) = (Vec::new(), None, row_limit(page.limit));
    while !rows.0.is_empty() {
        let [number, at, id, group, data] = rows.next()?;
        room -= 1;
        if room < 0 {
            next = Some(Cursor::new(i64::from_be_bytes(fixed(number)?).to_string()));
        } else if let Some(id) = readable_id(str::from_utf8(id).map_err(unreadable)?) {
            let entry = NewEntry::new(id, grouping::name(group).ok(), Bytes::copy_from_slice(data));
            entries.push(StoredEntry::new(time(i64::from_be_bytes(fixed(at)?)), entry));
        }
    }
    Ok(Timed::new(answer.now, Page::new(entries, next)))
}
