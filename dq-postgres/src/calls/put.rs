//! Puts, on the store's connections or in the application's transaction.

use dq_core::store::{Condition, Put, PutResult, Reply, StoreError, Timed, TopicName};
use sqlx::SqlStr;

use super::{Answer, Query, Sparse, code, split, time, unknown_code};

pub(crate) fn query(statement: &SqlStr, topic: &TopicName, puts: &[Put]) -> Result<Query, StoreError> {
    let mut conditions = Vec::with_capacity(puts.len());
    let (mut old_stamps, mut old_revisions, mut old_tokens) = <(Sparse<_>, Sparse<_>, Sparse<_>)>::default();
    for (position, put) in puts.iter().enumerate() {
        conditions.push(code(match put.condition {
            Condition::Always => b'a',
            Condition::IfAbsent => b'b',
            Condition::IfUnchanged(version) => {
                old_stamps.set(position, version.stamp.0.cast_signed());
                old_revisions.set(position, version.revision.cast_signed());
                if let Some(token) = version.token {
                    old_tokens.set(position, token.0.cast_signed());
                }
                b'u'
            }
            other => return Err(StoreError::unsupported(format_args!("the condition {other:?}"))),
        }));
    }
    let (delayed, times): (Vec<_>, Vec<_>) = puts.iter().map(|put| split(put.due)).unzip();
    Ok(sqlx::query(statement.clone())
        .bind(topic.as_str())
        .bind(Vec::from_iter(puts.iter().map(|put| put.id.as_str())))
        .bind(Vec::from_iter(puts.iter().map(|put| put.stamp.0.cast_signed())))
        .bind(delayed)
        .bind(times)
        .bind(Vec::from_iter(puts.iter().map(|put| &put.state[..])))
        .bind(Vec::from_iter(puts.iter().map(|put| &put.body[..])))
        .bind(conditions)
        .bind(old_stamps.0)
        .bind(old_revisions.0)
        .bind(old_tokens.0))
}

pub(crate) fn read(answer: &Answer, count: usize) -> Reply<Vec<PutResult>> {
    let outcomes = answer.each::<i8>("outcomes", count)?;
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
    Ok(Timed::new(answer.now, results.collect::<Result<_, _>>()?))
}
