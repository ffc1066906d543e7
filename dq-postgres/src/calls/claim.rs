//! Claims, and the safety poll's claim of zero.

use std::time::Duration;

use dq_core::store::{
    Claim, Claimed, Holder, Lease, Record, Reply, Scope, Stamp, StoreError, Timed, TopicName, When,
};

use super::records::readable_id;
use super::{Answer, Query, Statements, bigint, micros, row_limit, time};

/// A put that is due at once can commit after a claim has passed its time. Its hint then lowers the mark; where
/// there are no hints, the mark stays this far behind instead.
const COMMIT_LAG: Duration = Duration::from_millis(100);

pub(crate) fn look_query(statements: &Statements, topic: &TopicName, request: &Claim) -> Query {
    sqlx::query(statements.look.clone()).bind(topic.as_str()).bind(request.node.as_str())
}

pub(crate) fn read_look(answer: &Answer, request: &Claim) -> Reply<Claimed> {
    let next = answer.get::<Option<i64>>("next_due")?.map(time);
    let mark = request.mark.min(next.unwrap_or(answer.now));
    Ok(Timed::new(answer.now, Claimed::new(Vec::new(), next).with_mark(mark)))
}

pub(crate) fn query(
    statements: &Statements,
    topic: &TopicName,
    request: &Claim,
    durable: bool,
) -> Result<Query, StoreError> {
    let only_assigned = match request.scope {
        Scope::All => false,
        Scope::Assigned => true,
        other => return Err(StoreError::unsupported(format_args!("the scope {other:?}"))),
    };
    Ok(sqlx::query(statements.claim.clone())
        .bind(topic.as_str())
        .bind(request.node.as_str())
        .bind(request.token.0.cast_signed())
        .bind(row_limit(request.limit))
        .bind(bigint(request.max_bytes))
        .bind(micros(request.lease))
        .bind(only_assigned)
        .bind(durable)
        .bind(bigint(request.mark.as_millis())))
}

pub(crate) fn read(answer: &Answer, request: &Claim, has_hints: bool) -> Reply<Claimed> {
    let now = answer.now;
    let lease = Lease::new(Holder::Claim(request.token), When::After(request.lease).resolve(now));
    let ids: Vec<String> = answer.get("ids")?;
    let count = ids.len();
    let stamps = answer.each::<i64>("stamps", count)?;
    let revisions = answer.each::<i32>("revisions", count)?;
    let dues = answer.each::<i64>("dues", count)?;
    let claims = answer.each::<i32>("claim_counts", count)?;
    let states = answer.each::<Vec<u8>>("states", count)?;
    let bodies = answer.each::<Vec<u8>>("bodies", count)?;

    let mut records = Vec::with_capacity(count);
    for (i, (state, body)) in states.into_iter().zip(bodies).enumerate() {
        let Some(id) = readable_id(&ids[i]) else { continue };
        let mut record =
            Record::new(id, Stamp(stamps[i].cast_unsigned()), time(dues[i]), body.into(), state.into());
        record.revision = revisions[i].cast_unsigned();
        record.claims = claims[i].cast_unsigned();
        record.lease = Some(lease.clone());
        records.push(record);
    }

    let next =
        if answer.get("is_full")? { Some(now) } else { answer.get::<Option<i64>>("next_due")?.map(time) };
    let mark = time(answer.get("mark")?);
    let mark = if has_hints { mark } else { mark.min(now - COMMIT_LAG) };
    Ok(Timed::new(now, Claimed::new(records, next).with_mark(mark)))
}
