//! The three store calls that take batches.

use futures::future::BoxFuture;

use crate::store::{
    Action, Group, Id, Put, PutResult, Remove, Removed, Reply, Settled, Settlement, Shelf, Store, TopicName,
};

/// A request that the store takes in batches.
pub(crate) trait Batched: Sized + Send + Sync + 'static {
    type Answer: Copy + PartialEq + Send + 'static;
    /// What all requests of a batcher have in common, besides their topic.
    type Target: Copy + Send + Sync + 'static;

    const NAME: &'static str;
    const BUSY: Self::Answer;
    /// Whether a call that may have been applied can be made again.
    const REPEATABLE: bool;
    /// How many calls a batcher keeps in flight.
    const IN_FLIGHT: usize;

    /// The id, if a batcher can be given two requests for it at once. An outbox's id locks rule that out.
    fn shared_id(&self) -> Option<&Id> {
        None
    }

    /// Requests of one group reach the store in the order in which they were submitted, if their batcher is
    /// [in order](super::Batcher::in_order).
    fn group(&self) -> Option<&Group> {
        None
    }

    fn bytes(&self) -> usize;

    fn call<'a>(
        store: &'a dyn Store,
        topic: &'a TopicName,
        target: Self::Target,
        batch: &'a [Self],
    ) -> BoxFuture<'a, Reply<Vec<Self::Answer>>>;
}

impl Batched for Put {
    type Answer = PutResult;
    type Target = ();

    const NAME: &'static str = "put";
    const BUSY: PutResult = PutResult::Busy;
    const REPEATABLE: bool = true;
    // The second call is prepared while the store works on the first.
    const IN_FLIGHT: usize = 2;

    fn group(&self) -> Option<&Group> {
        Put::group(self)
    }

    fn bytes(&self) -> usize {
        self.body.len() + self.state.len()
    }

    fn call<'a>(
        store: &'a dyn Store,
        topic: &'a TopicName,
        (): (),
        batch: &'a [Self],
    ) -> BoxFuture<'a, Reply<Vec<PutResult>>> {
        store.put(topic, batch)
    }
}

impl Batched for Remove {
    type Answer = Removed;
    type Target = Shelf;

    const NAME: &'static str = "remove";
    const BUSY: Removed = Removed::Busy;
    // A repeat would report "absent" for what it had removed, or remove a newer message.
    const REPEATABLE: bool = false;
    const IN_FLIGHT: usize = 1;

    fn bytes(&self) -> usize {
        0
    }

    fn call<'a>(
        store: &'a dyn Store,
        topic: &'a TopicName,
        shelf: Shelf,
        batch: &'a [Self],
    ) -> BoxFuture<'a, Reply<Vec<Removed>>> {
        store.remove(topic, shelf, batch)
    }
}

impl Batched for Settlement {
    type Answer = Settled;
    type Target = ();

    const NAME: &'static str = "settle";
    const BUSY: Settled = Settled::Busy;
    const REPEATABLE: bool = true;
    const IN_FLIGHT: usize = 1;

    fn shared_id(&self) -> Option<&Id> {
        Some(&self.id)
    }

    fn bytes(&self) -> usize {
        let state = match &self.action {
            Action::Wait { state, .. } | Action::Assign { state, .. } => state.len(),
            Action::Remove | Action::Extend { .. } => 0,
        };
        let entries: usize = self.entries.iter().map(|entry| entry.data.len()).sum();
        state + entries + self.park.as_ref().map_or(0, |copy| copy.state.len())
    }

    fn call<'a>(
        store: &'a dyn Store,
        topic: &'a TopicName,
        (): (),
        batch: &'a [Self],
    ) -> BoxFuture<'a, Reply<Vec<Settled>>> {
        store.settle(topic, batch)
    }
}
