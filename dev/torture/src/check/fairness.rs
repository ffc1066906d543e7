//! A line that is ready is passed by no lower priority, and by no other group more than in turn.
//!
//! A line is surely ready from the end of the last *doubt* about its group: a stretch of time in which the group may
//! have been full, out of rate, stopped, or behind a message that waits. The topic's own limits stop all lines alike.

use std::collections::{BTreeMap, BTreeSet};

use super::facts::{Hold, Spans};
use super::index::{Chain, Index};
use super::stays::{Stay, between};
use super::{Report, Rule};
use crate::history::{Action, Answer, Call, Ending, GroupId, Line, Micros, Topic, micros};

/// One turn is the rule. Two allow for a store that cannot tell turns within a millisecond apart.
const MOST_TURNS: usize = 2;
/// A suspect is assigned for at least this long.
const SUSPECTS_ASSIGNMENT: Micros = 1_000_000;

pub(super) fn check(
    index: &Index<'_>,
    topic: Topic,
    chains: &[&Chain<'_>],
    stays: &[Stay<'_>],
    report: &mut Report,
) {
    let doubts = Doubts::of(index, topic, chains, stays);
    let rivals = Vec::from_iter(stays.iter().filter(|stay| stay.is_from_its_line));
    // A plain message may wait for a poll, if its hint was lost.
    for stay in stays.iter().filter(|stay| stay.line != Line::default()) {
        let Some(ready) = doubts.ready_since(stay) else { continue };
        let passing = between(&rivals, ready, stay.hold.claim.now)
            .iter()
            .filter(|one| one.hold.seen < stay.hold.claim.now);
        report.totals.passed_over += u64::from(passing.clone().next().is_some());
        if let Some(lower) = passing.clone().find(|other| other.line.priority > stay.line.priority) {
            let detail = format!("it was ready at {ready}, and hold {} passed it", lower.hold.claim.hold);
            stay.flag(report, Rule::Priority, &detail);
        }
        let mut turns = BTreeMap::<_, BTreeSet<_>>::new();
        for other in
            passing.filter(|other| stay.line.group.is_some() && other.line.priority == stay.line.priority)
        {
            turns.entry(other.line.group).or_default().insert(other.hold.claim.now);
        }
        if let Some((Some(group), turns)) =
            turns.iter().find(|(group, turns)| group.is_some() && turns.len() > MOST_TURNS)
        {
            let detail = format!("it was ready at {ready}, and group {group} then had {} turns", turns.len());
            stay.flag(report, Rule::Starved, &detail);
        }
    }
}

struct Doubts<'a> {
    index: &'a Index<'a>,
    /// Those without a group are under `None`.
    by_group: BTreeMap<Option<GroupId>, Spans>,
    lease: Micros,
    /// What one claim costs of a group's rate.
    interval: Micros,
    is_ordered: bool,
    has_group_concurrency: bool,
    overridden: BTreeSet<GroupId>,
}

impl<'a> Doubts<'a> {
    fn of(index: &'a Index<'a>, topic: Topic, chains: &[&Chain<'_>], stays: &[Stay<'_>]) -> Self {
        let limits = &index.setup.limits[&topic];
        let overridden = index
            .steering(topic)
            .filter_map(|one| if let Call::Override(group) = *one.call { group } else { None });
        let mut doubts = Self {
            index,
            by_group: BTreeMap::new(),
            lease: micros(index.setup.lease),
            interval: limits.group_rate.map_or(0, |rate| micros(rate.interval())),
            is_ordered: limits.ordered,
            has_group_concurrency: limits.ordered || limits.group_concurrency.is_some(),
            overridden: overridden.collect(),
        };
        stays.iter().for_each(|stay| doubts.add_hold(stay));
        for chain in chains {
            doubts.add_changes(chain);
            if !index.setup.sees_every_claim {
                doubts.add_unseen_claims(chain);
            }
        }
        doubts.add_pauses(topic);
        doubts.by_group.values_mut().for_each(Spans::seal);
        doubts
    }

    fn ready_since(&self, stay: &Stay<'_>) -> Option<Micros> {
        let claim = stay.hold.claim;
        // A restart may bring back a permit that had been freed.
        let restart = Some(self.index.undoing_restarts.end_before(claim.now)).filter(|&end| end > 0);
        let doubt = self.by_group.get(&stay.line.group).map_or(0, |spans| spans.end_before(claim.now));
        let ready =
            stay.waiting_since?.max(claim.due).max(doubt).max(restart.map_or(0, |end| end + self.lease));
        Some(ready.saturating_add(micros(self.index.setup.turn_slack)))
    }

    fn add(&mut self, group: Option<GroupId>, from: Micros, until: Micros) {
        self.by_group.entry(group).or_default().add(from, until);
    }

    /// A claim uses its group's turn, some of its rate and a permit, and may end in a retry or a throttle.
    fn add_hold(&mut self, stay: &Stay<'_>) {
        let hold = stay.hold;
        let Some(group) = stay.line.group else { return self.add(None, hold.claim.now, hold.seen) };
        let (mut until, freed) = (hold.seen + self.interval, self.surely_freed_by(hold, stay.next));
        if self.has_group_concurrency || self.overridden.contains(&group) {
            until = until.max(freed);
        }
        if let Some(retry) = stay.next.filter(|_| self.is_ordered && !hold.concludes(self.index.setup)) {
            until = until.max(retry.claim.due);
        }
        self.add(Some(group), hold.claim.now, until.next_multiple_of(1000));
        if let (Some(Ending::ThrottledGroup(delay)), Some(settling)) = (hold.ending(), hold.settling) {
            self.add(Some(group), settling, freed.saturating_add(delay));
        }
    }

    fn surely_freed_by(&self, hold: &Hold<'_>, next: Option<&Hold<'_>>) -> Micros {
        let (setup, is_assigned) = (self.index.setup, hold.action == Some(Action::Assign));
        if let Some(settled) = hold.settled.filter(|_| !is_assigned) {
            return settled;
        }
        // Its worker may have extended it to the last, and never have heard the answer.
        let has_ended = hold.settling.is_some();
        let unseen = match self.index.ends.get(&hold.process) {
            _ if setup.sees_every_claim => 0,
            Some(&end) if !has_ended => end.max(hold.last_entry) + micros(setup.linger),
            _ => hold.last_entry + micros(setup.linger),
        };
        let length = if is_assigned { self.lease.max(SUSPECTS_ASSIGNMENT) } else { self.lease };
        (hold.last_entry.max(unseen) + length).min(next.map_or(Micros::MAX, |next| next.seen))
    }

    /// A call that removes or moves a message may free the line that it stood in.
    fn add_changes(&mut self, chain: &Chain<'_>) {
        let (index, groups) = (self.index, self.groups_of(chain));
        let replays = chain.holds.first().into_iter().flat_map(|hold| index.replays(hold.claim.message));
        for request in index.requests(chain.address).chain(replays) {
            let until = match request.call {
                // The holder of a redefined or triggered series moves it without a claim.
                Call::Repeat { .. } | Call::Trigger if request.may_have(Answer::Changed) => {
                    let next = chain.holds.partition_point(|hold| hold.claim.now <= request.until);
                    chain.holds.get(next).map_or(Micros::MAX, |next| next.seen)
                }
                Call::Replay { .. } => request.until.next_multiple_of(1000),
                _ if request.may_have(Answer::Changed) => request.until,
                _ => continue,
            };
            // On paused time a claim may follow in the same instant.
            groups.iter().for_each(|&group| self.add(group, request.began.saturating_sub(1), until));
        }
    }

    /// A claim whose reply was lost shows in the next one's count, unless the record is replaced or removed first.
    fn add_unseen_claims(&mut self, chain: &Chain<'_>) {
        let (index, groups) = (self.index, self.groups_of(chain));
        let others = index.requests(chain.address).filter(|one| !std::ptr::eq(one.call, chain.origin.call));
        let changes = others.filter(|request| request.may_have(Answer::Changed));
        let last_claim_before = |time| {
            let earlier = &chain.holds[..chain.holds.partition_point(|hold| hold.seen < time)];
            earlier.last().map_or(chain.origin.began, |hold| hold.claim.now)
        };
        let lost =
            chain.holds.iter().filter(|hold| hold.claim.claims > 1).map(|hold| (hold.claim.now, hold.seen));
        let changed = changes.map(|request| (request.began, request.until + self.lease + self.interval));
        for (time, until) in Vec::from_iter(lost.chain(changed)) {
            groups.iter().for_each(|&group| self.add(group, last_claim_before(time).min(time), until));
        }
    }

    fn add_pauses(&mut self, topic: Topic) {
        let steering = self.index.steering(topic);
        for request in steering.clone() {
            let Call::Pause(group) = *request.call else { continue };
            let resumes = steering
                .clone()
                .filter(|one| *one.call == Call::Resume(group) && one.answer == Answer::Changed);
            let later = resumes.filter(|resume| resume.began > request.until).map(|resume| resume.returned);
            self.add(group, request.began, later.min().unwrap_or(Micros::MAX));
        }
    }

    /// A series may have another group in each of its definitions.
    fn groups_of(&self, chain: &Chain<'_>) -> BTreeSet<Option<GroupId>> {
        let definitions =
            self.index.requests(chain.address).filter(|one| matches!(one.call, Call::Repeat { .. }));
        definitions.chain([chain.origin]).filter_map(|request| Some(request.line()?.group)).collect()
    }
}
