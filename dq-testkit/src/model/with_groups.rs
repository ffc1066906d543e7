//! Random steps for a store with groups: those of the plain generator, with groups, priorities, terms and limits added.

use std::collections::HashMap;
use std::time::Duration;

use dq_core::store::{
    Action, Bytes, Condition, Group, Grouping, Id, Limits, LimitsUpdate, Override, Place, Put, Record,
    Settlement, Terms, Throttle, Timestamp, Token, When,
};
use dq_core::{Priority, Rate};
use fastrand::Rng;

use super::step::Op;
use crate::fixtures::{HOUR, MOMENT, group, past};

/// Added to every lease that is to last, so that its end is later than that of any rate or throttle.
pub(super) const LONG_LEASE: Duration = Duration::from_hours(10);

pub(super) struct WithGroups {
    random: Rng,
    /// The latest token that each id was seen with, for holders whose record is gone.
    tokens: HashMap<Id, Token>,
    has_declared: bool,
}

impl WithGroups {
    pub(super) fn new(seed: u64) -> Self {
        Self { random: Rng::with_seed(!seed), tokens: HashMap::new(), has_declared: false }
    }

    /// Adds to `plain`, or replaces it.
    pub(super) fn op(&mut self, plain: Op, live: &[Record]) -> Op {
        self.tokens.extend(live.iter().filter_map(|record| Some((record.id.clone(), record.token()?))));
        if !std::mem::replace(&mut self.has_declared, true) {
            return Op::Limits(LimitsUpdate::Declare(self.limits()));
        }
        match plain {
            Op::Put(puts) => Op::Put(puts.into_iter().map(|put| self.put(put)).collect()),
            Op::Settle(all) => Op::Settle(all.into_iter().map(|one| self.settlement(one, live)).collect()),
            Op::Claim(mut claim) => {
                // Leases end through extensions here. A claim's must last, for `choice` to see what else it could take.
                claim.lease = LONG_LEASE + HOUR;
                claim.limit = if self.random.bool() { 100 } else { claim.limit };
                Op::Claim(claim.with_expects_limits(self.one_in(8)))
            }
            Op::Get(..) => Op::Groups(self.random.usize(1..=3)),
            Op::Topics | Op::Nodes(_) => Op::Limits(self.update()),
            Op::Stats if self.random.bool() => Op::Limits(self.update()),
            other => other,
        }
    }

    fn put(&mut self, mut put: Put) -> Put {
        let group = (!self.one_in(4)).then(|| self.group());
        let priority = match self.random.u8(..8) {
            0 => Priority::High,
            1 => Priority::Low,
            _ => Priority::Normal,
        };
        // Lines get longer if fewer of their records are replaced or due later.
        if self.random.bool() {
            put.condition = Condition::IfAbsent;
        }
        if is_past(put.due) || self.random.bool() {
            put.due = self.overdue(Some(&put.id).filter(|_| group.is_none()));
        }
        // A store has its own sequences, so an old place has a time that no other has.
        let old_place =
            self.one_in(8).then(|| Place::new(past(0) - HOUR + self.random.u32(..3_000_000) * MOMENT, 1));
        put.with_grouping(Grouping::new(group, priority).map(|grouping| grouping.with_place(old_place)))
    }

    fn settlement(&mut self, mut settlement: Settlement, live: &[Record]) -> Settlement {
        let record = live.iter().find(|record| record.id == settlement.id);
        if record.and_then(Record::token).is_none() {
            settlement.token = self.tokens.get(&settlement.id).copied().unwrap_or(settlement.token);
        }
        if self.one_in(3) {
            settlement.action = Action::Wait { due: When::At(past(0)), state: Bytes::new() };
        }
        let mut terms = Terms::default();
        match &mut settlement.action {
            Action::Extend { lease } | Action::Assign { lease, .. } => {
                *lease = if self.one_in(3) { MOMENT } else { LONG_LEASE + HOUR * self.random.u32(1..=2) };
                return settlement.with_terms(Some(Box::new(terms)));
            }
            Action::Wait { due, .. } => {
                terms.is_same_delivery = !self.one_in(3);
                match record.filter(|record| is_past(When::At(record.due)) && self.one_in(4)) {
                    Some(record) if record.token() == Some(settlement.token) => *due = When::At(record.due),
                    _ if is_past(*due) => *due = self.overdue(Some(&settlement.id)),
                    _ => {}
                }
            }
            _ => {}
        }
        let length = if self.one_in(3) { MOMENT } else { HOUR * self.random.u32(1..=2) };
        terms.throttle = match self.random.u8(..20) {
            0 => Some(Throttle::Topic(length)),
            1..4 => Some(Throttle::Group(length)),
            _ => None,
        };
        // Each side puts in its own time.
        terms.refund = self.one_in(4).then_some(Timestamp::MIN);
        settlement.with_terms(Some(Box::new(terms)))
    }

    /// Only the puts of a group have an order among equal times, so for the rest each id has times of its own.
    fn overdue(&mut self, owner: Option<&Id>) -> When {
        let own = owner.and_then(|id| id.as_str().bytes().last()).map_or(0, |digit| digit % 8);
        When::At(past(self.random.u64(..3) * 8 + u64::from(own)))
    }

    fn update(&mut self) -> LimitsUpdate {
        let (group, is_for_the_totals) = (self.group(), self.one_in(3));
        let named = (!is_for_the_totals).then(|| group.clone());
        match self.random.u8(..12) {
            0 => LimitsUpdate::Read(named),
            1..4 => LimitsUpdate::Declare(self.limits()),
            4..6 => {
                let rate = self.rate(3);
                LimitsUpdate::Override(
                    named,
                    Override::new(self.concurrency(2).or(rate.is_none().then_some(1)), rate),
                )
            }
            6 => LimitsUpdate::ClearOverride(named),
            7..9 => LimitsUpdate::Pause(group),
            _ => LimitsUpdate::Resume(group),
        }
    }

    fn limits(&mut self) -> Limits {
        let mut limits = Limits::default();
        limits.ordered = self.random.bool();
        limits.group_concurrency = self.concurrency(2).filter(|_| !limits.ordered);
        limits.total_concurrency = self.concurrency(4);
        (limits.group_rate, limits.total_rate) = (self.rate(3), self.rate(6));
        limits
    }

    fn concurrency(&mut self, chances: u8) -> Option<u32> {
        self.one_in(chances).then(|| self.random.u32(1..=u32::from(chances)))
    }

    /// So slow that only its burst, a refund or a change lets a record through.
    fn rate(&mut self, chances: u8) -> Option<Rate> {
        let rate = Rate::new(1, HOUR * self.random.u32(1..=2));
        self.one_in(chances).then(|| rate.burst(self.random.u32(1..=u32::from(chances))))
    }

    fn group(&mut self) -> Group {
        group(["g", "g", "g", "h", "h", "i"][self.random.usize(..6)])
    }

    fn one_in(&mut self, chances: u8) -> bool {
        self.random.u8(..chances) == 0
    }
}

fn is_past(due: When) -> bool {
    matches!(due, When::At(time) if time < past(1000))
}
