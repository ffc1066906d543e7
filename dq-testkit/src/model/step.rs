//! One call of a sequence, and how it is printed and made smaller.

use std::fmt;

use dq_core::store::{Action, Claim, Id, LimitsUpdate, NodeUpdate, Put, Remove, Settlement, Shelf, Throttle};

/// The topics of a sequence. Each replay puts a prefix of its own before them.
pub(super) const TOPICS: [&str; 2] = ["a", "b"];

#[derive(Clone, Debug)]
pub(super) struct Step {
    /// An index into [`TOPICS`].
    pub(super) topic: usize,
    pub(super) op: Op,
}

#[derive(Clone, Debug)]
pub(super) enum Op {
    Put(Vec<Put>),
    Claim(Claim),
    Settle(Vec<Settlement>),
    Remove(Shelf, Vec<Remove>),
    Get(Shelf, Id),
    /// All pages, of this size.
    List(Shelf, usize),
    Stats,
    Topics,
    SetPaused(bool),
    Nodes(NodeUpdate),
    Limits(LimitsUpdate),
    /// All pages, of this size.
    Groups(usize),
}

impl Step {
    /// The step without one entry of its batch, if it has that one and another.
    pub(super) fn without_entry(&self, at: usize) -> Option<Self> {
        fn without<T: Clone>(entries: &[T], at: usize) -> Option<Vec<T>> {
            (entries.len() > 1 && at < entries.len()).then(|| [&entries[..at], &entries[at + 1..]].concat())
        }
        let op = match &self.op {
            Op::Put(puts) => Op::Put(without(puts, at)?),
            Op::Settle(all) => Op::Settle(without(all, at)?),
            Op::Remove(shelf, all) => Op::Remove(*shelf, without(all, at)?),
            _ => return None,
        };
        Some(Self { topic: self.topic, op })
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let topic = TOPICS[self.topic];
        match &self.op {
            Op::Put(puts) => write!(f, "put({topic:?}, {puts:?})"),
            Op::Claim(claim) => write!(f, "claim({topic:?}, {claim:?})"),
            Op::Settle(all) => write!(f, "settle({topic:?}, {all:?})"),
            Op::Remove(shelf, all) => write!(f, "remove({topic:?}, {shelf:?}, {all:?})"),
            Op::Get(shelf, id) => write!(f, "get({topic:?}, {shelf:?}, {id:?})"),
            Op::List(shelf, limit) => write!(f, "list({topic:?}, {shelf:?}) in pages of {limit}"),
            Op::Stats => write!(f, "stats({topic:?})"),
            Op::Topics => write!(f, "topics()"),
            Op::SetPaused(paused) => write!(f, "set_paused({topic:?}, {paused})"),
            Op::Nodes(update) => write!(f, "nodes({topic:?}, {update:?})"),
            Op::Limits(update) => write!(f, "limits({topic:?}, {update:?})"),
            Op::Groups(limit) => write!(f, "groups({topic:?}) in pages of {limit}"),
        }?;
        if self.op.begins_a_moment() {
            f.write_str(", then wait for that millisecond to pass")
        } else {
            Ok(())
        }
    }
}

impl Op {
    /// Whether it begins a lease, throttle or lifetime that must end before the next step.
    pub(super) fn begins_a_moment(&self) -> bool {
        let is_moment = |length| length == &crate::fixtures::MOMENT;
        match self {
            Self::Claim(claim) => is_moment(&claim.lease),
            Self::Settle(all) => all.iter().any(|one| {
                let throttle = one.terms.as_ref().and_then(|terms| terms.throttle.as_ref());
                matches!(&one.action, Action::Extend { lease } | Action::Assign { lease, .. } if is_moment(lease))
                    || matches!(throttle, Some(Throttle::Group(delay) | Throttle::Topic(delay)) if is_moment(delay))
            }),
            Self::Nodes(NodeUpdate::Announce { lifetime, .. }) => is_moment(lifetime),
            _ => false,
        }
    }
}
