//! The permits of a topic. See [`Grouping`](dq_core::store::Grouping#permits).

use std::collections::{BTreeMap, BTreeSet};

use dq_core::store::{Group, Holder, Id, Lease, Timestamp, Token};

/// A record's id, and the token of its claim unless it is assigned.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PermitId(pub(crate) Id, Option<u64>);

impl PermitId {
    pub(crate) fn of_claim(id: &Id, token: Token) -> Self {
        Self(id.clone(), Some(token.0))
    }

    pub(crate) fn of_lease(id: &Id, lease: &Lease) -> Self {
        Self(id.clone(), if let Holder::Claim(token) = lease.holder { Some(token.0) } else { None })
    }
}

pub(crate) struct Permit {
    pub(crate) group: Option<Group>,
    pub(crate) end: Timestamp,
}

#[derive(Default)]
pub(crate) struct Permits {
    all: BTreeMap<PermitId, Permit>,
    by_end: BTreeSet<(Timestamp, PermitId)>,
}

impl Permits {
    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    pub(crate) fn insert(&mut self, id: PermitId, permit: Permit) {
        self.by_end.insert((permit.end, id.clone()));
        self.all.insert(id, permit);
    }

    pub(crate) fn remove(&mut self, id: &PermitId) -> Option<Permit> {
        let permit = self.all.remove(id)?;
        self.by_end.remove(&(permit.end, id.clone()));
        Some(permit)
    }

    /// Gives a permit another id or end, and says whether there is one.
    pub(crate) fn pass_on(&mut self, from: &PermitId, to: PermitId, end: Timestamp) -> bool {
        self.remove(from).map(|permit| self.insert(to, Permit { end, ..permit })).is_some()
    }

    /// The one that ends first.
    pub(crate) fn first(&self) -> Option<&(Timestamp, PermitId)> {
        self.by_end.first()
    }
}
