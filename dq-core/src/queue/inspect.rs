//! Looking at a queue, and pausing it.

use std::fmt::Display;

use super::scan::Source;
use super::{Message, Queue};
use crate::message::Decoder;
use crate::store::{NodeUpdate, Page, PageRequest, Shelf, Timed};
use crate::wire::{decode_activity, decode_node};
use crate::{AnyTopic, Codec, Id, Node, Result, TopicName};

impl Queue {
    /// The live message with this id.
    pub async fn get<A: AnyTopic>(&self, topic: &A, id: impl Display) -> Result<Option<Message<A::Payload>>> {
        self.read::<A>(topic, Shelf::Live, Id::new(id)?).await
    }

    /// A page of a topic's live messages, earliest first. Running ones may come anywhere.
    ///
    /// ```
    /// use dq_memory::{MemoryStore, PageRequest, Queue, Topic};
    ///
    /// const JOBS: Topic<u32> = Topic::new("jobs");
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> dq_memory::Result<()> {
    /// let queue = Queue::new(MemoryStore::new());
    /// queue.send_all((1..=250).map(|job| queue.send(&JOBS, &job))).await.into_result()?;
    ///
    /// let (mut request, mut sum) = (PageRequest::first(100), 0);
    /// loop {
    ///     let page = queue.list(&JOBS, &request).await?;
    ///     for message in &page.items {
    ///         sum += message.payload()?;
    ///     }
    ///     let Some(cursor) = page.next else { break };
    ///     request = request.after(cursor);
    /// }
    /// assert_eq!(sum, 31_375);
    /// # Ok(()) }
    /// ```
    pub async fn list<A: AnyTopic>(
        &self,
        topic: &A,
        page: &PageRequest,
    ) -> Result<Page<Message<A::Payload>>> {
        self.read_page(&topic.topic_name()?, &Source::Shelf(Shelf::Live), page, A::Codec::decode, |_| true)
            .await
    }

    /// A page of the topics and channels that have had a message or a pause, in the order of their names.
    pub async fn topics(&self, page: &PageRequest) -> Result<Page<TopicName>> {
        let page = bounded(page);
        let mut page = self.client().repeat("topics", |store| store.topics(&page)).await?.value;
        // Reserved names are dq's own.
        page.items.retain(|topic| topic.topic_name().is_ok());
        Ok(page)
    }

    /// The workers that are live on a topic, sorted by name, each with its [activity](Node::activity). Standalone
    /// workers are not among them.
    pub async fn nodes(&self, topic: &impl AnyTopic) -> Result<Vec<Node>> {
        let topic = topic.topic_name()?;
        let entries =
            self.client().repeat("nodes", |store| store.nodes(&topic, &NodeUpdate::Read)).await?.value;
        let mut nodes: Vec<_> =
            entries.iter().map(|entry| decode_node(entry).with_activity(decode_activity(entry))).collect();
        Node::sort(&mut nodes);
        Ok(nodes)
    }

    /// Stops all workers from taking a topic's messages. Running handlers finish, and sends still work.
    pub async fn pause(&self, topic: &impl AnyTopic) -> Result<()> {
        self.set_paused(topic.topic_name()?, true).await
    }

    /// Lets workers take the messages of a paused or [throttled](crate::Outcome::throttle_topic) topic again.
    pub async fn resume(&self, topic: &impl AnyTopic) -> Result<()> {
        self.set_paused(topic.topic_name()?, false).await
    }

    async fn set_paused(&self, topic: TopicName, paused: bool) -> Result<()> {
        self.client().repeat("set_paused", |store| store.set_paused(&topic, paused)).await?;
        Ok(())
    }

    pub(super) async fn read<A: AnyTopic>(
        &self,
        topic: &A,
        shelf: Shelf,
        id: Id,
    ) -> Result<Option<Message<A::Payload>>> {
        let topic = topic.topic_name()?;
        let reply = self.client().repeat("get", |store| store.get(&topic, shelf, &id)).await?;
        Ok(reply.value.map(|record| Message::new(record, reply.now, self.max_payload(), A::Codec::decode)))
    }

    /// The messages of one page that `keep` accepts.
    pub(super) async fn read_page<T>(
        &self,
        topic: &TopicName,
        source: &Source,
        page: &PageRequest,
        decode: Decoder<T>,
        keep: impl Fn(&Message<T>) -> bool,
    ) -> Result<Page<Message<T>>> {
        let mut request = bounded(page);
        loop {
            let Timed { now, value: page } = self.records(topic, source, &request).await?;
            let (mut messages, mut read, mut unpacked) = (Vec::new(), 0, 0);
            let mut records = page.items.into_iter();
            // A store that overran the limit on records would be asked the same again for ever.
            while (unpacked < request.max_bytes || !(1..request.limit).contains(&read))
                && let Some(record) = records.next()
            {
                let message = Some(Message::new(record, now, self.max_payload(), decode)).filter(&keep);
                (read, unpacked) =
                    (read + 1, unpacked + message.as_ref().map_or(0, |kept| kept.bytes().len()));
                messages.extend(message);
            }
            if records.len() == 0 {
                return Ok(Page::new(messages, page.next));
            }
            // The store counted compressed bytes. Only it can make a cursor, so ask for as many as fit unpacked.
            request.limit = read;
        }
    }
}

pub(super) fn bounded(page: &PageRequest) -> PageRequest {
    let max_bytes = page.max_bytes.min(crate::store::MAX_BATCH_BYTES);
    PageRequest { after: page.after.clone(), max_bytes, ..PageRequest::first(page.limit) }
}
