//! One topic of the toy store, kept without any index.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use dq_core::store::*;

use crate::broken::Bug::{self, *};

#[derive(Default)]
pub(super) struct Data {
    live: BTreeMap<Id, Record>,
    parked: BTreeMap<Id, Record>,
    /// For a record that replaced another, whether that one was running.
    replaced: BTreeMap<Id, Option<bool>>,
    nodes: BTreeMap<NodeId, (Bytes, Timestamp)>,
    pub(super) paused: bool,
    pub(super) listed: bool,
}

pub(super) struct Call<'a> {
    pub(super) data: &'a mut Data,
    pub(super) now: Timestamp,
    pub(super) bug: Option<Bug>,
    pub(super) hints: Vec<Hint>,
}

impl Call<'_> {
    fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    pub(super) fn shelf(&mut self, shelf: Shelf) -> &mut BTreeMap<Id, Record> {
        if shelf == Shelf::Live { &mut self.data.live } else { &mut self.data.parked }
    }

    fn resolve(&self, due: When) -> Timestamp {
        match due {
            When::At(time) if self.has(RoundsDown) => Timestamp::from_millis(time.as_millis()),
            When::At(time) if self.has(MovesPastTimesToNow) => time.max(self.now).round_up(),
            When::After(delay) if self.has(WrapsLongDelays) => {
                self.now + Duration::from_millis((delay.as_millis() as u32).into())
            }
            _ => due.resolve(self.now),
        }
    }

    fn lease(&self, holder: Holder, length: Duration) -> Option<Lease> {
        Some(Lease::new(holder, (self.now + length).round_up()))
    }

    fn hint(&mut self, due: Timestamp) {
        let horizon = if self.has(HasANearHorizon) { HINT_HORIZON / 2 } else { HINT_HORIZON };
        match self.hints.first_mut() {
            _ if due > self.now + horizon => {}
            Some(Hint::Due(_)) if self.bug == Some(HintsTheFirstTime) => {}
            Some(Hint::Due(earliest)) => *earliest = due.min(*earliest),
            _ => self.hints.insert(0, Hint::Due(due)),
        }
    }

    pub(super) fn put(&mut self, put: &Put) -> PutResult {
        self.data.listed = true;
        let old = self.data.live.get(&put.id).cloned();
        let outcome = |replaced, due| match replaced {
            None => PutResult::Created { due },
            Some(was_running) => PutResult::Replaced { due, was_running },
        };
        let is_version = |old: &Record, version: Version| {
            let token = if self.has(ComparesNoToken) { version.token } else { old.token() };
            Version::new(old.stamp, old.revision, token) == version
        };
        match (put.condition, &old) {
            (_, Some(old)) if old.stamp == put.stamp && !self.has(AppliesARepeat) => {
                return outcome(
                    self.data.replaced[&put.id].filter(|_| !self.has(ForgetsTheFirstOutcome)),
                    old.due,
                );
            }
            (Condition::IfAbsent, Some(old)) if !self.has(IgnoresIfAbsent) => {
                return PutResult::Kept { due: old.due };
            }
            (Condition::IfUnchanged(version), old)
                if !old.as_ref().is_some_and(|old| is_version(old, version)) =>
            {
                return PutResult::Changed;
            }
            _ => {}
        }
        let body = match self.bug {
            Some(ManglesBytes) => String::from_utf8_lossy(&put.body).into_owned().into(),
            Some(CutsLargeBodies) => put.body.slice(..put.body.len().min(1 << 20)),
            _ => put.body.clone(),
        };
        let stamp = if self.has(KeepsStampsAsFloats) { Stamp(put.stamp.0 as f64 as u64) } else { put.stamp };
        let due = self.resolve(put.due);
        let mut record = Record::new(put.id.clone(), stamp, due, body, put.state.clone());
        let replaced = old.as_ref().map(|old| old.is_running(self.now));
        record.lease = old.and_then(|old| old.lease).filter(|_| self.has(KeepsTheLeaseOnReplace));
        self.data.live.insert(put.id.clone(), record);
        self.data.replaced.insert(put.id.clone(), replaced);
        self.hint(due);
        outcome(replaced, due)
    }

    /// In order, each with whether it is an assignment.
    pub(super) fn claimable(&self, claim: &Claim) -> Vec<(bool, Record)> {
        let mark = if claim.limit == 0 && !self.has(PollsFromTheMark) { Timestamp::MIN } else { claim.mark };
        let due_by = self.now + Duration::from_millis(self.has(DeliversEarly).into());
        let is_mine = |record: &Record| match record.lease.as_ref().map(|lease| &lease.holder) {
            Some(Holder::Assignee(node)) => {
                record.is_running(self.now) && (*node == claim.node || self.has(StealsAssignments))
            }
            _ => false,
        };
        let is_free = |record: &Record| {
            let held = record.is_running(self.now) || (record.lease.is_some() && self.has(NeverRecovers));
            claim.scope == Scope::All && !held && mark <= record.due && record.due <= due_by
        };
        let records = self.data.live.values().filter(|record| is_mine(record) || is_free(record));
        let mut found = Vec::from_iter(records.map(|record| (is_mine(record), record)));
        if !self.has(ClaimsInOrderOfId) {
            found.sort_by_key(|&(mine, record)| (!mine, record.due, Reverse(&record.id)));
        }
        let limit =
            if claim.limit == 0 { usize::MAX } else { claim.limit + usize::from(self.has(ExceedsItsLimit)) };
        found.into_iter().take(limit).map(|(mine, record)| (mine, record.clone())).collect()
    }

    pub(super) fn claim(&mut self, claim: &Claim, chosen: Vec<(bool, Record)>) -> Claimed {
        if self.data.paused && !self.has(IgnoresThePause) {
            return Claimed::default();
        }
        let later = self.data.live.values().map(|record| record.due).filter(|&due| due > self.now).min();
        if claim.limit == 0 {
            return Claimed::new(Vec::new(), chosen.iter().map(|(_, record)| record.due).min().or(later));
        }
        let (mut records, mut bytes, mut mark) = (Vec::new(), 0, claim.mark);
        for (assigned, mut record) in chosen {
            record.lease = self.lease(Holder::Claim(claim.token), claim.lease);
            record.claims = if self.has(CountsNoVanishedHolders) { 1 } else { record.claims + 1 };
            bytes += record.body.len() + record.state.len();
            if !assigned {
                mark = record.due + Duration::from_millis(self.has(MarksPastTies).into());
            }
            self.data.live.insert(record.id.clone(), record.clone());
            records.push(record);
            let is_full = bytes >= claim.max_bytes && !self.has(IgnoresTheByteLimit);
            if is_full || records.len() == claim.limit + usize::from(self.has(ExceedsItsLimit)) {
                return Claimed::new(
                    records,
                    if self.has(SleepsOnABacklog) { later } else { Some(self.now) },
                )
                .with_mark(mark);
            }
        }
        Claimed::new(records, later).with_mark(self.now)
    }

    pub(super) fn holds(&self, settlement: &Settlement) -> bool {
        self.data.live.get(&settlement.id).is_some_and(|record| {
            let in_time = record.is_running(self.now) || !self.has(RefusesAfterTheLease);
            in_time
                && record.token().is_some_and(|token| token == settlement.token || self.has(IgnoresTheToken))
        })
    }

    pub(super) fn settle(&mut self, settlement: &Settlement, checked: bool) -> Settled {
        let holds = checked || self.holds(settlement);
        let Some(mut record) = self.data.live.get(&settlement.id).cloned() else { return Settled::Stale };
        if let Some(copy) = settlement.park.clone().filter(|_| holds || self.has(ParksWhenStale)) {
            let parked = Record::new(
                copy.key.clone(),
                copy.stamp,
                self.now.round_up(),
                record.body.clone(),
                copy.state,
            );
            self.data.parked.insert(copy.key, parked);
        }
        if !holds {
            return Settled::Stale;
        }
        let new_state = match settlement.action.clone() {
            Action::Wait { due, state } => {
                record.due = self.resolve(due);
                record.lease = None;
                if !self.has(LosesTheHintOfAWait) {
                    self.hint(record.due);
                }
                Some(state)
            }
            Action::Assign { node, lease, state } => {
                self.hints
                    .extend((!self.has(LosesTheHintOfAnAssignment)).then(|| Hint::Assigned(node.clone())));
                record.lease = self.lease(Holder::Assignee(node), lease);
                Some(state)
            }
            Action::Extend { lease } => {
                let old = record.lease.take().filter(|_| self.has(NeverExtends));
                record.lease = old.or(self.lease(Holder::Claim(settlement.token), lease));
                None
            }
            _ => {
                self.data.live.remove(&record.id);
                return Settled::Applied;
            }
        };
        if let Some(state) = new_state {
            record.state = state;
            record.revision += u32::from(!self.has(CountsNoRevisions));
            record.claims *= u32::from(self.has(KeepsClaimsOnAWait));
        }
        self.data.live.insert(record.id.clone(), record);
        Settled::Applied
    }

    pub(super) fn remove(&mut self, shelf: Shelf, remove: &Remove) -> Removed {
        let (version, now) = (remove.version.filter(|_| !self.has(RemovesAnyVersion)), self.now);
        let by_stamp = self.has(RemovesByStampAlone);
        let is_meant = self.shelf(shelf).get(&remove.id).is_some_and(|old| {
            version.is_none_or(|version| version == old.version() || (by_stamp && version.stamp == old.stamp))
        });
        let old = is_meant.then(|| self.shelf(shelf).remove(&remove.id)).flatten();
        old.map_or(Removed::Absent, |old| Removed::Deleted { was_running: old.is_running(now) })
    }

    /// `after` is a due time in milliseconds and an id, or with one bug an offset.
    pub(super) fn list(
        &mut self,
        shelf: Shelf,
        page: &PageRequest,
        after: Option<(u64, Id)>,
    ) -> Page<Record> {
        let bug = self.bug;
        let mut all = Vec::from_iter(self.shelf(shelf).values());
        all.sort_by_key(|record| record.due);
        let start = after.map_or(0, |(number, id)| match bug {
            Some(PagesByOffset) => all.len().min(number as usize),
            Some(PagesByTimeAlone) => all.partition_point(|record| record.due.as_millis() <= number),
            _ => all.partition_point(|record| (record.due.as_millis(), &record.id) <= (number, &id)),
        });
        let mut bytes = 0;
        let fits = |record: &&&Record| {
            let before = bytes;
            bytes += record.body.len() + record.state.len();
            before == 0 || before < page.max_bytes
        };
        let items = Vec::from_iter(
            all[start..].iter().take(page.limit.min(300)).take_while(fits).map(|&record| record.clone()),
        );
        let next = items.last().map(|last| {
            let number =
                if bug == Some(PagesByOffset) { (start + items.len()) as u64 } else { last.due.as_millis() };
            Cursor::new(format!("{number} {}", last.id))
        });
        Page::new(items, next)
    }

    pub(super) fn stats(&self, cap: u64) -> Stats {
        let count = |count: usize| match count as u64 {
            count if count < cap || self.has(CallsTheCapExact) => Count::Exactly(count.min(cap)),
            _ => Count::AtLeast(cap),
        };
        let is_running = |record: &&Record| {
            record.is_running(self.now) || (record.lease.is_some() && self.has(CountsEndedLeasesAsRunning))
        };
        let (running, rest): (Vec<_>, Vec<_>) = self.data.live.values().partition(is_running);
        let (due, waiting): (Vec<_>, Vec<_>) =
            rest.into_iter().map(|record| record.due).partition(|&due| due <= self.now);
        let mut stats = Stats::default();
        [stats.waiting, stats.due, stats.running, stats.parked] =
            [waiting.len(), due.len(), running.len(), self.data.parked.len()].map(count);
        (stats.oldest_due, stats.paused) = (due.into_iter().min(), self.data.paused);
        stats
    }

    pub(super) fn nodes(&mut self, update: &NodeUpdate) -> Vec<NodeEntry> {
        match update.clone() {
            NodeUpdate::Announce { entry, lifetime } => {
                drop(self.data.nodes.insert(entry.id, (entry.data, self.now + lifetime)))
            }
            NodeUpdate::Leave(node) => drop(self.data.nodes.remove(&node)),
            _ => {}
        }
        let live =
            self.data.nodes.iter().rev().filter(|(_, (_, end))| *end > self.now || self.has(KeepsDeadNodes));
        live.map(|(id, (data, _))| NodeEntry::new(id.clone(), data.clone())).collect()
    }
}
