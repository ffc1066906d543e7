//! A store and the model, taking the same steps.

use std::collections::HashMap;
use std::sync::Arc;

use dq_core::store::{
    Action, Claim, Group, Id, PageRequest, Shelf, Store, StoreError, Timestamp, Token, When,
};
use dq_memory::MemoryStore;

use super::answer::{Answer, Before, Next, Rank, perform};
use super::choice;
use super::step::{Op, Step, TOPICS};
use crate::fixtures::topic;
use crate::patient::Patient;

/// How the store's answer to a step differs from the model's.
pub(super) type Difference = String;

pub(super) struct Pair {
    store: [Patient; 2],
    model: [Patient; 2],
    /// Whether a put or a resume has named each topic, after which a store may list it.
    named: [bool; 2],
    has_groups: bool,
    /// The group that each record had when it was claimed.
    claimed: HashMap<(Id, Token), Group>,
}

impl Pair {
    /// Starts on topics that `store` has never seen.
    pub(super) fn new(store: &Arc<dyn Store>, now: Timestamp, has_groups: bool) -> Self {
        let prefix = format!("model-{:016x}", fastrand::u64(..));
        let sides = |store: Arc<dyn Store>| {
            TOPICS.map(|name| Patient { store: store.clone(), topic: topic(&format!("{prefix}-{name}")) })
        };
        Self {
            store: sides(store.clone()),
            model: sides(Arc::new(MemoryStore::starting_at(now))),
            named: [false; 2],
            has_groups,
            claimed: HashMap::new(),
        }
    }

    pub(super) async fn before(&self, topic: usize) -> Result<Before, Difference> {
        let model = &self.model[topic];
        let live = model.pages(Shelf::Live, PageRequest::default()).await.map_err(model_failed)?.concat();
        Ok(Before { now: model.now().await.map_err(model_failed)?, live, has_groups: self.has_groups })
    }

    /// Takes a step on both sides. Without groups, a claim's limit is raised first if it would leave the store a choice.
    /// With them no limit rules that out, so if the store rightly chooses otherwise, both start again on new topics.
    pub(super) async fn take(&mut self, step: &mut Step) -> Result<(), Difference> {
        let before = self.before(step.topic).await?;
        let held =
            before.live.iter().filter_map(|one| Some(((one.id.clone(), one.token()?), one.group()?.clone())));
        self.claimed.extend(held);
        match &mut step.op {
            Op::Claim(claim) if !self.has_groups => claim.limit = limit_without_a_choice(claim, &before),
            Op::Settle(all) => {
                for one in all {
                    let group = self.claimed.get(&(one.id.clone(), one.token));
                    one.terms.iter_mut().for_each(|terms| terms.group = group.cloned());
                }
            }
            Op::Put(_) | Op::SetPaused(_) => self.named[step.topic] = true,
            _ => {}
        }
        let (mut got, times) = perform(&self.store[step.topic], &step.op, &before)
            .await
            .map_err(|error| format!("the store failed: {error}"))?;
        let op = with_fixed_times(step.op.clone(), &times);
        let (expected, _) = perform(&self.model[step.topic], &op, &before).await.map_err(model_failed)?;
        self.forgive(&mut got, &expected, &step.op, &before);
        if got == expected {
            return Ok(());
        }
        if self.has_groups
            && self.is_another_choice(step, &got, &expected, &before).await.map_err(model_failed)?
        {
            *self = Self::new(&self.store[0].store.clone(), before.now, true);
            return Ok(());
        }
        Err(format!("the store: {got:?}\nthe model: {expected:?}"))
    }

    async fn is_another_choice(
        &self,
        step: &Step,
        got: &Answer,
        expected: &Answer,
        before: &Before,
    ) -> Result<bool, StoreError> {
        let (Op::Claim(claim), Answer::Claim { records: got, .. }, Answer::Claim { records: expected, .. }) =
            (&step.op, got, expected)
        else {
            return Ok(false);
        };
        let (taken, mut ready) = (got.ids(), expected.ids());
        if !got.came_in_order || taken == ready || taken.len() != ready.len() {
            return Ok(false);
        }
        let rest = choice::rest_of_the_ready(&self.model[step.topic], claim).await?;
        ready.extend(rest.iter().map(|record| &record.id));
        Ok(choice::is_allowed(&taken, &ready, claim, before))
    }

    /// Makes `got` equal to `expected` where the contract allows both.
    fn forgive(&self, got: &mut Answer, expected: &Answer, op: &Op, before: &Before) {
        let is_lossless = self.store[0].store.capabilities().lossless;
        match (got, expected) {
            (Answer::Claim { next, .. }, &Answer::Claim { next: latest, .. }) if self.has_groups => {
                let is_poll = matches!(op, Op::Claim(claim) if claim.limit == 0);
                let earliest = if is_poll { Next::Now } else { Next::InHours(0) };
                let may_skip_leases = latest == Next::EndOfALease && !is_lossless;
                if earliest <= *next && (*next <= latest || may_skip_leases) {
                    *next = latest;
                }
            }
            (Answer::Claim { next, .. }, Answer::Claim { next: Next::EndOfALease, .. }) => {
                let earliest =
                    before.live.iter().map(|record| record.due).filter(|&due| due > before.now).min();
                if !is_lossless && *next == earliest.map_or(Next::Never, Next::At) {
                    *next = Next::EndOfALease;
                }
            }
            (Answer::Topics(listed), Answer::Topics(expected)) => listed.retain(|topic| {
                let ours = self.store.iter().position(|side| side.topic == *topic);
                ours.is_some_and(|at| expected.contains(topic) || !self.named[at])
            }),
            _ => {}
        }
    }
}

fn model_failed(error: StoreError) -> Difference {
    format!("the model failed: {error}")
}

/// The least limit, from the claim's own upwards, at which every right answer has the same records.
fn limit_without_a_choice(claim: &Claim, before: &Before) -> usize {
    let mut ranks = Vec::from_iter(before.live.iter().filter_map(|record| before.rank(record, claim)));
    ranks.sort_unstable();
    match ranks.get(claim.limit.wrapping_sub(1)) {
        None => claim.limit,
        Some(&last) if last != Rank::Assigned && ranks.contains(&Rank::LeaseEnded) => ranks.len(),
        Some(&last) => ranks.partition_point(|&rank| rank <= last),
    }
}

/// Turns delays into the times that they meant on the store's clock, so that the model's clock doesn't matter.
fn with_fixed_times(mut op: Op, times: &[Timestamp]) -> Op {
    let fix = |due: &mut When, now: &Timestamp| *due = When::At(due.resolve(*now));
    match &mut op {
        Op::Put(puts) => puts.iter_mut().zip(times).for_each(|(put, now)| fix(&mut put.due, now)),
        Op::Settle(all) => {
            for (settlement, now) in all.iter_mut().zip(times) {
                if let Action::Wait { due, .. } = &mut settlement.action {
                    fix(due, now);
                }
            }
        }
        _ => {}
    }
    op
}
