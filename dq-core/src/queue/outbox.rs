//! The way from a queue to one topic of its store: bounded, batched, and in order per id.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::Instant;

use crate::lane::{Answered, Call, Entry, Gate, Lane, Turn, Waiter};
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
    live_removes: Arc<Lane<Remove, Reply<Remove>>>,
    parked_removes: Arc<Lane<Remove, Reply<Remove>>>,
}

/// Keeps an entry's id and room until the store has answered, even if the caller has stopped waiting.
pub(super) struct Reply<C: Call> {
    sender: oneshot::Sender<Result<C::Answer, StoreError>>,
    _turn: Option<Arc<Turn>>,
    _room: Option<OwnedSemaphorePermit>,
}

impl<C: Call> Waiter<C> for Reply<C> {
    fn finish(self, _: C, result: Result<Answered<C::Answer>, StoreError>) {
        let _ = self.sender.send(result.map(|answered| answered.answer));
    }
}

/// An answer that is on its way.
pub(super) struct Pending<A>(oneshot::Receiver<Result<A, StoreError>>);

impl<A> Pending<A> {
    pub(super) async fn answer(self, client: &Client, deadline: Instant) -> Result<A, StoreError> {
        let answer = client.by(deadline, self.0).await?;
        answer.unwrap_or_else(|_| Err(StoreError::interrupted("the runtime shut down during the call")))
    }
}

/// One caller's operation on one id. It may take several calls, and all must end by its deadline.
pub(crate) struct Operation {
    pub(super) outbox: Arc<Outbox>,
    turn: Option<Arc<Turn>>,
    pub(super) deadline: Instant,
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
            live_removes: Lane::new(client.clone(), topic.clone(), Shelf::Live),
            parked_removes: Lane::new(client.clone(), topic.clone(), Shelf::Parked),
        }
    }

    /// Waits for earlier operations on `id` to end. An id that nobody else can know yet is `None`.
    pub(crate) async fn begin(
        self: Arc<Self>,
        id: Option<&Id>,
        deadline: Instant,
    ) -> Result<Operation, StoreError> {
        let turn = match id {
            Some(id) => Some(Arc::new(self.client.by(deadline, self.gate.enter(id)).await?)),
            None => None,
        };
        Ok(Operation { outbox: self, turn, deadline })
    }
}

impl Operation {
    /// Waits for room, and gives the entry to submit and its answer to come.
    pub(super) async fn admit<C: Call>(
        &self,
        call: C,
    ) -> Result<(Entry<C, Reply<C>>, Pending<C::Answer>), StoreError> {
        let Outbox { client, room, .. } = &*self.outbox;
        let kib = u32::try_from(call.bytes() >> 10).unwrap_or(ROOM_KIB).clamp(1, ROOM_KIB);
        let room = match room.clone().try_acquire_many_owned(kib) {
            Ok(room) => Some(room),
            Err(_) => client.by(self.deadline, room.clone().acquire_many_owned(kib)).await?.ok(),
        };
        let (sender, receiver) = oneshot::channel();
        let reply = Reply { sender, _turn: self.turn.clone(), _room: room };
        Ok((Entry::new(call, reply, self.deadline), Pending(receiver)))
    }

    async fn call<C: Call>(&self, lane: &Arc<Lane<C, Reply<C>>>, call: C) -> Result<C::Answer, StoreError> {
        let (entry, pending) = self.admit(call).await?;
        lane.submit([entry]);
        pending.answer(&self.outbox.client, self.deadline).await
    }

    pub(crate) async fn put(&self, put: Put) -> Result<PutResult, StoreError> {
        self.call(&self.outbox.puts, put).await
    }

    pub(crate) async fn remove(&self, shelf: Shelf, remove: Remove) -> Result<Removed, StoreError> {
        let lane = if shelf == Shelf::Live { &self.outbox.live_removes } else { &self.outbox.parked_removes };
        self.call(lane, remove).await
    }

    pub(crate) async fn get(&self, shelf: Shelf, id: &Id) -> Result<Timed<Option<Record>>, StoreError> {
        let Outbox { client, topic, .. } = &*self.outbox;
        if Instant::now() >= self.deadline {
            return Err(StoreError::unavailable(
                "the message kept changing until the time was up (store_timeout)",
            ));
        }
        client.by(self.deadline, client.repeat("get", |store| store.get(topic, shelf, id))).await?
    }
}

impl super::Queue {
    /// Begins an operation on `id` that has the usual time to end.
    pub(crate) async fn begin(&self, topic: &TopicName, id: Option<&Id>) -> Result<Operation, StoreError> {
        self.outbox(topic).begin(id, self.client().deadline()).await
    }
}
