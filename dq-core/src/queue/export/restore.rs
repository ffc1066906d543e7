//! Writing the lines of an export to a store.

use std::collections::HashSet;
use std::pin::pin;

use super::line::{ExportLine, Kind};
use crate::client::PendingPut;
use crate::queue::send_all::Gathered;
use crate::store::{HistoryUpdate, LimitsUpdate, MAX_BATCH, MAX_BATCH_BYTES, Put, StoreError};
use crate::{AnyTopic, Error, Id, Queue, Receipt, Result, Sent, TopicName};

impl Queue {
    /// Restores lines of an [export](Self::export), in order, to a topic of any name. Give it a page at a time.
    ///
    /// It gives one result per line, with what a send would say of a live message. A message replaces any other with its
    /// id, but one that is already there stays as it is, so it is safe to import again. Limits and pauses are added, and
    /// none is lifted. After an error of the store, the later lines all fail with it.
    pub async fn import(
        &self,
        topic: &impl AnyTopic,
        lines: impl IntoIterator<Item = ExportLine>,
    ) -> Result<Vec<Result<Option<Sent>>>> {
        let mut import = Import {
            queue: self,
            topic: topic.topic_name()?,
            batch: Batch::default(),
            results: Vec::new(),
            outage: None,
        };
        for line in Vec::from_iter(lines) {
            import.take(line.kind).await;
        }
        import.flush().await;
        Ok(import.results)
    }
}

struct Import<'a> {
    queue: &'a Queue,
    topic: TopicName,
    batch: Batch,
    /// Of the lines before the batch.
    results: Vec<Result<Option<Sent>>>,
    outage: Option<StoreError>,
}

/// Records of one shelf that fit in one call.
#[derive(Default)]
struct Batch {
    is_parked: bool,
    puts: Vec<Put>,
    ids: HashSet<Id>,
    bytes: usize,
}

impl Import<'_> {
    async fn take(&mut self, kind: Kind) {
        let is_parked = matches!(kind, Kind::Parked(_));
        let result = match kind {
            Kind::Message(line) | Kind::Parked(line) => {
                match line.into_put().and_then(|put| self.supported(put)) {
                    Ok(put) => return self.gather(put, is_parked).await,
                    Err(error) => Err(error),
                }
            }
            settings => {
                self.flush().await;
                match self.outage.clone() {
                    Some(error) => Err(error.into()),
                    None => self.restore_settings(settings).await.map(|()| None),
                }
            }
        };
        self.flush().await;
        self.note(result);
    }

    fn supported(&self, put: Put) -> Result<Put> {
        put.grouping.as_ref().map(|_| self.queue.client().require_groups()).transpose()?;
        Ok(put)
    }

    async fn gather(&mut self, put: Put, is_parked: bool) {
        let (batch, bytes) = (&self.batch, put.body.len() + put.state.len());
        let is_full = batch.puts.len() == MAX_BATCH || batch.bytes + bytes > MAX_BATCH_BYTES;
        if is_full || batch.is_parked != is_parked || batch.ids.contains(&put.id) {
            self.flush().await;
        }
        (self.batch.is_parked, self.batch.bytes) = (is_parked, self.batch.bytes + bytes);
        self.batch.ids.insert(put.id.clone());
        self.batch.puts.push(put);
    }

    fn note(&mut self, result: Result<Option<Sent>>) {
        if let (Err(Error::Store(error)), None) = (&result, &self.outage) {
            self.outage = Some(error.clone());
        }
        self.results.push(result);
    }

    async fn flush(&mut self) {
        let Batch { is_parked, puts, .. } = std::mem::take(&mut self.batch);
        let written = match self.outage.clone() {
            _ if puts.is_empty() => return,
            Some(error) => Err(error),
            None if is_parked => self.put_parked(&puts).await,
            None => return self.put_live(puts).await,
        };
        puts.iter().for_each(|_| self.note(written.clone().map(|()| None).map_err(Error::Store)));
    }

    async fn put_parked(&self, puts: &[Put]) -> Result<(), StoreError> {
        let client = self.queue.client();
        client.store.capabilities().put_parked.then_some(()).ok_or_else(StoreError::no_put_parked)?;
        client.repeat("put_parked", |store| store.put_parked(&self.topic, puts)).await.map(drop)
    }

    /// Through the outbox, which keeps a group's order and tries locked records again.
    async fn put_live(&mut self, puts: Vec<Put>) {
        let (mut gathered, mut launched) =
            (Gathered::default(), Vec::<(Id, Result<PendingPut, StoreError>)>::new());
        for put in puts {
            let id = put.id.clone();
            let prepare =
                async { self.queue.outboxes().begin(&self.topic, Some(&id)).await?.prepare(put).await };
            let prepared = match launched.last() {
                Some((_, Err(error))) => Err(error.clone()),
                _ => gathered.during(pin!(prepare)).await,
            };
            let pending = prepared.map(|(entry, pending)| {
                gathered.add(&pending.outbox, entry);
                pending
            });
            launched.push((id.clone(), pending));
        }
        gathered.flush();
        for (id, pending) in launched {
            let receipt = async { Receipt::of_put(id, pending?.answer().await?.0) };
            self.note(receipt.await.map(|receipt| Some(receipt.outcome)));
        }
    }

    async fn restore_settings(&self, kind: Kind) -> Result<()> {
        let Self { queue, topic, .. } = self;
        let updates: Vec<LimitsUpdate> = match kind {
            Kind::Topic(line) => {
                let (updates, retention) = (line.updates()?, line.retention()?);
                if line.paused {
                    queue.pause(topic).await?;
                }
                if retention.is_on() {
                    let update = HistoryUpdate::Declare(retention);
                    queue.client().require_history()?;
                    queue.client().repeat("history", |store| store.history(topic, &update)).await?;
                }
                updates
            }
            Kind::Group(line) => line.updates()?,
            Kind::Message(_) | Kind::Parked(_) | Kind::End { .. } => Vec::new(),
        };
        for update in &updates {
            queue.update_limits(topic, update).await?;
        }
        Ok(())
    }
}
