//! Asking what became of an application's transaction.
//!
//! A crash or a failover may take back the id of a transaction that was open, and give it to another. So a commit is
//! believed only from the server process that gave the id out. That misses a crash which the postmaster outlives, and
//! an ack that was rolled back to a savepoint: either can make a worker count as done what it had lost.

use dq_core::store::{Reply, StoreError, Timed};

use super::{Answer, Query};
use crate::schema::Schema;

/// The columns that [`read_id`] reads.
pub(super) const ID_COLUMNS: &str = "pg_current_xact_id_if_assigned()::text AS transaction, \
                                     date_part('epoch', pg_postmaster_start_time()) AS server_start";

#[derive(Clone)]
pub(crate) struct TransactionId {
    xid: String,
    server_start: f64,
}

/// The transaction that a put or removal ran in, unless that has written nothing.
pub(crate) fn read_id(answer: &Answer) -> Result<Option<TransactionId>, StoreError> {
    let (xid, server_start) = (answer.get::<Option<String>>("transaction")?, answer.get("server_start")?);
    Ok(xid.map(|xid| TransactionId { xid, server_start }))
}

/// `pg_xact_status` fails for an id that has not been given out.
pub(crate) fn status_query(schema: &Schema, id: &TransactionId) -> Query {
    let statement = "SELECT @now@, CASE WHEN $1::text::xid8 >= pg_snapshot_xmax(pg_current_snapshot()) THEN false \
                     WHEN pg_xact_status($1::text::xid8) <> 'committed' THEN false \
                     WHEN date_part('epoch', pg_postmaster_start_time()) = $2 THEN true END AS has_committed";
    sqlx::query(schema.statement(statement)).bind(id.xid.clone()).bind(id.server_start)
}

pub(crate) fn read_status(answer: &Answer) -> Reply<Option<bool>> {
    Ok(Timed::new(answer.now, answer.get("has_committed")?))
}
