//! Removals: a batch on the store's connections, or one in the application's transaction.

use dq_core::store::{Remove, Removed, Reply, Shelf, StoreError, Timed, TopicName};

use super::{Answer, Query, Statements, bind_versions, unknown_code};

pub(crate) fn query(
    statements: &Statements,
    shelf: Shelf,
    topic: &TopicName,
    all: &[Remove],
) -> Result<Query, StoreError> {
    let ids = Vec::from_iter(all.iter().map(|remove| remove.id.as_str()));
    let query = sqlx::query(statements.shelf(shelf)?.remove.clone()).bind(topic.as_str()).bind(ids);
    let query = bind_versions(query, all.iter().map(|remove| remove.version));
    let cancels =
        Some(Vec::from_iter(all.iter().map(|remove| remove.is_cancel))).filter(|all| all.contains(&true));
    Ok(if statements.later.is_some() { query.bind(cancels) } else { query })
}

pub(crate) fn read(answer: &Answer, count: usize) -> Reply<Vec<Removed>> {
    let results = answer.each("results", count)?.into_iter().map(removed);
    Ok(Timed::new(answer.now, results.collect::<Result<_, _>>()?))
}

pub(crate) fn query_one(statements: &Statements, topic: &TopicName, remove: &Remove) -> Query {
    let query =
        sqlx::query(statements.remove_in_transaction.clone()).bind(topic.as_str()).bind(remove.id.as_str());
    let query = bind_versions(query, [remove.version]);
    if statements.later.is_some() { query.bind(remove.is_cancel) } else { query }
}

pub(crate) fn read_one(answer: &Answer) -> Reply<Removed> {
    Ok(Timed::new(answer.now, removed(answer.get("result")?)?))
}

fn removed(result: i8) -> Result<Removed, StoreError> {
    match result.cast_unsigned() {
        b'd' => Ok(Removed::Deleted { was_running: false }),
        b'D' => Ok(Removed::Deleted { was_running: true }),
        b'n' => Ok(Removed::Absent),
        b'b' => Ok(Removed::Busy),
        other => Err(unknown_code(other)),
    }
}
