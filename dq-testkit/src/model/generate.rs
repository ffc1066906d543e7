//! Random steps. Few ids, nodes and times, so that they collide; tokens and versions that are mostly the right ones.

use std::time::Duration;

use dq_core::store::{
    Action, Bytes, Claim, Condition, Id, NodeEntry, NodeId, NodeUpdate, ParkedCopy, Put, Record, Remove,
    Scope, Settlement, Shelf, Stamp, Token, Version, When,
};
use fastrand::Rng;

use super::step::Op;
use crate::fixtures::{HOUR, MOMENT, future, id, node, past};

pub(super) struct Generator {
    random: Rng,
    /// Tokens of earlier claims, for holders that come late.
    tokens: Vec<Token>,
}

impl Generator {
    pub(super) fn new(seed: u64) -> Self {
        Self { random: Rng::with_seed(seed), tokens: Vec::new() }
    }

    /// Mostly the first topic, so that it gets deep enough.
    pub(super) fn topic(&mut self) -> usize {
        usize::from(self.one_in(8))
    }

    /// A call for a topic whose live shelf holds `live`.
    pub(super) fn op(&mut self, live: &[Record]) -> Op {
        let find = |id: &Id| live.iter().find(|record| record.id == *id);
        match self.random.u8(..100) {
            0..24 => Op::Put(self.ids().into_iter().map(|id| self.put(find(&id), id)).collect()),
            24..46 => Op::Claim(self.claim()),
            46..70 => {
                let pairs = self.ids().into_iter().zip(self.all_ids());
                Op::Settle(pairs.map(|(id, key)| self.settlement(find(&id), id, key)).collect())
            }
            70..76 => Op::Remove(
                self.shelf(),
                self.ids().into_iter().map(|id| self.remove(find(&id), id)).collect(),
            ),
            76..82 => Op::Get(self.shelf(), self.ids().remove(0)),
            82..87 => Op::List(self.shelf(), self.random.usize(1..=5)),
            87..92 => Op::Stats,
            92 => Op::Topics,
            93..96 => Op::SetPaused(self.one_in(3)),
            _ => Op::Nodes(self.node_update()),
        }
    }

    fn put(&mut self, old: Option<&Record>, id: Id) -> Put {
        let repeated = old.filter(|_| self.one_in(3));
        let stamp = self.stamp(repeated);
        let condition = match self.random.u8(..4) {
            0 => Condition::IfAbsent,
            1 => Condition::IfUnchanged(self.version(old)),
            _ => Condition::Always,
        };
        Put::new(id, stamp, self.due(), self.bytes()).with_state(self.bytes()).with_condition(condition)
    }

    fn version(&mut self, old: Option<&Record>) -> Version {
        let mut version = old.map_or(Version::new(Stamp(0), 0, None), Record::version);
        match self.random.u8(..8) {
            0 => version.stamp = self.stamp(None),
            1 => version.revision ^= 1,
            2 => version.token = version.token.xor(Some(self.old_token())),
            _ => {}
        }
        version
    }

    fn claim(&mut self) -> Claim {
        let token = Token(self.random.u64(..));
        self.tokens.push(token);
        let (scope, least) = if self.one_in(6) { (Scope::Assigned, 1) } else { (Scope::All, 0) };
        Claim::new(self.node(), token, self.random.usize(least..=5), self.length()).with_scope(scope)
    }

    fn settlement(&mut self, held: Option<&Record>, id: Id, key: Id) -> Settlement {
        let token =
            held.and_then(Record::token).filter(|_| !self.one_in(6)).unwrap_or_else(|| self.old_token());
        let action = match self.random.u8(..4) {
            0 => Action::Remove,
            1 => Action::Wait { due: self.due(), state: self.bytes() },
            2 => Action::Extend { lease: self.length() },
            _ => Action::Assign { node: self.node(), lease: self.length(), state: self.bytes() },
        };
        let settlement = Settlement::new(id, token, action);
        if self.one_in(3) {
            settlement.with_park(ParkedCopy::new(key, self.stamp(None), self.bytes()))
        } else {
            settlement
        }
    }

    fn remove(&mut self, old: Option<&Record>, id: Id) -> Remove {
        if self.random.bool() { Remove::new(id).with_version(self.version(old)) } else { Remove::new(id) }
    }

    fn node_update(&mut self) -> NodeUpdate {
        match self.random.u8(..5) {
            0 => NodeUpdate::Read,
            1 => NodeUpdate::Leave(self.node()),
            _ => NodeUpdate::Announce {
                entry: NodeEntry::new(self.node(), self.bytes()),
                lifetime: self.length(),
            },
        }
    }

    /// Half of the time the stamp of `like`.
    fn stamp(&mut self, like: Option<&Record>) -> Stamp {
        like.filter(|_| self.random.bool()).map_or_else(|| Stamp(self.random.u64(..)), |record| record.stamp)
    }

    fn old_token(&mut self) -> Token {
        self.random.choice(self.tokens.iter().rev().take(4)).copied().unwrap_or(Token(0))
    }

    /// Long past, or at least 100 days away.
    fn due(&mut self) -> When {
        match self.random.u8(..8) {
            0 => When::After(HOUR * self.random.u32(2400..24_000)),
            1 => When::At(future(0) + Duration::from_micros(self.random.u64(..5000))),
            _ => When::At(past(self.random.u64(..12))),
        }
    }

    /// Over by the next step, or whole hours.
    fn length(&mut self) -> Duration {
        if self.one_in(4) { MOMENT } else { HOUR * self.random.u32(1..=3) }
    }

    fn all_ids(&mut self) -> Vec<Id> {
        let mut all = Vec::from_iter((1..=6).map(|number| id(format_args!("m{number}"))));
        self.random.shuffle(&mut all);
        all
    }

    fn ids(&mut self) -> Vec<Id> {
        self.all_ids().into_iter().take(self.random.usize(1..=4)).collect()
    }

    fn node(&mut self) -> NodeId {
        node(if self.random.bool() { "x" } else { "y" })
    }

    fn shelf(&mut self) -> Shelf {
        if self.one_in(3) { Shelf::Parked } else { Shelf::Live }
    }

    fn bytes(&mut self) -> Bytes {
        (0..self.random.u8(..4)).map(|_| self.random.u8(..)).collect()
    }

    fn one_in(&mut self, chances: u8) -> bool {
        self.random.u8(..chances) == 0
    }
}
