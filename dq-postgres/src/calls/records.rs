//! Reading records, one or a page at a time.

use dq_core::store::{
    Bytes, Cursor, Group, Holder, Id, Lease, NodeId, Page, PageRequest, Record, Reply, Stamp, StoreError,
    Timed, Timestamp, Token, TopicName, Wanted,
};

use super::packed::{PackedRows, fixed, nullable};
use super::{Answer, LaterStatements, Query, ShelfStatements, Statements, bigint, grouping, row_limit, time};
use crate::error::unreadable;

/// A page comes as one `bytea`, which holds at most 1 GB.
const MAX_PAGE_BYTES: usize = 256 << 20;

pub(crate) fn get_query(shelf: &ShelfStatements, topic: &TopicName, id: &Id) -> Query {
    sqlx::query(shelf.get.clone()).bind(topic.as_str()).bind(id.as_str())
}

pub(crate) fn get_in_transaction_query(statements: &Statements, topic: &TopicName, id: &Id) -> Query {
    sqlx::query(statements.get_in_transaction.clone()).bind(topic.as_str()).bind(id.as_str())
}

pub(crate) fn read_one(answer: Answer) -> Reply<Option<Record>> {
    Ok(Timed::new(answer.now, page(&answer)?.items.pop()))
}

pub(crate) fn list_query(
    shelf: &ShelfStatements,
    topic: &TopicName,
    page: &PageRequest,
) -> Result<Query, StoreError> {
    let (due, batch, id) = match (&page.after, &page.wanted) {
        (Some(cursor), _) => position(cursor).ok_or_else(foreign_cursor)?,
        (None, Wanted::DueIn(times)) => (times.start().as_millis() as i64, -1, ""),
        (None, _) => (-1, 0, ""),
    };
    Ok(sqlx::query(shelf.list.clone())
        .bind(topic.as_str())
        .bind(due)
        .bind(batch)
        .bind(id)
        .bind(row_limit(page.limit))
        .bind(bigint(page.max_bytes.min(MAX_PAGE_BYTES))))
}

/// Rows with a lease are in order too, and have fallen due.
pub(crate) fn read_page(answer: Answer, wanted: &Wanted) -> Reply<Page<Record>> {
    let last_due = match wanted {
        Wanted::DueIn(times) => *times.end(),
        Wanted::Leased => answer.now.round_up(),
        _ => Timestamp::MAX,
    };
    let mut page = page(&answer)?;
    page.next.take_if(|_| page.items.last().is_some_and(|record| record.due > last_due));
    Ok(Timed::new(answer.now, page))
}

/// A cursor is a line's key in hexadecimal, a space and an id.
pub(crate) fn lines_query(
    statements: &LaterStatements,
    topic: &TopicName,
    group: Option<&Group>,
    page: &PageRequest,
) -> Result<Query, StoreError> {
    let is_valid = |(key, id): &(&str, &str)| {
        key.len() % 2 == 0 && key.bytes().all(|digit| digit.is_ascii_hexdigit()) && !id.contains('\0')
    };
    let after = page.after.as_ref().map_or(Some(("", "")), |cursor| cursor.as_str().split_once(' '));
    let (key, id) = after.filter(is_valid).ok_or_else(foreign_cursor)?;
    Ok(sqlx::query(statements.lines.clone())
        .bind(topic.as_str())
        .bind(group.map(Group::as_str))
        .bind(key)
        .bind(id)
        .bind(row_limit(page.limit))
        .bind(bigint(page.max_bytes.min(MAX_PAGE_BYTES))))
}

pub(crate) fn read_lines(answer: Answer) -> Reply<Page<Record>> {
    let last = answer.get::<Option<&str>>("after_key")?.zip(answer.get::<Option<&str>>("after_id")?);
    let next = last.map(|(key, id)| Cursor::new(format!("{key} {id}")));
    Ok(Timed::new(answer.now, Page::new(page(&answer)?.items, next)))
}

fn position(cursor: &Cursor) -> Option<(i64, i32, &str)> {
    let (due, rest) = cursor.as_str().split_once(':')?;
    let (batch, id) = rest.split_once(':')?;
    Some((due.parse().ok()?, batch.parse().ok()?, id)).filter(|_| !id.contains('\0'))
}

pub(super) fn foreign_cursor() -> StoreError {
    StoreError::refused("the cursor does not come from this listing of a Postgres store")
}

/// Only a row written by hand can have an id that dq refuses. No call can name it, so it is passed over.
pub(super) fn readable_id(id: &str) -> Option<Id> {
    Id::stored(id)
        .inspect_err(|error| tracing::warn!(%error, "passing over a row that dq did not write"))
        .ok()
}

/// Reads rows of the SQL type `entry`, each with its grouping if it has one.
fn page(answer: &Answer) -> Result<Page<Record>, StoreError> {
    let mut rows = PackedRows(answer.get::<Option<&[u8]>>("entries")?.unwrap_or_default());
    let (mut records, mut next) = (Vec::new(), None);
    while !rows.0.is_empty() {
        let (columns, grouping) = rows.next_with()?;
        let [id, stamp, due, batch, revision, claims, token, lease_end, assignee, state, body, has_more] =
            columns;
        let (id, due) = (str::from_utf8(id).map_err(unreadable)?, i64::from_be_bytes(fixed(due)?));
        if rows.0.is_empty() && has_more == [1] {
            next = Some(Cursor::new(format!("{due}:{}:{id}", i32::from_be_bytes(fixed(batch)?))));
        }
        let Some(id) = readable_id(id) else { continue };
        let (body, state) = (Bytes::copy_from_slice(body), Bytes::copy_from_slice(state));
        let mut record = Record::new(id, Stamp(u64::from_be_bytes(fixed(stamp)?)), time(due), body, state);
        record.revision = u32::from_be_bytes(fixed(revision)?);
        record.claims = u32::from_be_bytes(fixed(claims)?);
        record.lease = lease(token, assignee, lease_end)?;
        record.grouping = grouping::read(grouping)?;
        records.push(record);
    }
    Ok(Page::new(records, next))
}

fn lease(token: &[u8], assignee: &[u8], end: &[u8]) -> Result<Option<Lease>, StoreError> {
    let Some(end) = nullable(end)? else { return Ok(None) };
    let holder = match nullable(token)? {
        Some(token) => Some(Holder::Claim(Token(u64::from_be_bytes(token)))),
        None => NodeId::new(str::from_utf8(assignee).map_err(unreadable)?).ok().map(Holder::Assignee),
    };
    Ok(holder.map(|holder| Lease::new(holder, time(i64::from_be_bytes(end)))))
}
