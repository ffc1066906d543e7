//! The three store calls that take batches.

use futures::future::BoxFuture;

use crate::store::{
    Action, Id, Put, PutResult, Remove, Removed, Reply, Settled, Settlement, Shelf, Store, TopicName,
};

/// One entry of a batched call.
pub(crate) trait Call: Sized + Send + Sync + 'static {
    type Answer: Copy + PartialEq + Send + 'static;
    /// What all entries of a lane have in common, besides their topic.
    type Target: Copy + Send + Sync + 'static;

    const NAME: &'static str;
    const BUSY: Self::Answer;
    /// Whether a call that may have been applied can be made again.
    const REPEATABLE: bool;
    /// How many calls a lane keeps in flight.
    const IN_FLIGHT: usize;

    /// The id, if no gate keeps two entries with the same one out of the lane.
    fn ungated_id(&self) -> Option<&Id> {
        None
    }

    fn bytes(&self) -> usize;

    fn make<'a>(
        store: &'a dyn Store,
        topic: &'a TopicName,
        target: Self::Target,
        batch: &'a [Self],
    ) -> BoxFuture<'a, Reply<Vec<Self::Answer>>>;
}

impl Call for Put {
    type Answer = PutResult;
    type Target = ();

    const NAME: &'static str = "put";
    const BUSY: PutResult = PutResult::Busy;
    const REPEATABLE: bool = true;
    // The second call is prepared while the store works on the first.
    const IN_FLIGHT: usize = 2;

    fn bytes(&self) -> usize {
        self.body.len() + self.state.len()
    }

    fn make<'a>(
        store: &'a dyn Store,
        topic: &'a TopicName,
        (): (),
        batch: &'a [Self],
    ) -> BoxFuture<'a, Reply<Vec<PutResult>>> {
        store.put(topic, batch)
    }
}

impl Call for Remove {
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

    fn make<'a>(
        store: &'a dyn Store,
        topic: &'a TopicName,
        shelf: Shelf,
        batch: &'a [Self],
    ) -> BoxFuture<'a, Reply<Vec<Removed>>> {
        store.remove(topic, shelf, batch)
    }
}

impl Call for Settlement {
    type Answer = Settled;
    type Target = ();

    const NAME: &'static str = "settle";
    const BUSY: Settled = Settled::Busy;
    const REPEATABLE: bool = true;
    const IN_FLIGHT: usize = 1;

    fn ungated_id(&self) -> Option<&Id> {
        Some(&self.id)
    }

    fn bytes(&self) -> usize {
        let state = match &self.action {
            Action::Wait { state, .. } | Action::Assign { state, .. } => state.len(),
            Action::Remove | Action::Extend { .. } => 0,
        };
        state + self.park.as_ref().map_or(0, |copy| copy.state.len())
    }

    fn make<'a>(
        store: &'a dyn Store,
        topic: &'a TopicName,
        (): (),
        batch: &'a [Self],
    ) -> BoxFuture<'a, Reply<Vec<Settled>>> {
        store.settle(topic, batch)
    }
}
