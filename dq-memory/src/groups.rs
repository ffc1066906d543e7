//! A topic's lines, permits and limits: which record a claim may take next. See [`Grouping`] for the rules.
//!
//! **Invariant:** a group's line has a *turn* if and only if it has a head and the group is neither paused nor full. The
//! turn is the time at which that head can be taken, or at which the line became ready if that is later. Whatever
//! changes a group ends in [`Groups::update_turns`], so a claim looks only at the first turn of each priority.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use dq_core::store::{
    Count, Cursor, Group, GroupState, Grouping, Id, LimitsUpdate, Override, Page, PageRequest, Place, Record,
    StoreError, StoredLimits, Terms, Throttle, Timestamp,
};
use dq_core::{Limits, Priority};

use crate::gate::Gate;
use crate::hints::PendingHints;
use crate::permits::{Permit, PermitId, Permits};

const MOST_COUNTED: usize = 1000;

/// The due times of the records without a lease, in the order of their places.
type Line = BTreeMap<(Place, Id), Timestamp>;

/// When a line is next looked at, and a sequence that puts it behind the lines that were ready before.
type Turn = (Timestamp, u64);

#[derive(Default)]
pub(crate) struct Groups {
    limits: StoredLimits,
    gate: Gate,
    pub(crate) permits: Permits,
    by_name: BTreeMap<Group, Member>,
    turns: BTreeMap<Priority, BTreeMap<Turn, Group>>,
    /// The lines of records that have a priority and no group.
    ungrouped: BTreeMap<Priority, Line>,
    /// Groups that have only their gate left, by when that can be forgotten.
    idle: BTreeSet<(Timestamp, Group)>,
    /// The priorities whose next record comes from a group, if both kinds are ready.
    prefers_groups: BTreeSet<Priority>,
    sequence: u64,
}

/// One group.
#[derive(Default)]
struct Member {
    lines: BTreeMap<Priority, Line>,
    turns: BTreeMap<Priority, Turn>,
    permits: u32,
    gate: Gate,
    is_paused: bool,
    limits: Override,
}

impl Member {
    fn is_idle(&self) -> bool {
        self.lines.is_empty() && self.permits == 0 && !self.is_paused && self.limits.is_empty()
    }

    fn effective(&self, of_topic: &StoredLimits) -> Limits {
        let mut limits = of_topic.clone();
        limits.group_override = self.limits;
        limits.effective()
    }
}

/// What a claim takes next.
pub(crate) enum Next {
    Plain,
    InLine(Id),
}

/// The shares of rates that one call gives back: how many, and when the first was claimed. `None` is the total.
#[derive(Default)]
pub(crate) struct Refunds(BTreeMap<Option<Group>, (u32, Timestamp)>);

impl Refunds {
    pub(crate) fn add(&mut self, group: Option<&Group>, claimed_at: Timestamp) {
        for gate in group.cloned().map(Some).into_iter().chain([None]) {
            let (count, first) = self.0.entry(gate).or_insert((0, claimed_at));
            (*count, *first) = (*count + 1, claimed_at.min(*first));
        }
    }
}

fn head(line: &Line) -> Option<(&Id, Timestamp)> {
    line.first_key_value().map(|((_, id), &due)| (id, due))
}

impl Groups {
    /// Whether nothing here can bear on a call at `now`.
    pub(crate) fn is_unused(&self, now: Timestamp) -> bool {
        self.by_name.is_empty()
            && self.ungrouped.is_empty()
            && self.permits.len() == 0
            && !self.has_limits()
            && self.gate.throttled_until <= now
    }

    pub(crate) fn declared(&self) -> &Limits {
        &self.limits.declared
    }

    pub(crate) fn has_limits(&self) -> bool {
        !self.limits.declared.is_empty() || !self.limits.total_override.is_empty()
    }

    /// Whether a limit, an override or a pause is stored.
    pub(crate) fn has_settings(&self) -> bool {
        self.has_limits() || !self.by_name.is_empty()
    }

    pub(crate) fn new_place(&mut self, due: Timestamp) -> Place {
        self.sequence += 1;
        Place::new(due, self.sequence)
    }

    /// Keeps new places behind one that came with a put.
    pub(crate) fn count_as_given(&mut self, place: Place) -> Place {
        if place.sequence < Place::MAX_COUNTED {
            self.sequence = self.sequence.max(place.sequence);
        }
        place
    }

    /// Adds a record to its line, unless it is plain or leased.
    pub(crate) fn join(&mut self, record: &Record) {
        if let Some((grouping, place)) = place_in_line(record) {
            let line = self.lines_of(grouping).entry(grouping.priority).or_default();
            line.insert((place, record.id.clone()), record.due);
        }
    }

    /// The opposite of [`join`](Self::join).
    pub(crate) fn leave(&mut self, record: &Record) {
        if let Some((grouping, place)) = place_in_line(record) {
            let lines = self.lines_of(grouping);
            lines.entry(grouping.priority).or_default().remove(&(place, record.id.clone()));
            lines.retain(|_, line| !line.is_empty());
        }
    }

    fn lines_of(&mut self, grouping: &Grouping) -> &mut BTreeMap<Priority, Line> {
        match &grouping.group {
            Some(group) => &mut self.by_name.entry(group.clone()).or_default().lines,
            None => &mut self.ungrouped,
        }
    }

    /// Restores the invariant for `group`, hints its new turns, and forgets it if nothing is left of it.
    pub(crate) fn update_turns(&mut self, group: Option<&Group>, now: Timestamp, hints: &mut PendingHints) {
        let Some((group, member)) = group.and_then(|group| Some((group, self.by_name.get_mut(group)?)))
        else {
            return;
        };
        let limits = member.effective(&self.limits);
        let is_asleep =
            member.is_paused || limits.group_concurrency.is_some_and(|most| member.permits >= most);
        let opens_at = member.gate.opens_at(limits.group_rate).max(now);
        for &priority in Priority::ALL {
            let head = member.lines.get(&priority).and_then(head).filter(|_| !is_asleep);
            let time = head.map(|(_, due)| due.max(opens_at));
            let old = member.turns.get(&priority).copied();
            // A line that stays ready keeps its position among the others.
            if old.map(|(old, _)| old.max(now)) == time {
                continue;
            }
            let turns = self.turns.entry(priority).or_default();
            member.turns.remove(&priority).and_then(|old| turns.remove(&old));
            if let Some(time) = time {
                self.sequence += 1;
                member.turns.insert(priority, (time, self.sequence));
                turns.insert((time, self.sequence), group.clone());
                hints.claimable_at(time);
            }
        }
        match (member.is_idle(), member.gate.forgotten_at()) {
            (false, _) => {}
            (true, time) if time <= now => drop(self.by_name.remove(group)),
            (true, time) => drop(self.idle.insert((time, group.clone()))),
        }
    }

    pub(crate) fn forget_idle(&mut self, now: Timestamp) {
        while self.idle.first().is_some_and(|(time, _)| *time <= now) {
            let group = self.idle.pop_first().map(|(_, group)| group);
            self.update_turns(group.as_ref(), now, &mut PendingHints::default());
        }
    }

    /// When the topic's own limits allow a record. `None` while it is full.
    fn opens_at(&self) -> Option<Timestamp> {
        let limits = self.limits.effective();
        let is_full = limits.total_concurrency.is_some_and(|most| self.permits.len() >= most as usize);
        (!is_full).then(|| self.gate.opens_at(limits.total_rate))
    }

    pub(crate) fn closed_until(&self, now: Timestamp) -> [Option<Timestamp>; 2] {
        self.gate.closed_until(self.limits.effective().total_rate, now)
    }

    /// When a claim can next take or free something, given the due time of the first plain record.
    pub(crate) fn next_time(&self, first_plain: Option<Timestamp>) -> Option<Timestamp> {
        let turns = self.turns.values().filter_map(|turns| Some(turns.first_key_value()?.0.0));
        let heads = self.ungrouped.values().filter_map(|line| Some(head(line)?.1));
        let ready = turns.chain(heads).chain(first_plain).min();
        let allowed = ready.zip(self.opens_at()).map(|(ready, opens_at)| ready.max(opens_at));
        allowed.into_iter().chain(self.permits.first().map(|(end, _)| *end)).min()
    }

    /// Chooses the record that a claim takes next, and uses up its turn.
    pub(crate) fn choose(&mut self, is_plain_due: bool, now: Timestamp) -> Option<Next> {
        self.opens_at().filter(|&time| time <= now)?;
        Priority::ALL.iter().find_map(|&priority| {
            let ungrouped = match self.ungrouped.get(&priority).and_then(head) {
                Some((id, due)) if due <= now => Some(Next::InLine(id.clone())),
                _ => (priority == Priority::Normal && is_plain_due).then_some(Next::Plain),
            };
            let turns = self.turns.entry(priority).or_default();
            let Some(turn) = turns.first_entry().filter(|turn| turn.key().0 <= now) else { return ungrouped };
            if ungrouped.is_some() && self.prefers_groups.insert(priority) {
                return ungrouped;
            }
            self.prefers_groups.remove(&priority);
            let member = self.by_name.get_mut(&turn.remove())?;
            member.turns.remove(&priority);
            Some(Next::InLine(head(member.lines.get(&priority)?)?.0.clone()))
        })
    }

    /// Counts a record that a claim has just leased against the rates and concurrencies.
    pub(crate) fn admit(&mut self, record: &Record, now: Timestamp, hints: &mut PendingHints) {
        let totals = self.limits.effective();
        self.gate.book(totals.total_rate, now);
        if let Some(group) = record.group() {
            let member = self.by_name.entry(group.clone()).or_default();
            member.gate.book(member.effective(&self.limits).group_rate, now);
            member.permits += 1;
        }
        let needs_permit = record.grouping.is_some() || totals.total_concurrency.is_some();
        if let Some(lease) = record.lease.as_ref().filter(|_| needs_permit) {
            let id = PermitId::of_lease(&record.id, lease);
            // A token that is used twice must not leave a count behind.
            self.free(&id, now, hints);
            self.permits.insert(id, Permit { group: record.group().cloned(), end: lease.end });
        }
        self.update_turns(record.group(), now, hints);
    }

    /// Frees a permit, if there is such a one.
    pub(crate) fn free(&mut self, id: &PermitId, now: Timestamp, hints: &mut PendingHints) {
        let Some(Permit { group, .. }) = self.permits.remove(id) else { return };
        if let Some(member) = group.as_ref().and_then(|group| self.by_name.get_mut(group)) {
            member.permits -= 1;
        }
        if self.limits.effective().total_concurrency.is_some() {
            hints.claimable_at(now);
        }
        self.update_turns(group.as_ref(), now, hints);
    }

    /// Applies the throttle of a settlement whose record has `group`.
    pub(crate) fn throttle(
        &mut self,
        terms: &Terms,
        group: Option<&Group>,
        now: Timestamp,
    ) -> Result<(), StoreError> {
        match (terms.throttle, group) {
            (None, _) | (Some(Throttle::Group(_)), None) => {}
            (Some(Throttle::Group(delay)), Some(group)) => {
                self.by_name.entry(group.clone()).or_default().gate.throttle(delay, now);
            }
            (Some(Throttle::Topic(delay)), _) => self.gate.throttle(delay, now),
            _ => return Err(StoreError::unsupported("this kind of throttle")),
        }
        Ok(())
    }

    pub(crate) fn end_throttle(&mut self) {
        self.gate.throttled_until = Timestamp::MIN;
    }

    pub(crate) fn refund(&mut self, refunds: Refunds, now: Timestamp, hints: &mut PendingHints) {
        for (group, (count, first)) in refunds.0 {
            match group.as_ref().map(|group| self.by_name.get_mut(group)) {
                Some(Some(member)) => {
                    member.gate.refund(member.effective(&self.limits).group_rate, count, now.since(first));
                    self.update_turns(group.as_ref(), now, hints);
                }
                Some(None) => {}
                None => {
                    let rate = self.limits.effective().total_rate;
                    self.gate.refund(rate, count, now.since(first));
                    rate.inspect(|_| hints.claimable_at(now));
                }
            }
        }
    }

    pub(crate) fn update(
        &mut self,
        update: &LimitsUpdate,
        now: Timestamp,
        hints: &mut PendingHints,
    ) -> Result<StoredLimits, StoreError> {
        let mut changed = Vec::from_iter(update.group().cloned());
        let member = update.group().map(|group| self.by_name.entry(group.clone()).or_default());
        match (update, member) {
            (LimitsUpdate::Read(_), _) => {}
            (LimitsUpdate::Declare(limits), _) => {
                self.limits.declared = limits.clone();
                changed = self.by_name.keys().cloned().collect();
            }
            (LimitsUpdate::Override(_, values), Some(member)) => member.limits = values.or(member.limits),
            (LimitsUpdate::Override(_, values), None) => {
                self.limits.total_override = values.or(self.limits.total_override);
            }
            (LimitsUpdate::ClearOverride(_), Some(member)) => member.limits = Override::default(),
            (LimitsUpdate::ClearOverride(_), None) => self.limits.total_override = Override::default(),
            (LimitsUpdate::Pause(_), Some(member)) => member.is_paused = true,
            (LimitsUpdate::Resume(_), Some(member)) => {
                (member.is_paused, member.gate.throttled_until) = (false, Timestamp::MIN);
            }
            _ => return Err(StoreError::unsupported("this update of limits")),
        }
        for group in &changed {
            if let Some(member) = self.by_name.get_mut(group) {
                member.gate.change_rate(member.effective(&self.limits).group_rate, now);
            }
            self.update_turns(Some(group), now, hints);
        }
        if update.group().is_none() && !matches!(update, LimitsUpdate::Read(_)) {
            self.gate.change_rate(self.limits.effective().total_rate, now);
            hints.claimable_at(now);
        }
        let mut limits = self.limits.clone();
        let member = update.group().and_then(|group| self.by_name.get(group));
        limits.group_override = member.map(|member| member.limits).unwrap_or_default();
        Ok(limits)
    }

    /// Looks at no more groups than the page's limit, so a page may be short.
    pub(crate) fn page(&self, request: &PageRequest, now: Timestamp) -> Page<GroupState> {
        let start = request.after.as_ref().map_or(Unbounded, |cursor| Excluded(cursor.as_str()));
        let mut rest = self.by_name.range::<str, _>((start, Unbounded));
        let members: Vec<_> = rest.by_ref().take(request.limit).collect();
        let next = rest.next().and(members.last()).map(|(last, _)| Cursor::new(last.as_str()));
        Page::new(members.into_iter().filter_map(|(group, _)| self.state(group, now)).collect(), next)
    }

    pub(crate) fn state(&self, group: &Group, now: Timestamp) -> Option<GroupState> {
        let member =
            self.by_name.get(group).filter(|one| !one.is_idle() || one.gate.throttled_until > now)?;
        let mut dues = member.lines.values().flat_map(Line::values);
        let (due, waiting): (Vec<&Timestamp>, Vec<_>) =
            dues.by_ref().take(MOST_COUNTED).partition(|&&due| due <= now);
        let count = if dues.next().is_some() { Count::AtLeast } else { Count::Exactly };

        let mut state = GroupState::new(group.clone());
        (state.waiting, state.due) = (count(waiting.len() as u64), count(due.len() as u64));
        (state.running, state.paused, state.limits) =
            (member.permits.into(), member.is_paused, member.limits);
        state.head_due = member.lines.values().filter_map(|line| Some(head(line)?.1)).min();
        [state.throttled_until, state.rate_allows_at] =
            member.gate.closed_until(member.effective(&self.limits).group_rate, now);
        Some(state)
    }
}

fn place_in_line(record: &Record) -> Option<(&Grouping, Place)> {
    let grouping = record.grouping.as_deref().filter(|_| record.lease.is_none())?;
    Some((grouping, grouping.place?))
}
