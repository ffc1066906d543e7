//! A route's part in its topic's history: declaring the retention, trimming, and entering what no settlement can.
//!
//! Claims and safety polls tell the retention, so a topic without a history costs no call here.

use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::client::Client;
use crate::store::{HistoryState, HistoryUpdate, Reply, Timed};
use crate::wire::encode_entry;
use crate::{HistoryEntry, Retention, StoreError, TopicName};

/// Between trims while entries are surplus, which leaves the store most of its time.
const BETWEEN_TRIMS: Duration = Duration::from_millis(50);
/// Otherwise one trim takes all that has become surplus in this long.
const SHORTEST_REST: Duration = Duration::from_secs(5);
/// Entries that commit with an application's transaction may come to light only in a trim.
const LONGEST_REST: Duration = Duration::from_hours(1);

pub(super) struct History {
    client: Arc<Client>,
    topic: TopicName,
    declared: Option<Retention>,
    /// As the store last told it. `None` while a declaration is owed.
    stored: watch::Sender<Option<Retention>>,
}

impl History {
    pub(super) fn new(client: Arc<Client>, topic: TopicName, declared: Option<Retention>) -> Arc<Self> {
        let stored = watch::Sender::new(declared.is_none().then_some(Retention::OFF));
        Arc::new(Self { client, topic, declared, stored })
    }

    /// Notes what a claim said.
    pub(super) fn note(&self, retention: Retention) {
        let is_lost = !retention.is_on() && self.declared.is_some_and(Retention::is_on);
        let told = (!is_lost).then_some(retention);
        self.stored.send_if_modified(|stored| stored.is_some() && std::mem::replace(stored, told) != told);
    }

    pub(super) async fn declare_if_owed(&self) -> Result<(), StoreError> {
        let Some(new) = self.declared.filter(|_| self.stored.borrow().is_none()) else { return Ok(()) };
        let old = self.update(HistoryUpdate::Read).await?.value.retention;
        if old != new {
            self.update(HistoryUpdate::Declare(new)).await?;
            tracing::info!(topic = %self.topic, ?old, ?new, "history changed");
        }
        self.stored.send_replace(Some(new));
        Ok(())
    }

    /// Runs until it is dropped. It sets no timer while there is no history.
    pub(super) async fn keep_trimmed(self: Arc<Self>) {
        let (mut changes, mut is_failing) = (self.stored.subscribe(), false);
        let mut rest =
            (self.declared.is_some() || *changes.borrow() != Some(Retention::OFF)).then_some(Duration::ZERO);
        loop {
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                Some(()) = OptionFuture::from(rest.map(sleep)) => {}
            }
            let trimmed = self.declare_and_trim().await;
            if let (Err(error), false) = (&trimmed, is_failing) {
                tracing::warn!(topic = %self.topic, error = ?error.to_string(), "cannot keep the history");
            }
            is_failing = trimmed.is_err();
            rest = trimmed.unwrap_or(Some(SHORTEST_REST));
        }
    }

    /// Tells how long to rest, unless nothing is left to trim and nothing can come.
    async fn declare_and_trim(&self) -> Result<Option<Duration>, StoreError> {
        self.declare_if_owed().await?;
        let Timed { now, value: HistoryState { retention, next_trim } } =
            self.update(HistoryUpdate::Trim).await?;
        Ok(match next_trim {
            Some(time) if time <= now => Some(BETWEEN_TRIMS),
            Some(time) => Some(time.since(now).clamp(SHORTEST_REST, LONGEST_REST)),
            None => retention.is_on().then(|| retention.age.clamp(SHORTEST_REST, LONGEST_REST)),
        })
    }

    /// Enters attempts in a call of their own, which nothing waits for.
    pub(super) fn add(self: &Arc<Self>, entries: &[HistoryEntry]) {
        if !entries.is_empty() {
            let (history, entries) = (self.clone(), entries.iter().map(encode_entry).collect());
            tokio::spawn(async move { history.update(HistoryUpdate::Add(entries)).await });
        }
    }

    async fn update(&self, update: HistoryUpdate) -> Reply<HistoryState> {
        self.client.once("history", |store| store.history(&self.topic, &update)).await
    }
}
