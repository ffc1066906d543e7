//! The [`Store`] trait and its types: what a backend's author needs, and an application does not.
//!
//! A store only stores. It keeps [`Record`]s of opaque bytes per topic, hands out those that are due under a
//! [`Lease`], and applies what their holders decide. Retries, segments, recurrence, deadlines and batching all
//! live in dq-core. `dq-memory` is the model to read, and `dq-testkit` checks every rule stated here.

mod claim;
mod error;
mod fence;
mod groups;
mod hint;
mod history;
mod inspect;
mod limits;
mod nodes;
mod put;
mod record;
mod remove;
mod settle;
mod time;
mod writer;

use std::any::Any;
use std::sync::Arc;

pub use async_trait::async_trait;
pub use bytes::Bytes;
pub use futures::stream::{BoxStream, Stream};

pub use self::claim::{Claim, Claimed, Scope};
pub use self::error::StoreError;
pub use self::fence::{Fence, Pass};
pub use self::groups::{Grouping, Place, Priority, Terms, Throttle};
pub use self::hint::{Capabilities, HINT_HORIZON, Hint};
pub use self::history::{HistoryState, HistoryUpdate, NewEntry, Retention, StoredEntry};
pub use self::inspect::{Count, Cursor, Page, PageRequest, Stats, StatsRequest, Wanted};
pub use self::limits::{GroupState, Limits, LimitsUpdate, Override, StoredLimits};
pub use self::nodes::{NodeEntry, NodeUpdate};
pub use self::put::{Condition, Put, PutResult};
pub use self::record::{Holder, Lease, Record, Shelf, Stamp, Token, Version};
pub use self::remove::{Purged, Remove, Removed};
pub use self::settle::{Action, ParkedCopy, Settled, Settlement};
pub use self::time::{Timestamp, When};
pub(crate) use self::time::{unix_millis, whole_millis};
pub(crate) use self::writer::sealed::Sealed;
pub use self::writer::{Transaction, WriteThrough, Writer};
pub use crate::names::{Group, Id, Namespace, NodeId, TopicName};

/// The most records that dq-core passes to, or asks of, one call.
pub const MAX_BATCH: usize = 1000;

/// The most bytes of bodies and states that dq-core passes to, or asks of, one call. A single record may exceed it.
pub const MAX_BATCH_BYTES: usize = 4 << 20;

/// What every call to a [`Store`] returns.
pub type Reply<T> = Result<Timed<T>, StoreError>;

/// A store's answer, with the time on its clock.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timed<T> {
    /// The store's time, read once during the call, as finely as it can be. The whole call acts as of this time.
    pub now: Timestamp,
    /// The answer.
    pub value: T,
}

impl<T> Timed<T> {
    /// An answer given at `now`.
    pub fn new(now: Timestamp, value: T) -> Self {
        Self { now, value }
    }
}

/// Where messages are kept. This is a record's life:
///
/// ```
/// use std::time::Duration;
/// use dq_core::store::{Action, Claim, Put, Settled, Settlement, Stamp, Store, Timestamp, Token, When};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> dq_core::Result<()> {
/// let (store, topic) = (dq_memory::MemoryStore::new(), "mail".parse()?);
/// store.put(&topic, &[Put::new("17".parse()?, Stamp(1), When::At(Timestamp::MIN), "body".into())]).await?;
///
/// let claim = Claim::new("node".parse()?, Token(2), 10, Duration::from_secs(30));
/// let record = store.claim(&topic, &claim).await?.value.records.remove(0);
///
/// let ack = Settlement::new(record.id, claim.token, Action::Remove);
/// assert_eq!(store.settle(&topic, &[ack]).await?.value, [Settled::Applied]);
/// # Ok(()) }
/// ```
///
/// # Rules for every call
///
/// - The store's clock is the only clock. Due times and the ends of leases are whole milliseconds, rounded up.
///   A record is due, and a lease has ended, once that time is at or before now.
/// - A call is atomic per record. Results match inputs by position, and an empty batch gets an empty answer.
/// - A batch has at most [`MAX_BATCH`] entries and never holds an id twice.
/// - Topics are independent, names and bytes come back exactly as given, and an unknown topic is just empty.
///   A topic that is empty again permanently keeps only its name and its pause.
/// - dq-core sets the deadlines and repeats what is safe to repeat, so a store may fail fast. A call's future
///   may be dropped at any point; later calls must still work, and a silent connection must be replaced.
/// - A put or removal that was dropped, or that failed and may have been applied, must not undo one that the same
///   client began after that. Over a network, that takes a [`Fence`].
///
/// # Later releases
///
/// Requests may gain variants and fields, and this trait methods with defaults. dq-core uses them only on a store whose
/// [`capabilities`](Store::capabilities) declare them. So answer a wildcard arm with [`StoreError::unsupported`].
///
/// A store that wraps another should pass requests on, or edit their clones, rather than build new ones. It should
/// also build its capabilities from the default, with just those that it knows how to pass on.
#[async_trait]
pub trait Store: Any + Send + Sync {
    /// Writes records to [`Shelf::Live`].
    ///
    /// A written record has the put's stamp, body, state and due time, revision 0, no claims and no lease, whatever
    /// it replaces. A time in the past is stored as given.
    ///
    /// A put that finds its own stamp on the record changes nothing, whatever its condition, and reports its first
    /// outcome with the record's present due time. That makes a put whose reply was lost safe to repeat. A stamp is
    /// forgotten with its record, so a repeat that comes after the record was deleted or replaced writes it anew.
    async fn put(&self, topic: &TopicName, puts: &[Put]) -> Reply<Vec<PutResult>>;

    /// Leases records to the caller.
    ///
    /// It takes the live assignments of [`Claim::node`] first. Then, unless the scope is [`Scope::Assigned`], it takes
    /// records that are due and have no live lease, earliest due time first. Records whose lease has ended may come
    /// before the others, and ties come in any order. There is no reaper: this is how a crashed worker's records come
    /// back.
    ///
    /// Each record taken gets a lease with the claim's token and one more in `claims`, and is returned as it then
    /// is. Its due time, stamp and revision do not change. No two claims take the same record while a lease is live.
    ///
    /// A paused topic gives no records, not even assignments, and no next time. A record that the store cannot read
    /// is leased like any other and returned as [`Record::damaged`], so that it gets parked and blocks nothing.
    ///
    /// A claim with a limit of zero changes nothing and only reports [`Claimed::next`].
    async fn claim(&self, topic: &TopicName, request: &Claim) -> Reply<Claimed>;

    /// Applies what holders have decided.
    ///
    /// A settlement applies if and only if the record's lease has its token, even after the lease's end and while
    /// the topic is paused. Otherwise it is [`Settled::Stale`] and changes nothing, on either shelf.
    async fn settle(&self, topic: &TopicName, all: &[Settlement]) -> Reply<Vec<Settled>>;

    /// Deletes records, leased or not.
    async fn remove(&self, topic: &TopicName, shelf: Shelf, all: &[Remove]) -> Reply<Vec<Removed>>;

    /// Reads one record.
    async fn get(&self, topic: &TopicName, shelf: Shelf, id: &Id) -> Reply<Option<Record>>;

    /// Reads a page of records, in bounded time however many there are.
    ///
    /// Records without a lease come earliest due time first; those with one may come anywhere. A record that does
    /// not change while the pages are read appears exactly once, even if others are removed in between. Those that
    /// are not [wanted](PageRequest::wanted) may be left out.
    async fn list(&self, topic: &TopicName, shelf: Shelf, page: &PageRequest) -> Reply<Page<Record>>;

    /// Counts a topic's records.
    async fn stats(&self, topic: &TopicName, request: &StatsRequest) -> Reply<Stats>;

    /// Reads a page of the topics that have had a record or a pause, in the order of their bytes.
    ///
    /// A store may also list a topic for a put that wrote nothing, or for a resume, but for no other call.
    async fn topics(&self, page: &PageRequest) -> Reply<Page<TopicName>>;

    /// Stops or resumes the claims of a topic, which need not exist yet. Every other call works while it is paused.
    ///
    /// A resume also ends the topic's [throttle](Throttle::Topic).
    async fn set_paused(&self, topic: &TopicName, paused: bool) -> Reply<()>;

    /// Applies `update` to the topic's nodes, then returns those whose lifetime has not ended, in any order.
    async fn nodes(&self, topic: &TopicName, update: &NodeUpdate) -> Reply<Vec<NodeEntry>>;

    /// Applies `update` to the topic's limits, and returns them as they then are. It needs [`Capabilities::groups`].
    ///
    /// A topic with a limit, an override or a paused group is [listed](Self::topics).
    async fn limits(&self, topic: &TopicName, update: &LimitsUpdate) -> Reply<StoredLimits> {
        let _ = (topic, update);
        Err(StoreError::no_groups())
    }

    /// Reads a page of a topic's groups, in the order of their bytes. It needs [`Capabilities::groups`].
    async fn groups(&self, topic: &TopicName, page: &PageRequest) -> Reply<Page<GroupState>> {
        let _ = (topic, page);
        Err(StoreError::no_groups())
    }

    /// Reads one group, if [`groups`](Self::groups) would list it. It needs [`Capabilities::groups`].
    async fn group(&self, topic: &TopicName, group: &Group) -> Reply<Option<GroupState>> {
        let _ = (topic, group);
        Err(StoreError::no_groups())
    }

    /// Reads a page of the live records of one group, or else of all that have a [`Grouping`].
    ///
    /// A store with [`Capabilities::groups`] reads no other records for this. It gives a [line](Grouping#lines) in
    /// order, and a record with a lease before those of its line that have a later place. A record that
    /// does not change while the pages are read appears exactly once.
    ///
    /// The default gives every live record. dq-core drops those that it did not ask for.
    async fn lines(
        &self,
        topic: &TopicName,
        group: Option<&Group>,
        page: &PageRequest,
    ) -> Reply<Page<Record>> {
        let _ = group;
        self.list(topic, Shelf::Live, page).await
    }

    /// Applies `update` to the topic's history, and says how that then stands. It needs [`Capabilities::history`].
    async fn history(&self, topic: &TopicName, update: &HistoryUpdate) -> Reply<HistoryState> {
        let _ = (topic, update);
        Err(StoreError::no_history())
    }

    /// Reads a page of a topic's history, or of one id's, newest first. It needs [`Capabilities::history`].
    ///
    /// It takes bounded time however many entries there are, and may ignore the page's byte limit. It leaves out
    /// entries that are [surplus](Retention#trimming) by their age, and may give those that are by their number.
    async fn entries(
        &self,
        topic: &TopicName,
        id: Option<&Id>,
        page: &PageRequest,
    ) -> Reply<Page<StoredEntry>> {
        let _ = (topic, id, page);
        Err(StoreError::no_history())
    }

    /// Writes records to [`Shelf::Parked`], each in place of any with its id. It needs [`Capabilities::put_parked`].
    ///
    /// A record has its put's stamp, body, state, due time and grouping, which comes with a place. Conditions are
    /// ignored. The topic is [listed](Self::topics) from then on.
    async fn put_parked(&self, topic: &TopicName, puts: &[Put]) -> Reply<()> {
        let _ = (topic, puts);
        Err(StoreError::no_put_parked())
    }

    /// Deletes a topic, or as much of it as bounded time allows. It needs [`Capabilities::purge`].
    ///
    /// Once a call answers [`Purged::is_done`], the topic is like one that was never used, but for its nodes: it has
    /// no records, permits, pause, throttle, limits, history or retention, and is not listed. Until then, calls on it
    /// work with what is left. Nothing is entered in the history, and a holder's settlement is stale.
    async fn purge(&self, topic: &TopicName) -> Reply<Purged> {
        let _ = topic;
        Err(StoreError::no_purge())
    }

    /// Tells a worker when to look sooner than it would. See [`Hint`] for what to send.
    ///
    /// The default never yields, which leaves workers to their polls. It is called inside a tokio runtime.
    fn watch(&self, topic: &TopicName) -> BoxStream<'static, Hint> {
        let _ = topic;
        Box::pin(futures::stream::pending())
    }

    /// What this store can do beyond the required methods. The default is nothing.
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    /// The store that this one wraps, if any, so that a backend's own features work through a wrapper.
    ///
    /// Those, such as `in_tx`, then go past this store. A wrapper that changes topics or bodies must answer `None`.
    fn wrapped(&self) -> Option<&dyn Store> {
        None
    }
}

impl dyn Store {
    /// This store, or the first that it [wraps](Store::wrapped), as an `S`.
    pub fn find<S: Store>(&self) -> Option<&S> {
        std::iter::successors(Some(self), |store| store.wrapped())
            .find_map(|store| (store as &dyn Any).downcast_ref())
    }
}

macro_rules! forward_store {
    ([$($generics:tt)*] $pointer:ty) => {
        #[async_trait]
        impl<$($generics)*> Store for $pointer {
            async fn put(&self, topic: &TopicName, puts: &[Put]) -> Reply<Vec<PutResult>> {
                (**self).put(topic, puts).await
            }
            async fn claim(&self, topic: &TopicName, request: &Claim) -> Reply<Claimed> {
                (**self).claim(topic, request).await
            }
            async fn settle(&self, topic: &TopicName, all: &[Settlement]) -> Reply<Vec<Settled>> {
                (**self).settle(topic, all).await
            }
            async fn remove(&self, topic: &TopicName, shelf: Shelf, all: &[Remove]) -> Reply<Vec<Removed>> {
                (**self).remove(topic, shelf, all).await
            }
            async fn get(&self, topic: &TopicName, shelf: Shelf, id: &Id) -> Reply<Option<Record>> {
                (**self).get(topic, shelf, id).await
            }
            async fn list(&self, topic: &TopicName, shelf: Shelf, page: &PageRequest) -> Reply<Page<Record>> {
                (**self).list(topic, shelf, page).await
            }
            async fn stats(&self, topic: &TopicName, request: &StatsRequest) -> Reply<Stats> {
                (**self).stats(topic, request).await
            }
            async fn topics(&self, page: &PageRequest) -> Reply<Page<TopicName>> {
                (**self).topics(page).await
            }
            async fn set_paused(&self, topic: &TopicName, paused: bool) -> Reply<()> {
                (**self).set_paused(topic, paused).await
            }
            async fn nodes(&self, topic: &TopicName, update: &NodeUpdate) -> Reply<Vec<NodeEntry>> {
                (**self).nodes(topic, update).await
            }
            async fn limits(&self, topic: &TopicName, update: &LimitsUpdate) -> Reply<StoredLimits> {
                (**self).limits(topic, update).await
            }
            async fn groups(&self, topic: &TopicName, page: &PageRequest) -> Reply<Page<GroupState>> {
                (**self).groups(topic, page).await
            }
            async fn group(&self, topic: &TopicName, group: &Group) -> Reply<Option<GroupState>> {
                (**self).group(topic, group).await
            }
            async fn lines(
                &self,
                topic: &TopicName,
                group: Option<&Group>,
                page: &PageRequest,
            ) -> Reply<Page<Record>> {
                (**self).lines(topic, group, page).await
            }
            async fn history(&self, topic: &TopicName, update: &HistoryUpdate) -> Reply<HistoryState> {
                (**self).history(topic, update).await
            }
            async fn entries(
                &self,
                topic: &TopicName,
                id: Option<&Id>,
                page: &PageRequest,
            ) -> Reply<Page<StoredEntry>> {
                (**self).entries(topic, id, page).await
            }
            async fn put_parked(&self, topic: &TopicName, puts: &[Put]) -> Reply<()> {
                (**self).put_parked(topic, puts).await
            }
            async fn purge(&self, topic: &TopicName) -> Reply<Purged> {
                (**self).purge(topic).await
            }
            fn watch(&self, topic: &TopicName) -> BoxStream<'static, Hint> {
                (**self).watch(topic)
            }
            fn capabilities(&self) -> Capabilities {
                (**self).capabilities()
            }
            fn wrapped(&self) -> Option<&dyn Store> {
                Some(&**self)
            }
        }
    };
}

forward_store!([S: Store] Arc<S>);
forward_store!([S: Store] Box<S>);
forward_store!([] Arc<dyn Store>);
forward_store!([] Box<dyn Store>);
