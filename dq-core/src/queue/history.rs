//! Reading a topic's history.

use std::fmt::Display;

use super::Queue;
use super::inspect::bounded;
use crate::store::{HistoryUpdate, MAX_BATCH};
use crate::wire::decode_entry;
use crate::{AnyTopic, HistoryEntry, Id, Page, PageRequest, Result, Retention, TopicName};

/// A series may have any number, and this bounds the memory.
const MOST_OF_ONE_ID: usize = 10_000;

impl Queue {
    /// What happened to the messages that have had this id, oldest first: the latest 10,000 entries.
    ///
    /// It is empty unless a route has turned the topic's [`history`](crate::HandlerRoute::history) on.
    ///
    /// ```
    /// use std::time::Duration;
    /// use dq_memory::{Delivery, DeliveryOutcome, MemoryStore, Queue, Topic};
    ///
    /// const REMIND: Topic<u64> = Topic::new("orders.remind");
    ///
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() -> dq_memory::Result<()> {
    /// let queue = Queue::new(MemoryStore::new());
    /// let route = REMIND.handle(|_: Delivery<u64>| async { Ok(()) }).history(Duration::from_hours(24));
    /// let worker = queue.worker().route(route).start().await?;
    /// queue.send(&REMIND, &17).id(17).await?;
    /// worker.idle().await;
    ///
    /// assert_eq!(queue.history(&REMIND, 17).await?[0].outcome, DeliveryOutcome::Done);
    /// # Ok(()) }
    /// ```
    pub async fn history(&self, topic: &impl AnyTopic, id: impl Display) -> Result<Vec<HistoryEntry>> {
        let (topic, id) = (topic.topic_name()?, Id::new(id)?);
        let (mut entries, mut request) = (Vec::new(), Some(PageRequest::first(MAX_BATCH)));
        while let Some(current) = request.filter(|_| entries.len() < MOST_OF_ONE_ID) {
            let page = self.entries(&topic, Some(&id), &current).await?;
            entries.extend(page.items.into_iter().filter(|entry| entry.id == id));
            request = page.next.map(|cursor| current.after(cursor));
        }
        entries.truncate(MOST_OF_ONE_ID);
        entries.reverse();
        Ok(entries)
    }

    /// A page of a topic's [history](Self::history), newest first.
    pub async fn recent(&self, topic: &impl AnyTopic, page: &PageRequest) -> Result<Page<HistoryEntry>> {
        self.entries(&topic.topic_name()?, None, &bounded(page)).await
    }

    /// How much history a topic keeps. On a store that has none, it is off.
    pub async fn retention(&self, topic: &impl AnyTopic) -> Result<Retention> {
        let (topic, client) = (topic.topic_name()?, self.client());
        if client.require_history().is_err() {
            return Ok(Retention::OFF);
        }
        Ok(client
            .repeat("history", |store| store.history(&topic, &HistoryUpdate::Read))
            .await?
            .value
            .retention)
    }

    async fn entries(
        &self,
        topic: &TopicName,
        id: Option<&Id>,
        page: &PageRequest,
    ) -> Result<Page<HistoryEntry>> {
        self.client().require_history()?;
        let page = self.client().repeat("entries", |store| store.entries(topic, id, page)).await?.value;
        Ok(Page::new(page.items.into_iter().map(decode_entry).collect(), page.next))
    }
}
