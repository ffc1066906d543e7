//! Puts, on the store's connections or in the application's transaction.

use dq_core::store::{Condition, Put, PutResult, Reply, StoreError, Timed, TopicName};
use sqlx::SqlStr;

use super::{
    Answer, LaterStatements, Query, Statements, bind_versions, code, grouping, split, time, unknown_code,
};

pub(crate) fn needs_groups(puts: &[Put]) -> bool {
    puts.iter().any(|put| put.grouping.is_some())
}

/// `statement` is one of the two puts in `statements`.
pub(crate) fn query(
    statements: &Statements,
    statement: &SqlStr,
    topic: &TopicName,
    puts: &[Put],
) -> Result<Query, StoreError> {
    let conditions = puts.iter().map(|put| match put.condition {
        Condition::Always => Ok((code(b'a'), None)),
        Condition::IfAbsent => Ok((code(b'b'), None)),
        Condition::IfUnchanged(version) => Ok((code(b'u'), Some(version))),
        other => Err(StoreError::unsupported(format_args!("the condition {other:?}"))),
    });
    let (conditions, versions): (Vec<_>, Vec<_>) = conditions.collect::<Result<_, _>>()?;
    let query = bind_versions(records_query(statement, topic, puts).bind(conditions), versions);
    if statements.later.is_some() { grouping::bind(query, puts) } else { Ok(query) }
}

pub(crate) fn parked_query(
    statements: &LaterStatements,
    topic: &TopicName,
    puts: &[Put],
) -> Result<Query, StoreError> {
    grouping::bind(records_query(&statements.put_parked, topic, puts), puts)
}

fn records_query(statement: &SqlStr, topic: &TopicName, puts: &[Put]) -> Query {
    let (delayed, times): (Vec<_>, Vec<_>) = puts.iter().map(|put| split(put.due)).unzip();
    sqlx::query(statement.clone())
        .bind(topic.as_str())
        .bind(Vec::from_iter(puts.iter().map(|put| put.id.as_str())))
        .bind(Vec::from_iter(puts.iter().map(|put| put.stamp.0.cast_signed())))
        .bind(delayed)
        .bind(times)
        .bind(Vec::from_iter(puts.iter().map(|put| &put.state[..])))
        .bind(Vec::from_iter(puts.iter().map(|put| &put.body[..])))
}

pub(crate) fn read(answer: &Answer, puts: &[Put]) -> Reply<Vec<PutResult>> {
    let (now, count) = (answer.now, puts.len());
    let Some(outcomes) = answer.each_or_null::<i8>("outcomes", count)? else {
        let created = puts.iter().map(|put| PutResult::Created { due: put.due.resolve(now) });
        return Ok(Timed::new(now, created.collect()));
    };
    let dues = answer.each("dues", count)?.into_iter().map(time);
    let results = outcomes.into_iter().zip(dues).map(|(outcome, due)| match outcome.cast_unsigned() {
        b'c' => Ok(PutResult::Created { due }),
        b'r' => Ok(PutResult::Replaced { due, was_running: false }),
        b'R' => Ok(PutResult::Replaced { due, was_running: true }),
        b'k' => Ok(PutResult::Kept { due }),
        b'h' => Ok(PutResult::Changed),
        b'b' => Ok(PutResult::Busy),
        other => Err(unknown_code(other)),
    });
    Ok(Timed::new(now, results.collect::<Result<_, _>>()?))
}
