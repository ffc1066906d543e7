//! Asking what became of an application's transaction.

use dq_core::store::{Reply, StoreError, Timed};

use super::{Answer, Query};
use crate::schema::Schema;

/// The id of the transaction that a put or removal ran in, unless that has written nothing.
pub(crate) fn read_id(answer: &Answer) -> Result<Option<String>, StoreError> {
    answer.get("transaction")
}

/// A crash of the server may take back the id of a transaction that was open, and asking about it would then fail.
pub(crate) fn status_query(schema: &Schema, id: &str) -> Query {
    let statement = "SELECT @now@, CASE WHEN $1::text::xid8 < pg_snapshot_xmax(pg_current_snapshot()) \
                     THEN pg_xact_status($1::text::xid8) = 'committed' END AS has_committed";
    sqlx::query(schema.statement(statement)).bind(id.to_owned())
}

pub(crate) fn read_status(answer: &Answer) -> Reply<bool> {
    Ok(Timed::new(answer.now, answer.get::<Option<bool>>("has_committed")? == Some(true)))
}
