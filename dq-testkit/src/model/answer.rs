//! Performs a call, and reduces its answer to what the contract fixes.

use dq_core::store::{
    Claim, GroupState, Holder, Id, NodeEntry, PageRequest, PutResult, Record, Removed, Scope, Settled, Shelf,
    Stats, StatsRequest, StoreError, StoredLimits, Timed, Timestamp, TopicName,
};

use super::step::Op;
use super::with_groups::LONG_LEASE;
use crate::fixtures::{HOUR, MOMENT};
use crate::patient::{Patient, call, pages};

#[derive(Debug, PartialEq)]
pub(super) enum Answer {
    Put(Vec<PutResult>),
    Claim {
        records: Records,
        next: Next,
        has_limits: bool,
        lacks_limits: bool,
    },
    Settle(Vec<Settled>),
    Remove(Vec<Removed>),
    Records(Records),
    Stats(Stats),
    Topics(Vec<TopicName>),
    Paused,
    Nodes(Vec<NodeEntry>),
    Limits(StoredLimits),
    /// The ends of throttles and rates are given as whole hours from now.
    Groups(Vec<GroupState>),
}

/// Records by id, since ties come in any order. The end of a lease is given as whole hours from now, and the time
/// when a copy was parked and the sequence of a place as zero.
#[derive(Debug, PartialEq)]
pub(super) struct Records {
    pub(super) came_in_order: bool,
    by_id: Vec<Record>,
}

impl Records {
    pub(super) fn ids(&self) -> Vec<&Id> {
        self.by_id.iter().map(|record| &record.id).collect()
    }
}

/// From the earliest to the latest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Next {
    Ignored,
    Past(Timestamp),
    Now,
    /// When a rate or a throttle allows a record. Only a sequence with groups has those.
    InHours(u64),
    EndOfALease,
    At(Timestamp),
    Never,
}

/// Why a claim may take a record, in the order in which it must.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Assigned,
    /// Such a record may come anywhere after the assignments.
    LeaseEnded,
    Due(Timestamp),
}

/// The live shelf of the model, just before a step.
pub(super) struct Before {
    pub(super) now: Timestamp,
    pub(super) live: Vec<Record>,
    pub(super) has_groups: bool,
}

impl Before {
    pub(super) fn rank(&self, record: &Record, claim: &Claim) -> Option<Rank> {
        let rank = match &record.lease {
            Some(lease) if lease.end <= self.now => Rank::LeaseEnded,
            Some(lease) => {
                return (lease.holder == Holder::Assignee(claim.node.clone())).then_some(Rank::Assigned);
            }
            None if record.due <= self.now => Rank::Due(record.due),
            None => return None,
        };
        (claim.scope == Scope::All).then_some(rank)
    }

    /// Whether a claim that may take both must take `first` first.
    pub(super) fn must_precede(&self, first: &Record, second: &Record, claim: &Claim) -> bool {
        let place = |record: &Record| record.grouping.as_ref().and_then(|grouping| grouping.place);
        match (self.rank(first, claim), self.rank(second, claim)) {
            (_, Some(Rank::Assigned)) => false,
            (Some(Rank::Assigned), _) => true,
            _ if first.priority() != second.priority() => first.priority() < second.priority(),
            _ if first.group() != second.group() => false,
            _ if first.grouping.is_some() => place(first) < place(second),
            (Some(Rank::Due(first)), Some(Rank::Due(second))) => first < second,
            _ => false,
        }
    }

    fn is_claim_order(&self, taken: &[Record], claim: &Claim) -> bool {
        let earlier_self = |taken: &Record| self.live.iter().find(|record| record.id == taken.id);
        let taken = Vec::from_iter(taken.iter().filter_map(earlier_self));
        let passes = |at: usize| taken[at..].iter().any(|later| self.must_precede(later, taken[at], claim));
        !(0..taken.len()).any(passes)
    }
}

/// Performs `op`, and tells the store's time for each entry of its batch.
pub(super) async fn perform(
    side: &Patient,
    op: &Op,
    before: &Before,
) -> Result<(Answer, Vec<Timestamp>), StoreError> {
    let Patient { store, topic } = side;
    let mut times = Vec::new();
    let answer = match op {
        Op::Put(puts) => Answer::Put(split(side.put(puts).await?, &mut times)),
        Op::Settle(all) => {
            let mut all = all.clone();
            for claimed_at in all.iter_mut().filter_map(|one| one.terms.as_mut()?.refund.as_mut()) {
                *claimed_at = side.now().await?;
            }
            Answer::Settle(split(side.settle(&all).await?, &mut times))
        }
        Op::Remove(shelf, all) => Answer::Remove(split(side.remove(*shelf, all).await?, &mut times)),
        Op::Claim(claim) => {
            let Timed { now, value, .. } = call(|| store.claim(topic, claim)).await?;
            let in_order = before.is_claim_order(&value.records, claim);
            Answer::Claim {
                has_limits: value.has_limits && !value.records.is_empty(),
                lacks_limits: value.lacks_limits,
                records: reduce(value.records, in_order, Shelf::Live, now),
                next: next(value.next, claim, now, before.has_groups),
            }
        }
        Op::Get(shelf, id) => {
            let reply = call(|| store.get(topic, *shelf, id)).await?;
            Answer::Records(reduce(Vec::from_iter(reply.value), true, *shelf, reply.now))
        }
        Op::List(shelf, limit) => {
            let records = side.pages(*shelf, PageRequest::first(*limit)).await?.concat();
            let in_order =
                records.iter().filter(|record| record.lease.is_none()).is_sorted_by_key(|record| record.due);
            Answer::Records(reduce(records, in_order, *shelf, side.now().await?))
        }
        Op::Stats => {
            let request = StatsRequest::default();
            Answer::Stats(call(|| store.stats(topic, &request)).await?.value)
        }
        Op::Topics => Answer::Topics(side.topics(PageRequest::first(1000)).await?),
        Op::SetPaused(paused) => call(|| store.set_paused(topic, *paused)).await.map(|_| Answer::Paused)?,
        Op::Nodes(update) => {
            let mut nodes = call(|| store.nodes(topic, update)).await?.value;
            nodes.sort_by(|a, b| a.id.cmp(&b.id));
            Answer::Nodes(nodes)
        }
        Op::Limits(update) => Answer::Limits(call(|| store.limits(topic, update)).await?.value),
        Op::Groups(limit) => {
            let read = |page| async move { store.groups(topic, &page).await };
            let (mut groups, now) =
                (pages(PageRequest::first(*limit), read).await?.concat(), side.now().await?);
            for end in groups
                .iter_mut()
                .flat_map(|one| [&mut one.throttled_until, &mut one.rate_allows_at])
                .flatten()
            {
                *end = Timestamp::from_millis(hours_until(*end, now) * 1000);
            }
            Answer::Groups(groups)
        }
    };
    if op.begins_a_moment() {
        side.reach((side.now().await? + MOMENT).round_up()).await?;
    }
    Ok((answer, times))
}

fn split<T>(results: Vec<Timed<T>>, times: &mut Vec<Timestamp>) -> Vec<T> {
    times.extend(results.iter().map(|result| result.now));
    results.into_iter().map(|result| result.value).collect()
}

fn reduce(mut records: Vec<Record>, came_in_order: bool, shelf: Shelf, now: Timestamp) -> Records {
    for record in &mut records {
        if let Some(lease) = &mut record.lease {
            lease.end = Timestamp::from_millis(hours_until(lease.end, now) * 1000);
        }
        if let Some(place) = record.grouping.as_mut().and_then(|grouping| grouping.place.as_mut()) {
            place.sequence = 0;
        }
        if shelf == Shelf::Parked {
            record.due = Timestamp::MIN;
        }
    }
    records.sort_by(|a, b| a.id.cmp(&b.id));
    Records { came_in_order, by_id: records }
}

fn hours_until(time: Timestamp, now: Timestamp) -> u64 {
    (time.since(now) + HOUR / 2).as_secs() / HOUR.as_secs()
}

fn next(next: Option<Timestamp>, claim: &Claim, now: Timestamp, has_groups: bool) -> Next {
    match next {
        _ if claim.scope == Scope::Assigned => Next::Ignored,
        None => Next::Never,
        Some(time) if time == now || (time < now && claim.limit == 0) => Next::Now,
        Some(time) if time < now => Next::Past(time),
        Some(time) if has_groups && time < now + LONG_LEASE => Next::InHours(hours_until(time, now)),
        // No due time is this near.
        Some(time) if time < now + 24 * HOUR => Next::EndOfALease,
        Some(time) => Next::At(time),
    }
}
