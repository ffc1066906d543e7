//! `limits`, `groups` and `group`.

use dq_core::StoreError;
use dq_core::store::{
    Count, Cursor, Group, GroupState, LimitsUpdate, MAX_BATCH, Page, PageRequest, Reply, StoredLimits, Timed,
    Timestamp, TopicName,
};

use super::inspect::foreign_cursor;
use super::{Blob, Calls, script};
use crate::layout::limits::{limits_text, override_text, parse_limits, parse_override};

const CURSOR_PREFIX: &str = "group:";

/// As `lua/groups/list.lua` describes it.
type Row = (Blob, u64, u64, bool, u64, bool, Option<u64>, Option<u64>, Option<u64>, Vec<String>);

impl Calls {
    pub(crate) async fn limits(&self, topic: &TopicName, update: &LimitsUpdate) -> Reply<StoredLimits> {
        let (action, values) = match update {
            LimitsUpdate::Read(_) => ("read", Vec::new()),
            LimitsUpdate::Declare(limits) => ("declare", limits_text(limits).into()),
            LimitsUpdate::Override(_, values) => ("override", override_text(*values).into()),
            LimitsUpdate::ClearOverride(_) => ("clear", Vec::new()),
            LimitsUpdate::Pause(_) => ("pause", Vec::new()),
            LimitsUpdate::Resume(_) => ("resume", Vec::new()),
            _ => return Err(StoreError::unsupported("this update of limits")),
        };
        let mut call = self.call(&script::LIMITS, topic);
        call.command.arg(action).arg(update.group().map_or("", Group::as_str)).arg(values);

        let (now, declared, total, group): (u64, Vec<String>, Vec<String>, Vec<String>) =
            self.run(call).await?;
        let mut limits = StoredLimits::default();
        limits.declared = parse_limits(&declared).ok_or_else(unreadable)?;
        limits.total_override = parse_override(&total).ok_or_else(unreadable)?;
        limits.group_override = parse_override(&group).ok_or_else(unreadable)?;
        Ok(Timed::new(Timestamp::from_micros(now), limits))
    }

    pub(crate) async fn groups(&self, topic: &TopicName, page: &PageRequest) -> Reply<Page<GroupState>> {
        let last = match &page.after {
            Some(cursor) => cursor.as_str().strip_prefix(CURSOR_PREFIX).ok_or_else(foreign_cursor)?,
            None => "",
        };
        let mut call = self.call(&script::GROUPS, topic);
        call.command.arg(last).arg(page.limit.clamp(1, MAX_BATCH));

        let (now, rows, last): (u64, Vec<Row>, Blob) = self.run(call).await?;
        let next =
            last.0.map(|name| Cursor::new(format!("{CURSOR_PREFIX}{}", String::from_utf8_lossy(&name))));
        let states = rows.into_iter().filter_map(to_state).collect();
        Ok(Timed::new(Timestamp::from_micros(now), Page::new(states, next)))
    }

    pub(crate) async fn group(&self, topic: &TopicName, group: &Group) -> Reply<Option<GroupState>> {
        let mut call = self.call(&script::GROUPS, topic);
        call.command.arg(group.as_str()).arg(1).arg("only");
        let (now, rows, _): (u64, Vec<Row>, Blob) = self.run(call).await?;
        Ok(Timed::new(Timestamp::from_micros(now), rows.into_iter().find_map(to_state)))
    }
}

fn to_state(row: Row) -> Option<GroupState> {
    let (name, waiting, due, is_cut_short, running, paused, head_due, throttled, rate_allows, limits) = row;
    let mut state = GroupState::new(name.name(|name| Group::new(name))?);
    [state.waiting, state.due] =
        [waiting, due].map(if is_cut_short { Count::AtLeast } else { Count::Exactly });
    [state.head_due, state.throttled_until, state.rate_allows_at] =
        [head_due, throttled, rate_allows].map(|time| time.map(Timestamp::from_millis));
    (state.running, state.paused, state.limits) =
        (running, paused, parse_override(&limits).unwrap_or_default());
    Some(state)
}

fn unreadable() -> StoreError {
    StoreError::broken("the topic's limits in Redis are not in dq's format")
}
