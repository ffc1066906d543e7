//! Performs a call, and reduces its answer to what the contract fixes.

use dq_core::store::{
    Claim, Holder, NodeEntry, PageRequest, PutResult, Record, Removed, Scope, Settled, Shelf, Stats,
    StatsRequest, StoreError, Timed, Timestamp, TopicName,
};

use super::step::Op;
use crate::fixtures::{HOUR, MOMENT};
use crate::patient::{Patient, call};

#[derive(Debug, PartialEq)]
pub(super) enum Answer {
    Put(Vec<PutResult>),
    Claim { records: Records, next: Next },
    Settle(Vec<Settled>),
    Remove(Vec<Removed>),
    Records(Records),
    Stats(Stats),
    Topics(Vec<TopicName>),
    Paused,
    Nodes(Vec<NodeEntry>),
}

/// Records by id, since ties come in any order. The end of a lease is given as whole hours from now, and the time
/// when a copy was parked as zero.
#[derive(Debug, PartialEq)]
pub(super) struct Records {
    came_in_order: bool,
    by_id: Vec<Record>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Next {
    Ignored,
    Never,
    Now,
    EndOfALease,
    At(Timestamp),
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

    fn is_claim_order(&self, taken: &[Record], claim: &Claim) -> bool {
        let earlier_self = |taken: &Record| self.live.iter().find(|record| record.id == taken.id);
        let ranks = Vec::from_iter(taken.iter().filter_map(|taken| self.rank(earlier_self(taken)?, claim)));
        ranks.is_sorted_by_key(|&rank| rank != Rank::Assigned)
            && ranks.iter().filter(|&&rank| rank != Rank::LeaseEnded).is_sorted()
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
        Op::Settle(all) => Answer::Settle(split(side.settle(all).await?, &mut times)),
        Op::Remove(shelf, all) => Answer::Remove(split(side.remove(*shelf, all).await?, &mut times)),
        Op::Claim(claim) => {
            let Timed { now, value, .. } = call(|| store.claim(topic, claim)).await?;
            let in_order = before.is_claim_order(&value.records, claim);
            Answer::Claim {
                records: reduce(value.records, in_order, Shelf::Live, now),
                next: next(value.next, claim, now),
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
            let hours = (lease.end.since(now) + HOUR / 2).as_secs() / HOUR.as_secs();
            lease.end = Timestamp::from_millis(hours * 1000);
        }
        if shelf == Shelf::Parked {
            record.due = Timestamp::MIN;
        }
    }
    records.sort_by(|a, b| a.id.cmp(&b.id));
    Records { came_in_order, by_id: records }
}

fn next(next: Option<Timestamp>, claim: &Claim, now: Timestamp) -> Next {
    match next {
        _ if claim.scope == Scope::Assigned => Next::Ignored,
        None => Next::Never,
        Some(time) if time == now || (time < now && claim.limit == 0) => Next::Now,
        // No due time is this near.
        Some(time) if time > now && time < now + 24 * HOUR => Next::EndOfALease,
        Some(time) => Next::At(time),
    }
}
