//! The way from a queue to one topic of its store: bounded, batched, and in order per id.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::Instant;

use crate::lane::{Answered, Call, Entry, Gate, Lane, Stalled, Turn, Waiter};
use crate::store::client::Client;
use crate::store::{Put, PutResult, Record, Remove, Removed, Shelf, StoreError, Timed};
use crate::telemetry::SendMeter;
use crate::{Id, TopicName};

/// An outbox holds this many KiB, and an entry takes at least one. Further senders wait for room.
const ROOM_KIB: u32 = 32 << 10;

#[derive(Default)]
pub(super) struct Outboxes(RwLock<HashMap<TopicName, Arc<Outbox>>>);

impl Outboxes {
    pub(super) fn open(&self, client: &Arc<Client>, topic: &TopicName) -> Arc<Outbox> {
        if let Some(outbox) = self.0.read().get(topic) {
            return outbox.clone();
        }
        let mut all = self.0.write();
        // Topics named at run time may never be used again.
        if all.len() >= 1024 && all.len() == all.capacity() {
            all.retain(|_, outbox| Arc::strong_count(outbox) > 1 || Arc::strong_count(&outbox.room) > 1);
        }
        all.entry(topic.clone()).or_insert_with(|| Arc::new(Outbox::new(client, topic))).clone()
    }
}

pub(crate) struct Outbox {
    client: Arc<Client>,
    pub(super) topic: TopicName,
    pub(super) meter: SendMeter,
    gate: Arc<Gate>,
    room: Arc<Semaphore>,
    pub(super) puts: Arc<Lane<Put, Reply<Put>>>,
    /// Apart from sends, since a full store refuses a call whole.
    puts_even_when_full: Arc<Lane<Put, Reply<Put>>>,
    live_removes: Arc<Lane<Remove, Reply<Remove>>>,
    parked_removes: Arc<Lane<Remove, Reply<Remove>>>,
}

/// Keeps an entry's id and room until the store has answered, even if the caller has stopped waiting.
pub(super) struct Reply<C: Call> {
    sender: oneshot::Sender<Result<C::Answer, StoreError>>,
    turn: Option<Arc<Turn>>,
    _room: Option<OwnedSemaphorePermit>,
}

impl<C: Call> Waiter<C> for Reply<C> {
    fn finish(self, _: C, result: Result<Answered<C::Answer>, StoreError>) {
        if let (Ok(_), Some(turn)) = (&result, &self.turn) {
            turn.answered();
        }
        let _ = self.sender.send(result.map(|answered| answered.answer));
    }

    fn met_a_lock(&self) {
        self.turn.iter().for_each(|turn| turn.met_a_lock());
    }
}

/// An answer that is on its way.
pub(super) struct Pending<A>(oneshot::Receiver<Result<A, StoreError>>);

impl<A> Pending<A> {
    pub(super) async fn answer<C: Call>(
        self,
        lane: &Lane<C, Reply<C>>,
        deadline: Instant,
    ) -> Result<A, StoreError> {
        let answer = lane.wait(deadline, self.0).await?;
        answer.unwrap_or_else(|_| Err(StoreError::interrupted("the runtime shut down during the call")))
    }
}

/// One caller's operation on one id, which may take several calls.
pub(crate) struct Operation {
    pub(super) outbox: Arc<Outbox>,
    turn: Option<Arc<Turn>>,
    /// When the store must have answered its next call.
    pub(super) deadline: Instant,
    /// When it stops reading a message again that others keep changing. The first read sets it.
    last_read: Option<Instant>,
}

impl Outbox {
    fn new(client: &Arc<Client>, topic: &TopicName) -> Self {
        Self {
            client: client.clone(),
            topic: topic.clone(),
            meter: SendMeter::new(topic),
            gate: Arc::default(),
            room: Arc::new(Semaphore::new(ROOM_KIB as usize)),
            puts: Lane::new(client.clone(), topic.clone(), ()),
            puts_even_when_full: Lane::new(client.clone(), topic.clone(), ()),
            live_removes: Lane::new(client.clone(), topic.clone(), Shelf::Live),
            parked_removes: Lane::new(client.clone(), topic.clone(), Shelf::Parked),
        }
    }

    /// Waits for earlier operations on `id` to end. An id that nobody else can know yet is `None`.
    async fn begin(self: Arc<Self>, id: Option<&Id>) -> Result<Operation, StoreError> {
        let (turn, deadline) = match id {
            Some(id) => match self.gate.enter(id, self.client.timeout).await {
                Ok((turn, deadline)) => (Some(Arc::new(turn)), deadline),
                Err(Stalled::Locked) => return Err(self.client.still_locked()),
                Err(Stalled::Unanswered) => return Err(self.client.overdue()),
            },
            None => (None, self.client.deadline()),
        };
        Ok(Operation { outbox: self, turn, deadline, last_read: None })
    }
}

impl Operation {
    /// Waits for room, and gives the entry to submit and its answer to come.
    pub(super) async fn admit<C: Call>(
        &mut self,
        call: C,
    ) -> Result<(Entry<C, Reply<C>>, Pending<C::Answer>), StoreError> {
        let Outbox { puts, room, .. } = &*self.outbox;
        let kib = u32::try_from(call.bytes() >> 10).unwrap_or(ROOM_KIB).clamp(1, ROOM_KIB);
        let room = match room.clone().try_acquire_many_owned(kib) {
            Ok(room) => Some(room),
            Err(_) => {
                let room = puts.wait(self.deadline, room.clone().acquire_many_owned(kib)).await?.ok();
                self.deadline = puts.extended(self.deadline);
                room
            }
        };
        let (sender, receiver) = oneshot::channel();
        let reply = Reply { sender, turn: self.turn.clone(), _room: room };
        Ok((Entry::new(call, reply, self.deadline), Pending(receiver)))
    }

    async fn call<C: Call>(
        &mut self,
        call: C,
        lane: fn(&Outbox) -> &Arc<Lane<C, Reply<C>>>,
    ) -> Result<C::Answer, StoreError> {
        let (entry, pending) = self.admit(call).await?;
        let lane = lane(&self.outbox);
        lane.submit([entry]);
        let answer = pending.answer(lane, self.deadline).await?;
        self.deadline = lane.extended(self.deadline);
        Ok(answer)
    }

    pub(crate) async fn put(&mut self, put: Put) -> Result<PutResult, StoreError> {
        match put.even_when_full {
            false => self.call(put, |outbox| &outbox.puts).await,
            true => self.call(put, |outbox| &outbox.puts_even_when_full).await,
        }
    }

    pub(crate) async fn remove(&mut self, shelf: Shelf, remove: Remove) -> Result<Removed, StoreError> {
        match shelf {
            Shelf::Live => self.call(remove, |outbox| &outbox.live_removes).await,
            Shelf::Parked => self.call(remove, |outbox| &outbox.parked_removes).await,
        }
    }

    pub(crate) async fn get(&mut self, shelf: Shelf, id: &Id) -> Result<Timed<Option<Record>>, StoreError> {
        let Outbox { client, topic, .. } = &*self.outbox;
        if Instant::now() >= *self.last_read.get_or_insert_with(|| client.deadline()) {
            return Err(StoreError::unavailable(
                "the message kept changing until the time was up (store_timeout)",
            ));
        }
        let reply =
            client.by(self.deadline, client.repeat("get", |store| store.get(topic, shelf, id))).await??;
        self.deadline = client.deadline();
        self.turn.iter().for_each(|turn| turn.answered());
        Ok(reply)
    }
}

impl super::Queue {
    /// Begins an operation, once those before it on `id` have ended.
    pub(crate) async fn begin(&self, topic: &TopicName, id: Option<&Id>) -> Result<Operation, StoreError> {
        self.outbox(topic).begin(id).await
    }
}
