//! Reading records, one or a page at a time.

use dq_core::store::{
    Cursor, Holder, Id, Lease, NodeId, Page, PageRequest, Record, Reply, Stamp, StoreError, Timed, Token,
    TopicName,
};
use sqlx::postgres::PgRow;

use super::{Answer, Query, ShelfStatements, bigint, column, row_limit, time};

pub(crate) fn get_query(shelf: &ShelfStatements, topic: &TopicName, id: &Id) -> Query {
    sqlx::query(shelf.get.clone()).bind(topic.as_str()).bind(id.as_str())
}

pub(crate) fn read_one(answer: Answer) -> Reply<Option<Record>> {
    Ok(Timed::new(answer.now, records(&answer)?.pop()))
}

pub(crate) fn list_query(
    shelf: &ShelfStatements,
    topic: &TopicName,
    page: &PageRequest,
) -> Result<Query, StoreError> {
    let (due, batch, id) = match &page.after {
        Some(cursor) => position(cursor).ok_or_else(foreign_cursor)?,
        None => (-1, 0, ""),
    };
    Ok(sqlx::query(shelf.list.clone())
        .bind(topic.as_str())
        .bind(due)
        .bind(batch)
        .bind(id)
        .bind(row_limit(page.limit))
        .bind(bigint(page.max_bytes)))
}

pub(crate) fn read_page(answer: Answer) -> Reply<Page<Record>> {
    let next = match answer.rows.last() {
        Some(last) if column::<Option<bool>>(last, "has_more")? == Some(true) => Some(cursor(last)?),
        _ => None,
    };
    Ok(Timed::new(answer.now, Page::new(records(&answer)?, next)))
}

fn cursor(row: &PgRow) -> Result<Cursor, StoreError> {
    let (due, batch, id): (i64, i32, &str) = (column(row, "due")?, column(row, "batch")?, column(row, "id")?);
    Ok(Cursor::new(format!("{due}:{batch}:{id}")))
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

fn records(answer: &Answer) -> Result<Vec<Record>, StoreError> {
    answer.rows.iter().filter_map(|row| record(row).transpose()).collect()
}

fn record(row: &PgRow) -> Result<Option<Record>, StoreError> {
    let Some(id) = column::<Option<&str>>(row, "id")?.and_then(readable_id) else { return Ok(None) };
    let stamp = Stamp(column::<i64>(row, "stamp")?.cast_unsigned());
    let (body, state): (Vec<u8>, Vec<u8>) = (column(row, "body")?, column(row, "state")?);
    let mut record = Record::new(id, stamp, time(column(row, "due")?), body.into(), state.into());
    record.revision = column::<i32>(row, "revision")?.cast_unsigned();
    record.claims = column::<i32>(row, "claims")?.cast_unsigned();

    let claim = column::<Option<i64>>(row, "token")?.map(|token| Holder::Claim(Token(token.cast_unsigned())));
    let assignee = column::<Option<&str>>(row, "assignee")?.and_then(|node| NodeId::new(node).ok());
    let end = column::<Option<i64>>(row, "lease_end")?.map(time);
    record.lease =
        claim.or(assignee.map(Holder::Assignee)).zip(end).map(|(holder, end)| Lease::new(holder, end));
    Ok(Some(record))
}
