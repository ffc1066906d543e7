//! The rules of [`Store`](dq_core::Store), applied to one topic at one instant.

use std::time::Duration;

use dq_core::store::{
    Action, Bytes, Claim, Claimed, Condition, Count, Holder, Lease, MAX_BATCH, Put, PutResult, Record,
    Remove, Removed, Scope, Settled, Settlement, Shelf, Stats, StatsRequest, StoreError, Timestamp,
};

use crate::hints::PendingHints;
use crate::records::{Origin, Place, Records, size};

#[derive(Default)]
pub(crate) struct Topic {
    live: Records,
    parked: Records,
    pub(crate) paused: bool,
}

impl Topic {
    pub(crate) fn is_blank(&self) -> bool {
        self.live.len() == 0 && !self.paused
    }

    pub(crate) fn shelf(&mut self, shelf: Shelf) -> Result<&mut Records, StoreError> {
        match shelf {
            Shelf::Live => Ok(&mut self.live),
            Shelf::Parked => Ok(&mut self.parked),
            _ => Err(StoreError::unsupported("this shelf")),
        }
    }

    pub(crate) fn put(
        &mut self,
        put: &Put,
        now: Timestamp,
        hints: &mut PendingHints,
    ) -> Result<PutResult, StoreError> {
        let old = self.live.find(&put.id).map(|(_, entry)| entry);
        if let Some(own) = old.filter(|old| old.record.stamp == put.stamp) {
            return Ok(written(own.origin, own.record.due));
        }
        let origin = match (put.condition, old.map(|old| &old.record)) {
            (Condition::Always | Condition::IfAbsent, None) => Origin::Created,
            (Condition::IfAbsent, Some(old)) => return Ok(PutResult::Kept { due: old.due }),
            (Condition::IfUnchanged(version), old) if old.map(Record::version) != Some(version) => {
                return Ok(PutResult::Changed);
            }
            (Condition::Always | Condition::IfUnchanged(_), Some(old)) => {
                Origin::Replaced { was_running: old.is_running(now) }
            }
            _ => return Err(StoreError::unsupported("this condition of a put")),
        };
        let due = put.due.resolve(now);
        self.live
            .insert(Record::new(put.id.clone(), put.stamp, due, put.body.clone(), put.state.clone()), origin);
        hints.claimable_at(due);
        Ok(written(origin, due))
    }

    pub(crate) fn claim(&mut self, claim: &Claim, now: Timestamp) -> Result<Claimed, StoreError> {
        if self.paused {
            return Ok(Claimed::default());
        }
        if claim.limit == 0 {
            let overdue = self.claimable(claim, now, 1)?.first().map(|place| place.due);
            return Ok(Claimed::new(Vec::new(), overdue.or_else(|| self.next_after(now))));
        }
        let lease = lease_for(Holder::Claim(claim.token), claim.lease, now);
        let places = self.claimable(claim, now, claim.limit)?;
        let (mut records, mut bytes) = (Vec::with_capacity(places.len()), 0);
        for place in places {
            records.extend(self.live.update(place, |record| {
                record.lease = Some(lease.clone());
                record.claims = record.claims.saturating_add(1);
                bytes += size(record);
                record.clone()
            }));
            if records.len() == claim.limit || bytes >= claim.max_bytes {
                return Ok(Claimed::new(records, Some(now)));
            }
        }
        Ok(Claimed::new(records, self.next_after(now)))
    }

    /// The first records that `claim` may take. Its mark is ignored: a B-tree has no dead entries to skip.
    fn claimable(&self, claim: &Claim, now: Timestamp, limit: usize) -> Result<Vec<Place>, StoreError> {
        let assigned = self.live.assigned(&claim.node, now);
        match claim.scope {
            Scope::Assigned => Ok(assigned.take(limit).collect()),
            Scope::All => {
                Ok(assigned.chain(self.live.abandoned(now)).chain(self.live.due(now)).take(limit).collect())
            }
            _ => Err(StoreError::unsupported("this scope of a claim")),
        }
    }

    /// When the next record falls due or the next lease ends.
    fn next_after(&self, now: Timestamp) -> Option<Timestamp> {
        self.live.waiting(now).take(1).chain(self.live.running(now).take(1)).min()
    }

    pub(crate) fn settle(
        &mut self,
        settlement: &Settlement,
        now: Timestamp,
        hints: &mut PendingHints,
    ) -> Result<Settled, StoreError> {
        let Settlement { id, token, action, park, .. } = settlement;
        if let (Action::Remove, None) = (action, park) {
            return Ok(if self.live.remove_held(id, *token) { Settled::Applied } else { Settled::Stale });
        }
        let Some((place, held)) = self.live.find(id).filter(|(_, held)| held.record.token() == Some(*token))
        else {
            return Ok(Settled::Stale);
        };
        let copy = park.as_ref().map(|copy| {
            Record::new(
                copy.key.clone(),
                copy.stamp,
                now.round_up(),
                held.record.body.clone(),
                copy.state.clone(),
            )
        });
        match action {
            Action::Remove => drop(self.live.remove(id)),
            Action::Wait { due, state } => {
                let due = due.resolve(now);
                hints.claimable_at(due);
                self.live.update(place, |record| let_go(record, due, state, None));
            }
            Action::Extend { lease } => {
                let lease = lease_for(Holder::Claim(*token), *lease, now);
                self.live.update(place, |record| record.lease = Some(lease));
            }
            Action::Assign { node, lease, state } => {
                let lease = lease_for(Holder::Assignee(node.clone()), *lease, now);
                hints.assigned_to(node);
                hints.claimable_at(lease.end);
                self.live.update(place, |record| let_go(record, place.due, state, Some(lease)));
            }
            _ => return Err(StoreError::unsupported("this action of a settlement")),
        }
        if let Some(copy) = copy {
            self.parked.insert(copy, Origin::Created);
        }
        Ok(Settled::Applied)
    }

    pub(crate) fn remove(
        &mut self,
        shelf: Shelf,
        remove: &Remove,
        now: Timestamp,
    ) -> Result<Removed, StoreError> {
        let records = self.shelf(shelf)?;
        match records.find(&remove.id) {
            Some((_, entry)) if remove.version.is_none_or(|version| version == entry.record.version()) => {
                let was_running = entry.record.is_running(now);
                records.remove(&remove.id);
                Ok(Removed::Deleted { was_running })
            }
            _ => Ok(Removed::Absent),
        }
    }

    pub(crate) fn stats(&self, request: &StatsRequest, now: Timestamp) -> Stats {
        let live = &self.live;
        let oldest = live.due(now).take(1).chain(live.abandoned(now).take(MAX_BATCH)).min();
        let mut stats = Stats::default();
        stats.waiting = count(live.waiting(now), request.cap);
        stats.due = count(live.due(now).chain(live.abandoned(now)), request.cap);
        stats.running = count(live.running(now), request.cap);
        stats.parked = Count::Exactly(self.parked.len() as u64);
        stats.oldest_due = oldest.map(|place| place.due);
        stats.paused = self.paused;
        stats
    }
}

fn written(origin: Origin, due: Timestamp) -> PutResult {
    match origin {
        Origin::Created => PutResult::Created { due },
        Origin::Replaced { was_running } => PutResult::Replaced { due, was_running },
    }
}

fn lease_for(holder: Holder, length: Duration, now: Timestamp) -> Lease {
    Lease::new(holder, (now + length).round_up())
}

/// Clears the lease and the count of claims, since the holder settled the record.
fn let_go(record: &mut Record, due: Timestamp, state: &Bytes, assignment: Option<Lease>) {
    record.due = due;
    record.state = state.clone();
    record.lease = assignment;
    record.claims = 0;
    record.revision = record.revision.wrapping_add(1);
}

fn count(mut items: impl Iterator, cap: u64) -> Count {
    let counted = items.by_ref().take(usize::try_from(cap).unwrap_or(usize::MAX)).count() as u64;
    if items.next().is_some() { Count::AtLeast(counted) } else { Count::Exactly(counted) }
}
