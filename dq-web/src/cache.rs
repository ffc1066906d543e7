//! Letting many requests share one read of the store.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::problem::{Problem, Result};

/// Also how long a page waits between its refreshes.
pub(crate) const SHORTEST_LIFE: Duration = Duration::from_secs(2);
const LONGEST_LIFE: Duration = Duration::from_secs(15);
/// A value lasts this many times as long as it took to read, so that a costly page keeps the store busy no more than a
/// cheap one.
const LIFE_PER_COST: u32 = 100;
const MOST_ENTRIES: usize = 500;

/// A value, and when it expires.
type Entry<V> = Shared<BoxFuture<'static, (Result<V>, Instant)>>;

pub(crate) struct Cache<K, V>(Mutex<HashMap<K, Entry<V>>>);

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Clone + Send + Sync + 'static> Cache<K, V> {
    /// A recent value, or the one that is being read, or else that of `load`.
    pub(crate) async fn get(
        &self,
        key: K,
        load: impl Future<Output = Result<V>> + Send + 'static,
    ) -> Result<V> {
        let entry = {
            let (mut entries, now) = (self.0.lock(), Instant::now());
            entries.retain(|_, entry| entry.peek().is_none_or(|(_, expiry)| *expiry > now));
            if entries.len() >= MOST_ENTRIES {
                entries.clear();
            }
            entries.entry(key).or_insert_with(|| start(load)).clone()
        };
        entry.await.0
    }

    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }
}

/// It runs to its end even if every request for it goes away.
fn start<V: Clone + Send + Sync + 'static>(
    load: impl Future<Output = Result<V>> + Send + 'static,
) -> Entry<V> {
    let (began, task) = (Instant::now(), tokio::spawn(load));
    let entry = async move {
        // The text of a panic in an application's function may quote what that was to hide.
        let result = task.await.unwrap_or_else(|_| Err(Problem::internal("the page's code panicked")));
        let cost = if result.is_ok() { began.elapsed() } else { Duration::ZERO };
        (result, Instant::now() + (cost * LIFE_PER_COST).clamp(SHORTEST_LIFE, LONGEST_LIFE))
    };
    let entry = entry.boxed().shared();
    tokio::spawn(entry.clone());
    entry
}
