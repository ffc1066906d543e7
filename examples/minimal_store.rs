//! A whole store with only the required methods: no hints, no marks, no indexes.
//!
//! `cargo test --example minimal_store` runs the conformance suite on it, and `cargo run --example minimal_store`
//! the model check. Every call scans its topic, so it is for reading and not for use.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use dq_core::store::*;

#[cfg(test)]
dq_testkit::conformance!(async { MinimalStore::default() });

#[tokio::main]
async fn main() -> Result<(), dq_testkit::Mismatch> {
    dq_testkit::ModelCheck::new().run(MinimalStore::default()).await?;
    println!("The minimal store gave the same answers as the memory store.");
    Ok(())
}

#[derive(Default)]
struct MinimalStore(Mutex<BTreeMap<TopicName, Topic>>);

#[derive(Default)]
struct Topic {
    live: BTreeMap<Id, Record>,
    parked: BTreeMap<Id, Record>,
    /// What the put of each live record answered, for when it is repeated.
    outcomes: BTreeMap<Id, PutResult>,
    nodes: BTreeMap<NodeId, (Bytes, Timestamp)>,
    paused: bool,
    listed: bool,
}

type Answer<T> = Result<T, StoreError>;

impl MinimalStore {
    /// Runs a call alone, as of one time.
    fn call<T>(&self, topic: &TopicName, call: impl FnOnce(&mut Topic, Timestamp) -> Answer<T>) -> Reply<T> {
        let mut topics = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let now = SystemTime::now().into();
        call(topics.entry(topic.clone()).or_default(), now).map(|answer| Timed::new(now, answer))
    }
}

#[async_trait]
impl Store for MinimalStore {
    async fn put(&self, topic: &TopicName, puts: &[Put]) -> Reply<Vec<PutResult>> {
        self.call(topic, |topic, now| puts.iter().map(|put| topic.put(put, now)).collect())
    }

    async fn claim(&self, topic: &TopicName, request: &Claim) -> Reply<Claimed> {
        self.call(topic, |topic, now| Ok(topic.claim(request, now)))
    }

    async fn settle(&self, topic: &TopicName, all: &[Settlement]) -> Reply<Vec<Settled>> {
        self.call(topic, |topic, now| all.iter().map(|settlement| topic.settle(settlement, now)).collect())
    }

    async fn remove(&self, topic: &TopicName, shelf: Shelf, all: &[Remove]) -> Reply<Vec<Removed>> {
        self.call(topic, |topic, now| all.iter().map(|remove| topic.remove(shelf, remove, now)).collect())
    }

    async fn get(&self, topic: &TopicName, shelf: Shelf, id: &Id) -> Reply<Option<Record>> {
        self.call(topic, |topic, _| Ok(topic.shelf(shelf)?.get(id).cloned()))
    }

    async fn list(&self, topic: &TopicName, shelf: Shelf, page: &PageRequest) -> Reply<Page<Record>> {
        // A cursor is the due time and id of the last record, which stay good when that record is gone.
        let read = |cursor: &Cursor| {
            let (due, id) = cursor.as_str().split_once(' ')?;
            Some((Timestamp::from_millis(due.parse().ok()?), Id::stored(id).ok()?))
        };
        let after = page
            .after
            .as_ref()
            .map(|cursor| read(cursor).ok_or(StoreError::refused("bad cursor")))
            .transpose()?;
        self.call(topic, |topic, _| {
            let shelf = topic.shelf(shelf)?.values();
            let mut rest =
                Vec::from_iter(shelf.filter(|record| Some((record.due, record.id.clone())) > after));
            rest.sort_by_key(|record| record.due);
            let (count, _) = fit(rest.iter().copied(), page.limit, page.max_bytes);
            let next =
                rest[..count].last().map(|last| Cursor::new(format!("{} {}", last.due.as_millis(), last.id)));
            Ok(Page::new(rest.into_iter().take(count).cloned().collect(), next))
        })
    }

    async fn stats(&self, topic: &TopicName, _: &StatsRequest) -> Reply<Stats> {
        self.call(topic, |topic, now| {
            let idle = topic.live.values().filter(|record| !record.is_running(now));
            let (due, waiting): (Vec<_>, Vec<_>) = idle.map(|record| record.due).partition(|&due| due <= now);
            let mut stats = Stats::default();
            stats.waiting = Count::Exactly(waiting.len() as u64);
            stats.due = Count::Exactly(due.len() as u64);
            stats.running = Count::Exactly((topic.live.len() - due.len() - waiting.len()) as u64);
            stats.parked = Count::Exactly(topic.parked.len() as u64);
            stats.oldest_due = due.into_iter().min();
            stats.paused = topic.paused;
            Ok(stats)
        })
    }

    async fn topics(&self, page: &PageRequest) -> Reply<Page<TopicName>> {
        let topics = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let after = page.after.as_ref().map(Cursor::as_str);
        let rest = topics.iter().filter(|(name, topic)| topic.listed && Some(name.as_str()) > after);
        let names = Vec::from_iter(rest.map(|(name, _)| name.clone()).take(page.limit));
        let next = names.last().map(|last| Cursor::new(last.as_str()));
        Ok(Timed::new(SystemTime::now().into(), Page::new(names, next)))
    }

    async fn set_paused(&self, topic: &TopicName, paused: bool) -> Reply<()> {
        self.call(topic, |topic, _| {
            (topic.paused, topic.listed) = (paused, true);
            Ok(())
        })
    }

    async fn nodes(&self, topic: &TopicName, update: &NodeUpdate) -> Reply<Vec<NodeEntry>> {
        self.call(topic, |topic, now| {
            match update.clone() {
                NodeUpdate::Read => None,
                NodeUpdate::Announce { entry, lifetime } => {
                    topic.nodes.insert(entry.id, (entry.data, now + lifetime))
                }
                NodeUpdate::Leave(node) => topic.nodes.remove(&node),
                _ => return Err(StoreError::unsupported("this update")),
            };
            topic.nodes.retain(|_, (_, end)| *end > now);
            Ok(topic.nodes.iter().map(|(id, (data, _))| NodeEntry::new(id.clone(), data.clone())).collect())
        })
    }
}

impl Topic {
    fn shelf(&mut self, shelf: Shelf) -> Answer<&mut BTreeMap<Id, Record>> {
        match shelf {
            Shelf::Live => Ok(&mut self.live),
            Shelf::Parked => Ok(&mut self.parked),
            _ => Err(StoreError::unsupported("this shelf")),
        }
    }

    fn put(&mut self, put: &Put, now: Timestamp) -> Answer<PutResult> {
        let (old, due) = (self.live.get(&put.id), put.due.resolve(now));
        let outcome = match (old, put.condition) {
            (Some(&Record { stamp, due, .. }), _) if stamp == put.stamp => {
                return Ok(match self.outcomes.get(&put.id) {
                    Some(&PutResult::Replaced { was_running, .. }) => {
                        PutResult::Replaced { due, was_running }
                    }
                    _ => PutResult::Created { due },
                });
            }
            (Some(old), Condition::IfAbsent) => return Ok(PutResult::Kept { due: old.due }),
            (_, Condition::IfUnchanged(version)) if Some(version) != old.map(Record::version) => {
                return Ok(PutResult::Changed);
            }
            (_, Condition::Always | Condition::IfAbsent | Condition::IfUnchanged(_)) => match old {
                Some(old) => PutResult::Replaced { due, was_running: old.is_running(now) },
                None => PutResult::Created { due },
            },
            _ => return Err(StoreError::unsupported("this condition")),
        };
        self.live.insert(
            put.id.clone(),
            Record::new(put.id.clone(), put.stamp, due, put.body.clone(), put.state.clone()),
        );
        self.outcomes.insert(put.id.clone(), outcome);
        self.listed = true;
        Ok(outcome)
    }

    fn claim(&mut self, claim: &Claim, now: Timestamp) -> Claimed {
        if self.paused {
            return Claimed::new(Vec::new(), None);
        }
        let later = self.live.values().map(|record| record.due).filter(|&due| due > now).min();
        let assignee = Holder::Assignee(claim.node.clone());
        let mut claimable = Vec::from_iter(self.live.values_mut().filter(|record| match &record.lease {
            Some(lease) if lease.end > now => lease.holder == assignee,
            _ => record.due <= now && claim.scope == Scope::All,
        }));
        if claim.limit == 0 {
            return Claimed::new(Vec::new(), if claimable.is_empty() { later } else { Some(now) });
        }
        // Of these, only the assignments are running.
        claimable.sort_by_key(|record| (!record.is_running(now), record.due));
        let (count, is_full) = fit(claimable.iter().map(|record| &**record), claim.limit, claim.max_bytes);
        let records = claimable.into_iter().take(count).map(|record| {
            record.lease = lease(Holder::Claim(claim.token), now, claim.lease);
            record.claims += 1;
            record.clone()
        });
        Claimed::new(records.collect(), if is_full { Some(now) } else { later })
    }

    fn settle(&mut self, settlement: &Settlement, now: Timestamp) -> Answer<Settled> {
        let Settlement { id, token, action, park, .. } = settlement.clone();
        let Some(record) = self.live.get_mut(&id).filter(|record| record.token() == Some(token)) else {
            return Ok(Settled::Stale);
        };
        let (body, revision) = (record.body.clone(), record.revision.wrapping_add(1));
        match action {
            Action::Remove => _ = self.remove(Shelf::Live, &Remove::new(id), now)?,
            Action::Extend { lease: length } => record.lease = lease(Holder::Claim(token), now, length),
            Action::Wait { due, state } => {
                (record.state, record.revision, record.claims) = (state, revision, 0);
                (record.due, record.lease) = (due.resolve(now), None);
            }
            Action::Assign { node, lease: length, state } => {
                (record.state, record.revision, record.claims) = (state, revision, 0);
                record.lease = lease(Holder::Assignee(node), now, length);
            }
            _ => return Err(StoreError::unsupported("this action")),
        }
        if let Some(copy) = park {
            self.parked.insert(
                copy.key.clone(),
                Record::new(copy.key, copy.stamp, now.round_up(), body, copy.state),
            );
        }
        Ok(Settled::Applied)
    }

    fn remove(&mut self, shelf: Shelf, remove: &Remove, now: Timestamp) -> Answer<Removed> {
        let records = self.shelf(shelf)?;
        let is_meant = |record: &&Record| remove.version.is_none_or(|version| version == record.version());
        let Some(record) = records.get(&remove.id).filter(is_meant) else { return Ok(Removed::Absent) };
        let was_running = record.is_running(now);
        records.remove(&remove.id);
        if shelf == Shelf::Live {
            self.outcomes.remove(&remove.id);
        }
        Ok(Removed::Deleted { was_running })
    }
}

fn lease(holder: Holder, now: Timestamp, length: Duration) -> Option<Lease> {
    Some(Lease::new(holder, (now + length).round_up()))
}

/// How many of `records` fit in one answer, and whether they reach one of its limits.
fn fit<'a>(records: impl Iterator<Item = &'a Record>, limit: usize, max_bytes: usize) -> (usize, bool) {
    let (mut count, mut bytes) = (0, 0);
    for record in records {
        count += 1;
        bytes += record.body.len() + record.state.len();
        if count == limit || bytes >= max_bytes {
            return (count, true);
        }
    }
    (count, false)
}
