//! One shelf of records, and the indexes that answer every question about it without a scan.

use std::collections::btree_map::Entry::{Occupied, Vacant};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included, Unbounded};

use dq_core::store::{
    Cursor, Group, Holder, Id, NodeId, Page, PageRequest, Place, Priority, Record, StoreError, Timestamp,
    Token,
};

/// What records are sorted by: due time, then first in, first out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub(crate) due: Timestamp,
    arrival: u64,
}

impl Key {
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
        let key = cursor.as_str().split_once('-').and_then(parse);
        key.ok_or_else(bad_cursor)
    }
}

pub(crate) fn bad_cursor() -> StoreError {
    StoreError::refused("the cursor does not come from a listing of this store")
}

/// What the records that are not plain are also sorted by, with a lease or without.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct LineKey {
    group: Option<Group>,
    priority: Priority,
    place: Place,
    key: Key,
}

impl LineKey {
    fn of(key: Key, record: &Record) -> Option<Self> {
        let grouping = record.grouping.as_ref()?;
        Some(Self { group: grouping.group.clone(), priority: grouping.priority, place: grouping.place?, key })
    }

    fn first_of(group: Option<&Group>) -> Self {
        let place = Place::new(Timestamp::MIN, 0);
        Self { group: group.cloned(), priority: Priority::High, place, key: Key::FIRST }
    }

    fn to_cursor(&self) -> Cursor {
        let Self { group, priority, place, key } = self;
        let (key, group) = (key.to_cursor(), group.as_ref().map_or("", Group::as_str));
        Cursor::new(format!("{priority} {} {} {key} {group}", place.due.as_micros(), place.sequence))
    }

    fn from_cursor(cursor: &Cursor) -> Option<Self> {
        let mut parts = cursor.as_str().splitn(5, ' ');
        Some(Self {
            priority: parts.next()?.parse().ok()?,
            place: Place::new(
                Timestamp::from_micros(parts.next()?.parse().ok()?),
                parts.next()?.parse().ok()?,
            ),
            key: Key::from_cursor(&Cursor::new(parts.next()?)).ok()?,
            group: parts.next()?.parse().ok(),
        })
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
    entries: BTreeMap<Key, Box<Entry>>,
    keys: BTreeMap<Id, Key>,
    index: Index,
    arrivals: u64,
}

impl Records {
    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn find(&self, id: &Id) -> Option<(Key, &Entry)> {
        let key = *self.keys.get(id)?;
        Some((key, self.entries.get(&key)?))
    }

    pub(crate) fn get(&self, key: Key) -> Option<&Record> {
        self.entries.get(&key).map(|entry| &entry.record)
    }

    /// Adds a record behind all that are due at the same time, replacing any with its id.
    pub(crate) fn insert(&mut self, record: Record, origin: Origin) {
        self.arrivals += 1;
        let key = Key { due: record.due, arrival: self.arrivals };
        if let Some(replaced) = self.keys.insert(record.id.clone(), key) {
            self.vacate(replaced);
        }
        self.index.add(key, &record);
        self.entries.insert(key, Box::new(Entry { record, origin }));
    }

    /// As [`insert`](Self::insert) with one search, if the id is free. Otherwise it gives the record back.
    pub(crate) fn create(&mut self, record: Record) -> Option<Record> {
        let Vacant(slot) = self.keys.entry(record.id.clone()) else { return Some(record) };
        self.arrivals += 1;
        let key = *slot.insert(Key { due: record.due, arrival: self.arrivals });
        self.index.add(key, &record);
        self.entries.insert(key, Box::new(Entry { record, origin: Origin::Created }));
        None
    }

    pub(crate) fn remove(&mut self, id: &Id) -> Option<Entry> {
        let key = self.keys.remove(id)?;
        self.vacate(key)
    }

    /// Removes the record if `token` holds it, with one search of each tree.
    pub(crate) fn remove_held(&mut self, id: &Id, token: Token) -> bool {
        let Occupied(key) = self.keys.entry(id.clone()) else { return false };
        let Occupied(entry) = self.entries.entry(*key.get()) else { return false };
        let is_held = entry.get().record.token() == Some(token);
        if is_held {
            self.index.remove(key.remove(), &entry.remove().record);
        }
        is_held
    }

    fn vacate(&mut self, key: Key) -> Option<Entry> {
        let entry = self.entries.remove(&key)?;
        self.index.remove(key, &entry.record);
        Some(*entry)
    }

    /// Changes a record. It keeps its key unless its due time changes.
    pub(crate) fn update<T>(&mut self, key: Key, change: impl FnOnce(&mut Record) -> T) -> Option<T> {
        let record = &mut self.entries.get_mut(&key)?.record;
        self.index.remove(key, record);
        let result = change(record);
        if record.due == key.due {
            self.index.add(key, record);
        } else {
            let Entry { record, origin } = *self.entries.remove(&key)?;
            self.insert(record, origin);
        }
        Some(result)
    }

    /// Plain records without a lease that are due, earliest first.
    pub(crate) fn due(&self, now: Timestamp) -> impl Iterator<Item = Key> {
        self.index.unleased.range(..=Key::last_at(now)).copied()
    }

    /// The due times of the other plain records without a lease, earliest first.
    pub(crate) fn waiting(&self, now: Timestamp) -> impl Iterator<Item = Timestamp> {
        self.index.unleased.range(Key::last_at(now)..).map(|key| key.due)
    }

    /// The same two for the records that are in lines.
    pub(crate) fn in_lines(&self, now: Timestamp) -> [impl Iterator<Item = Key>; 2] {
        let (lines, split) = (&self.index.in_lines, Key::last_at(now));
        [lines.range(..=split).copied(), lines.range(split..).copied()]
    }

    /// Records whose lease or assignment has ended.
    pub(crate) fn abandoned(&self, now: Timestamp) -> impl Iterator<Item = Key> {
        self.index.by_end.range(..=(now, Key::LAST)).map(|&(_, key)| key)
    }

    /// The ends of the live leases and assignments, earliest first.
    pub(crate) fn running(&self, now: Timestamp) -> impl Iterator<Item = Timestamp> {
        self.index.by_end.range((now, Key::LAST)..).map(|&(end, _)| end)
    }

    /// The live assignments of a node, earliest due first.
    pub(crate) fn assigned(&self, node: &NodeId, now: Timestamp) -> impl Iterator<Item = Key> {
        let all = self.index.assignments.range((node.clone(), Key::FIRST)..=(node.clone(), Key::LAST));
        all.filter(move |&(_, &end)| end > now).map(|(&(_, key), _)| key)
    }

    pub(crate) fn page(&self, request: &PageRequest) -> Result<Page<Record>, StoreError> {
        let start = request.after.as_ref().map(Key::from_cursor).transpose()?.map_or(Unbounded, Excluded);
        let rest = self.entries.range((start, Unbounded)).map(|(key, entry)| (key, &entry.record));
        Ok(fill_page(rest, request, |key| key.to_cursor()))
    }

    /// The records of one group, or else all that are not plain, line by line.
    pub(crate) fn lines(
        &self,
        group: Option<&Group>,
        request: &PageRequest,
    ) -> Result<Page<Record>, StoreError> {
        let after = request.after.as_ref().map(|cursor| LineKey::from_cursor(cursor).ok_or_else(bad_cursor));
        let start = after.transpose()?.map_or_else(|| Included(LineKey::first_of(group)), Excluded);
        let rest = self.index.by_line.range((start, Unbounded));
        let rest = rest.take_while(|line| group.is_none() || line.group.as_ref() == group);
        Ok(fill_page(rest.filter_map(|line| Some((line, self.get(line.key)?))), request, LineKey::to_cursor))
    }

    pub(crate) fn latest_due(&self) -> Option<Timestamp> {
        self.index.unleased.last().max(self.index.in_lines.last()).map(|key| key.due)
    }
}

fn fill_page<'a, K>(
    mut rest: impl Iterator<Item = (K, &'a Record)>,
    request: &PageRequest,
    to_cursor: impl Fn(K) -> Cursor,
) -> Page<Record> {
    let (mut items, mut bytes) = (Vec::new(), 0);
    while let Some((key, record)) = rest.next() {
        bytes += size(record);
        items.push(record.clone());
        if items.len() >= request.limit || bytes >= request.max_bytes {
            return Page::new(items, rest.next().map(|_| to_cursor(key)));
        }
    }
    Page::new(items, None)
}

/// What a record counts towards a byte limit.
pub(crate) fn size(record: &Record) -> usize {
    record.body.len() + record.state.len()
}

/// Every record is in one of the first three. An assigned one is also in `assignments`, with its end, and one
/// that is not plain in `by_line`.
#[derive(Default)]
struct Index {
    /// Plain records.
    unleased: BTreeSet<Key>,
    /// Other records without a lease, for counting. Claims find them by their lines.
    in_lines: BTreeSet<Key>,
    by_end: BTreeSet<(Timestamp, Key)>,
    assignments: BTreeMap<(NodeId, Key), Timestamp>,
    by_line: BTreeSet<LineKey>,
}

impl Index {
    fn without_lease(&mut self, record: &Record) -> &mut BTreeSet<Key> {
        if record.grouping.is_some() { &mut self.in_lines } else { &mut self.unleased }
    }

    fn add(&mut self, key: Key, record: &Record) {
        LineKey::of(key, record).map(|line| self.by_line.insert(line));
        let Some(lease) = &record.lease else {
            self.without_lease(record).insert(key);
            return;
        };
        self.by_end.insert((lease.end, key));
        if let Holder::Assignee(node) = &lease.holder {
            self.assignments.insert((node.clone(), key), lease.end);
        }
    }

    fn remove(&mut self, key: Key, record: &Record) {
        LineKey::of(key, record).map(|line| self.by_line.remove(&line));
        let Some(lease) = &record.lease else {
            self.without_lease(record).remove(&key);
            return;
        };
        self.by_end.remove(&(lease.end, key));
        if let Holder::Assignee(node) = &lease.holder {
            self.assignments.remove(&(node.clone(), key));
        }
    }
}
