//! A topic's limits, and the listing of its groups.

use dq_core::Rate;
use dq_core::store::{
    Count, Cursor, Group, GroupState, Limits, LimitsUpdate, Override, Page, PageRequest, Reply, StoreError,
    StoredLimits, Timed, Timestamp, TopicName,
};

use super::packed::{PackedRows, fixed, nullable};
use super::records::foreign_cursor;
use super::{Answer, LaterStatements, Query, code, grouping, micros, row_limit, time};
use crate::error::unreadable;
use crate::schema::Schema;

const GROUP_CURSOR: &str = "group:";

/// Asks whether a schema of any version has the routines that came after the first release.
pub(crate) fn probe_query(schema: &Schema) -> Query {
    sqlx::query(
        schema.statement("SELECT @now@, to_regproc('@schema@.update_limits') IS NOT NULL AS has_groups"),
    )
}

pub(crate) fn read_probe(answer: Answer) -> Reply<Option<bool>> {
    Ok(Timed::new(answer.now, answer.get("has_groups")?))
}

/// The other updates only read or take away, so they have an answer on any schema.
pub(crate) fn stores_something(update: &LimitsUpdate) -> bool {
    match update {
        LimitsUpdate::Read(_) | LimitsUpdate::ClearOverride(_) | LimitsUpdate::Resume(_) => false,
        LimitsUpdate::Declare(limits) => !limits.is_empty(),
        LimitsUpdate::Override(_, values) => !values.is_empty(),
        _ => true,
    }
}

pub(crate) fn limits_query(
    statements: &LaterStatements,
    topic: &TopicName,
    update: &LimitsUpdate,
) -> Result<Query, StoreError> {
    let none = Override::default();
    let (change, first, total) = match update {
        LimitsUpdate::Read(_) => (b'r', none, none),
        LimitsUpdate::Declare(limits) => (
            b'd',
            Override::new(limits.group_concurrency, limits.group_rate),
            Override::new(limits.total_concurrency, limits.total_rate),
        ),
        LimitsUpdate::Override(_, values) => (b'o', *values, none),
        LimitsUpdate::ClearOverride(_) => (b'c', none, none),
        LimitsUpdate::Pause(_) => (b'p', none, none),
        LimitsUpdate::Resume(_) => (b'u', none, none),
        _ => return Err(StoreError::unsupported("this update of limits")),
    };
    let query = sqlx::query(statements.limits.clone())
        .bind(topic.as_str())
        .bind(code(change))
        .bind(update.group().map(Group::as_str))
        .bind(matches!(update, LimitsUpdate::Declare(Limits { ordered: true, .. })));
    [first, total].into_iter().try_fold(query, bind_limit)
}

/// Adds a concurrency, and a rate as its text, its interval and its tolerance.
fn bind_limit(query: Query, limit: Override) -> Result<Query, StoreError> {
    let text = limit.rate.map(|rate| rate.to_string());
    // Every later call on the topic would fail to read it back.
    text.as_deref().map(str::parse::<Rate>).transpose().map_err(StoreError::refused)?;
    Ok(query
        .bind(limit.concurrency.map(i64::from))
        .bind(text)
        .bind(limit.rate.map(|rate| micros(rate.interval())))
        .bind(limit.rate.map(|rate| micros(rate.tolerance()))))
}

pub(crate) fn read_limits(answer: Answer) -> Reply<StoredLimits> {
    let concurrencies = answer.each::<Option<i64>>("concurrencies", 4)?;
    let rates = answer.each::<Option<String>>("rates", 4)?;
    let mut all = [Override::default(); 4];
    for ((one, concurrency), rate) in all.iter_mut().zip(concurrencies).zip(rates) {
        *one = limit(concurrency, rate.as_deref())?;
    }
    let [group, total, total_override, group_override] = all;

    let mut stored = StoredLimits::default();
    stored.declared.ordered = answer.get("is_ordered")?;
    (stored.declared.group_concurrency, stored.declared.group_rate) = (group.concurrency, group.rate);
    (stored.declared.total_concurrency, stored.declared.total_rate) = (total.concurrency, total.rate);
    (stored.total_override, stored.group_override) = (total_override, group_override);
    Ok(Timed::new(answer.now, stored))
}

fn limit(concurrency: Option<i64>, rate: Option<&str>) -> Result<Override, StoreError> {
    let concurrency = concurrency.map(u32::try_from).transpose().map_err(unreadable)?;
    Ok(Override::new(concurrency, rate.map(str::parse).transpose().map_err(unreadable)?))
}

pub(crate) fn list_query(
    statements: &LaterStatements,
    topic: &TopicName,
    page: &PageRequest,
) -> Result<Query, StoreError> {
    let after = page.after.as_ref().map_or(Some(""), |cursor| cursor.as_str().strip_prefix(GROUP_CURSOR));
    let after = after.filter(|name| !name.contains('\0')).ok_or_else(foreign_cursor)?;
    Ok(sqlx::query(statements.groups.clone())
        .bind(topic.as_str())
        .bind(after)
        .bind(row_limit(page.limit))
        .bind(None::<&str>))
}

pub(crate) fn one_query(statements: &LaterStatements, topic: &TopicName, group: &Group) -> Query {
    sqlx::query(statements.groups.clone()).bind(topic.as_str()).bind("").bind(1).bind(group.as_str())
}

pub(crate) fn read_page(answer: Answer) -> Reply<Page<GroupState>> {
    let mut rows = PackedRows(answer.get::<Option<&[u8]>>("entries")?.unwrap_or_default());
    let mut groups = Vec::new();
    while !rows.0.is_empty() {
        groups.push(state(&mut rows, answer.now)?);
    }
    let next =
        answer.get::<Option<&str>>("after_name")?.map(|name| Cursor::new(format!("{GROUP_CURSOR}{name}")));
    Ok(Timed::new(answer.now, Page::new(groups, next)))
}

fn state(rows: &mut PackedRows<'_>, now: Timestamp) -> Result<GroupState, StoreError> {
    let [name, waiting, due, has_more, running, paused, head_due, throttled, rate_allows, concurrency, rate] =
        rows.next()?;
    let count = if has_more == [1] { Count::AtLeast } else { Count::Exactly };
    let number = |column| nullable(column).map(|bytes| bytes.map(i64::from_be_bytes));
    let if_later = |micros: Option<i64>| {
        let time = Timestamp::from_micros(micros?.try_into().ok()?);
        (time > now).then(|| time.round_up())
    };
    let rate = Some(str::from_utf8(rate).map_err(unreadable)?).filter(|text| !text.is_empty());

    let mut state = GroupState::new(grouping::name(name)?);
    state.waiting = count(u64::from_be_bytes(fixed(waiting)?));
    state.due = count(u64::from_be_bytes(fixed(due)?));
    state.running = u64::from_be_bytes(fixed(running)?);
    state.paused = paused == [1];
    state.head_due = number(head_due)?.map(time);
    state.throttled_until = if_later(number(throttled)?);
    state.rate_allows_at = if_later(number(rate_allows)?);
    state.limits = limit(number(concurrency)?, rate)?;
    Ok(state)
}
