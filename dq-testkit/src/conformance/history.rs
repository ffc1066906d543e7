//! What the cases about history, bulk changes and purging are written with.

use std::fmt::Display;

pub(super) use super::groups::*;
use crate::patient;

/// Whether a call was refused as unsupported. A wrapper may pass on a capability but not its methods, so only the
/// call can tell. No other error is allowed.
fn is_lacking<T>(call: &str, feature: &str, reply: Reply<T>) -> bool {
    let Err(error) = reply else { return false };
    assert!(error.to_string().contains(&format!("does not support {feature}")), "`{call}` failed: {error}");
    true
}

impl Kit {
    pub(super) async fn lacks_history(&self) -> bool {
        let read = patient::call(|| self.store().history(self.topic(), &HistoryUpdate::Read)).await;
        is_lacking("history", "history", read)
    }

    pub(super) async fn lacks_put_parked(&self) -> bool {
        is_lacking(
            "put_parked",
            "importing",
            patient::call(|| self.store().put_parked(self.topic(), &[])).await,
        )
    }

    pub(super) async fn lacks_purge(&self) -> bool {
        let unused = topic("unused");
        is_lacking("purge", "purging", patient::call(|| self.store().purge(&unused)).await)
    }

    pub(super) async fn history(&self, update: HistoryUpdate) -> Timed<HistoryState> {
        answer("history", patient::call(|| self.store().history(self.topic(), &update)).await)
    }

    pub(super) async fn keep(&self, retention: Retention) {
        assert_eq!(self.history(HistoryUpdate::Declare(retention)).await.value.retention, retention);
    }

    pub(super) async fn add(&self, entries: impl IntoIterator<Item = NewEntry>) -> Timestamp {
        self.history(HistoryUpdate::Add(Vec::from_iter(entries))).await.now
    }

    /// Trims until nothing is surplus, and tells when something will be.
    pub(super) async fn trim(&self) -> Option<Timestamp> {
        for _ in 0..1000 {
            let reply = self.history(HistoryUpdate::Trim).await;
            if reply.value.next_trim.is_none_or(|time| time > reply.now) {
                return reply.value.next_trim;
            }
        }
        panic!("trimming does not end");
    }

    /// The entries of one id or of all, oldest first.
    pub(super) async fn entries(&self, name: Option<&str>, page_size: usize) -> Vec<StoredEntry> {
        let id = &name.map(id);
        let read = |page| async move { self.store().entries(self.topic(), id.as_ref(), &page).await };
        let pages = answer("entries", patient::pages(PageRequest::first(page_size), read).await);
        pages.into_iter().flatten().rev().collect()
    }

    /// What was appended, oldest first.
    pub(super) async fn entered(&self) -> Vec<NewEntry> {
        self.entries(None, MAX_BATCH).await.into_iter().map(|stored| stored.entry).collect()
    }

    pub(super) async fn lines(&self, name: Option<&str>, first: PageRequest) -> Vec<Vec<Record>> {
        let group = &name.map(group);
        let read = |page| async move { self.store().lines(self.topic(), group.as_ref(), &page).await };
        answer("lines", patient::pages(first, read).await)
    }

    pub(super) async fn put_parked(&self, puts: &[Put]) {
        answer("put_parked", patient::call(|| self.store().put_parked(self.topic(), puts)).await);
    }

    /// Purges to the end, and tells how many records went.
    pub(super) async fn purge(&self) -> u64 {
        let mut records = 0;
        for _ in 0..1000 {
            let purged = answer("purge", patient::call(|| self.store().purge(self.topic())).await).value;
            records += purged.records;
            if purged.is_done {
                return records;
            }
        }
        panic!("the purge does not end");
    }
}

/// A retention that no case outlasts or fills.
pub(super) fn plenty() -> Retention {
    Retention::new(24 * HOUR, 1_000_000)
}

pub(super) fn entry(name: impl Display, data: impl Display) -> NewEntry {
    NewEntry::new(id(name), None, data.to_string().into())
}
