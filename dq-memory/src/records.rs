//! One shelf of records, and the indexes that answer every question about it without a scan.

use std::collections::btree_map::Entry::Occupied;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use dq_core::store::{
    Cursor, Holder, Id, Lease, NodeId, Page, PageRequest, Record, StoreError, Timestamp, Token,
};

/// A record's place in line: by due time, then first in, first out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place {
    pub(crate) due: Timestamp,
    arrival: u64,
}

impl Place {
    const FIRST: Self = Self { due: Timestamp::MIN, arrival: 0 };
    const LAST: Self = Self::last_at(Timestamp::MAX);

    const fn last_at(due: Timestamp) -> Self {
        Self { due, arrival: u64::MAX }
    }

    fn to_cursor(self) -> Cursor {
        Cursor::new(format!("{}-{}", self.due.as_millis(), self.arrival))
    }

    fn from_cursor(cursor: &Cursor) -> Result<Self, StoreError> {
        let parse = |(due, arrival): (&str, &str)| {
            Some(Self { due: Timestamp::from_millis(due.parse().ok()?), arrival: arrival.parse().ok()? })
        };
        let place = cursor.as_str().split_once('-').and_then(parse);
        place.ok_or_else(|| StoreError::refused("the cursor does not come from a listing of this store"))
    }
}

/// What a put found. A repeat of that put must report the same.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    Created,
    Replaced { was_running: bool },
}

pub(crate) struct Entry {
    pub(crate) record: Record,
    pub(crate) origin: Origin,
}

#[derive(Default)]
pub(crate) struct Records {
    /// Boxed, because a B-tree moves its values about and leaves room for more.
    entries: BTreeMap<Place, Box<Entry>>,
    places: BTreeMap<Id, Place>,
    index: LeaseIndex,
    arrivals: u64,
}

impl Records {
    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn find(&self, id: &Id) -> Option<(Place, &Entry)> {
        let place = *self.places.get(id)?;
        Some((place, self.entries.get(&place)?))
    }

    /// Adds a record behind all that are due at the same time, replacing any with its id.
    pub(crate) fn insert(&mut self, record: Record, origin: Origin) {
        self.arrivals += 1;
        let place = Place { due: record.due, arrival: self.arrivals };
        if let Some(replaced) = self.places.insert(record.id.clone(), place) {
            self.vacate(replaced);
        }
        self.index.add(place, record.lease.as_ref());
        self.entries.insert(place, Box::new(Entry { record, origin }));
    }

    pub(crate) fn remove(&mut self, id: &Id) -> Option<Entry> {
        let place = self.places.remove(id)?;
        self.vacate(place)
    }

    /// Removes the record if `token` holds it, with one search of each tree.
    pub(crate) fn remove_held(&mut self, id: &Id, token: Token) -> bool {
        let Occupied(place) = self.places.entry(id.clone()) else { return false };
        let Occupied(entry) = self.entries.entry(*place.get()) else { return false };
        let is_held = entry.get().record.token() == Some(token);
        if is_held {
            self.index.remove(place.remove(), entry.remove().record.lease.as_ref());
        }
        is_held
    }

    fn vacate(&mut self, place: Place) -> Option<Entry> {
        let entry = self.entries.remove(&place)?;
        self.index.remove(place, entry.record.lease.as_ref());
        Some(*entry)
    }

    /// Changes a record. It keeps its place unless its due time changes.
    pub(crate) fn update<T>(&mut self, place: Place, change: impl FnOnce(&mut Record) -> T) -> Option<T> {
        let record = &mut self.entries.get_mut(&place)?.record;
        self.index.remove(place, record.lease.as_ref());
        let result = change(record);
        if record.due == place.due {
            self.index.add(place, record.lease.as_ref());
        } else {
            let Entry { record, origin } = *self.entries.remove(&place)?;
            self.insert(record, origin);
        }
        Some(result)
    }

    /// Records without a lease that are due, earliest first.
    pub(crate) fn due(&self, now: Timestamp) -> impl Iterator<Item = Place> {
        self.index.unleased.range(..=Place::last_at(now)).copied()
    }

    /// The due times of the other records without a lease, earliest first.
    pub(crate) fn waiting(&self, now: Timestamp) -> impl Iterator<Item = Timestamp> {
        self.index.unleased.range(Place::last_at(now)..).map(|place| place.due)
    }

    /// Records whose lease or assignment has ended.
    pub(crate) fn abandoned(&self, now: Timestamp) -> impl Iterator<Item = Place> {
        self.index.by_end.range(..=(now, Place::LAST)).map(|&(_, place)| place)
    }

    /// The ends of the live leases and assignments, earliest first.
    pub(crate) fn running(&self, now: Timestamp) -> impl Iterator<Item = Timestamp> {
        self.index.by_end.range((now, Place::LAST)..).map(|&(end, _)| end)
    }

    /// The live assignments of a node, earliest due first.
    pub(crate) fn assigned(&self, node: &NodeId, now: Timestamp) -> impl Iterator<Item = Place> {
        let all = self.index.assignments.range((node.clone(), Place::FIRST)..=(node.clone(), Place::LAST));
        all.filter(move |&(_, &end)| end > now).map(|(&(_, place), _)| place)
    }

    pub(crate) fn page(&self, request: &PageRequest) -> Result<Page<Record>, StoreError> {
        let start = request.after.as_ref().map(Place::from_cursor).transpose()?.map_or(Unbounded, Excluded);
        let mut rest = self.entries.range((start, Unbounded));
        let (mut items, mut bytes) = (Vec::new(), 0);
        while let Some((place, entry)) = rest.next() {
            bytes += size(&entry.record);
            items.push(entry.record.clone());
            if items.len() >= request.limit || bytes >= request.max_bytes {
                return Ok(Page::new(items, rest.next().map(|_| place.to_cursor())));
            }
        }
        Ok(Page::new(items, None))
    }
}

/// What a record counts towards a byte limit.
pub(crate) fn size(record: &Record) -> usize {
    record.body.len() + record.state.len()
}

/// Every record is in either `unleased` or `by_end`. An assigned one is also in `assignments`, with its end.
#[derive(Default)]
struct LeaseIndex {
    unleased: BTreeSet<Place>,
    by_end: BTreeSet<(Timestamp, Place)>,
    assignments: BTreeMap<(NodeId, Place), Timestamp>,
}

impl LeaseIndex {
    fn add(&mut self, place: Place, lease: Option<&Lease>) {
        let Some(lease) = lease else {
            self.unleased.insert(place);
            return;
        };
        self.by_end.insert((lease.end, place));
        if let Holder::Assignee(node) = &lease.holder {
            self.assignments.insert((node.clone(), place), lease.end);
        }
    }

    fn remove(&mut self, place: Place, lease: Option<&Lease>) {
        let Some(lease) = lease else {
            self.unleased.remove(&place);
            return;
        };
        self.by_end.remove(&(lease.end, place));
        if let Holder::Assignee(node) = &lease.holder {
            self.assignments.remove(&(node.clone(), place));
        }
    }
}
