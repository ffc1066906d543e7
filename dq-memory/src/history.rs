//! A topic's history. See [`Retention`] for the rules.

use std::collections::{BTreeSet, VecDeque};

use dq_core::store::{
    Cursor, HistoryState, HistoryUpdate, Id, MAX_BATCH, NewEntry, Page, PageRequest, Retention, StoreError,
    StoredEntry, Timestamp,
};

use crate::records::bad_cursor;

#[derive(Default)]
pub(crate) struct History {
    pub(crate) retention: Retention,
    /// Oldest first. They are numbered from `trimmed`.
    entries: VecDeque<StoredEntry>,
    trimmed: u64,
    by_id: BTreeSet<(Id, u64)>,
}

impl History {
    pub(crate) fn append(&mut self, entries: &[NewEntry], now: Timestamp) {
        for entry in entries.iter().filter(|_| self.retention.is_on()) {
            self.by_id.insert((entry.id.clone(), self.trimmed + self.entries.len() as u64));
            self.entries.push_back(StoredEntry::new(now, entry.clone()));
        }
        self.trim(2 * entries.len(), now);
    }

    fn trim(&mut self, most: usize, now: Timestamp) {
        for _ in 0..most {
            let is_surplus = self.next_trim(now).is_some_and(|time| time <= now);
            let Some(oldest) = self.entries.pop_front_if(|_| is_surplus) else { return };
            self.by_id.remove(&(oldest.entry.id, self.trimmed));
            self.trimmed += 1;
        }
    }

    fn next_trim(&self, now: Timestamp) -> Option<Timestamp> {
        let too_old_at = self.entries.front()?.at + self.retention.age;
        Some(if self.entries.len() as u64 > self.retention.limit { now } else { too_old_at })
    }

    pub(crate) fn update(
        &mut self,
        update: &HistoryUpdate,
        now: Timestamp,
    ) -> Result<HistoryState, StoreError> {
        match update {
            HistoryUpdate::Read => {}
            HistoryUpdate::Declare(retention) => self.retention = *retention,
            HistoryUpdate::Trim => self.trim(MAX_BATCH, now),
            HistoryUpdate::Add(entries) => self.append(entries, now),
            _ => return Err(StoreError::unsupported("this update of a history")),
        }
        Ok(HistoryState::new(self.retention, self.next_trim(now)))
    }

    /// A cursor is the number of the last entry given.
    pub(crate) fn page(
        &self,
        id: Option<&Id>,
        request: &PageRequest,
        now: Timestamp,
    ) -> Result<Page<StoredEntry>, StoreError> {
        let cursor = request.after.as_ref().map(|cursor| cursor.as_str().parse().map_err(|_| bad_cursor()));
        let end = cursor.transpose()?.unwrap_or(u64::MAX).min(self.trimmed + self.entries.len() as u64);
        let numbers: Box<dyn Iterator<Item = u64>> = match id {
            Some(id) => Box::new(self.by_id.range((id.clone(), 0)..(id.clone(), end)).rev().map(|key| key.1)),
            None => Box::new((self.trimmed..end).rev()),
        };
        let mut rest = numbers
            .filter_map(|number| Some((number, self.entries.get((number - self.trimmed) as usize)?)))
            .take_while(|(_, entry)| entry.at + self.retention.age > now);
        let page: Vec<_> = rest.by_ref().take(request.limit).collect();
        let next = rest.next().and(page.last()).map(|(last, _)| Cursor::new(last.to_string()));
        Ok(Page::new(page.into_iter().map(|(_, entry)| entry.clone()).collect(), next))
    }
}
