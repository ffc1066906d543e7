//! The application's handle on a store.

mod broadcast;
mod builder;
mod cancel;
mod draft;
mod inspect;
mod message;
mod outbox;
mod parked;
mod receipt;
mod repeat;
mod reschedule;
mod send;
mod send_all;
mod stats;
mod sweep;

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

pub use self::broadcast::BroadcastBuilder;
pub use self::builder::QueueBuilder;
pub use self::cancel::{CancelBuilder, Cancelled};
pub use self::message::{Message, Parked, Status};
use self::outbox::{Outbox, Outboxes};
pub use self::parked::{Discarded, Replayed};
pub use self::receipt::{Receipt, Receipts, Sent};
pub use self::repeat::RepeatBuilder;
pub use self::reschedule::{RescheduleBuilder, Rescheduled};
pub use self::send::SendBuilder;
pub use self::stats::Stats;
pub use self::sweep::{SweepBuilder, Swept};
use crate::entropy::Entropy;
use crate::settings::QueueConfig;
use crate::store::client::Client;
use crate::{Propagator, Result, Settings, Store, TopicName, WorkerBuilder};

/// Sends, cancels and inspects messages, and starts workers.
///
/// Clones are cheap and share their batching: concurrent sends to one topic reach the store in one call, and
/// operations on one id apply in the order in which they were first polled. So make one and clone it.
///
/// ```
/// use std::time::Duration;
/// use dq_memory::{Delivery, MemoryStore, Queue, Topic};
///
/// const EXPIRE: Topic<u64> = Topic::new("orders.expire");
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() -> anyhow::Result<()> {
/// let queue = Queue::new(MemoryStore::new());
/// let worker = queue
///     .worker()
///     .route(EXPIRE.handle(|order: Delivery<u64>| async move {
///         println!("order {} has expired", *order);
///         Ok(())
///     }))
///     .start()
///     .await?;
///
/// queue.send(&EXPIRE, &17).id(17).after(Duration::from_mins(30)).await?;
///
/// tokio::time::sleep(Duration::from_mins(31)).await;
/// assert!(queue.get(&EXPIRE, 17).await?.is_none());
/// worker.shutdown().await;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Queue(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub client: Arc<Client>,
    pub entropy: Entropy,
    pub settings: Settings,
    pub max_payload: usize,
    pub propagator: Option<Box<dyn Propagator>>,
    outboxes: Outboxes,
}

impl Queue {
    /// A queue with default settings.
    pub fn new(store: impl Store) -> Self {
        Self::builder(store).assemble(QueueConfig::default())
    }

    /// A queue with settings of its own.
    pub fn builder(store: impl Store) -> QueueBuilder {
        QueueBuilder::new(Arc::new(store))
    }

    /// Begins a worker for this queue's store.
    pub fn worker(&self) -> WorkerBuilder {
        WorkerBuilder::new(self.clone())
    }

    /// The time on the store's clock, by which messages fall due.
    pub async fn now(&self) -> Result<SystemTime> {
        Ok(self.client().now().await?.into())
    }

    /// Checks that the store answers.
    pub async fn ping(&self) -> Result<()> {
        self.now().await.map(drop)
    }

    pub(crate) fn client(&self) -> &Arc<Client> {
        &self.0.client
    }

    fn outbox(&self, topic: &TopicName) -> Arc<Outbox> {
        self.0.outboxes.open(self.client(), topic)
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue").finish_non_exhaustive()
    }
}
