//! The application's handle on a store.

mod access;
mod blocked;
mod broadcast;
mod builder;
mod cancel;
mod debounce;
mod draft;
#[cfg(feature = "json")]
mod export;
mod filter;
mod groups;
mod history;
mod inspect;
mod message;
mod overview;
mod parked;
mod receipt;
mod repeat;
mod reschedule;
mod scan;
mod select;
mod send;
mod send_all;
#[cfg(feature = "json")]
mod send_line;
mod stats;
mod summary;
mod sweep;
mod trigger;

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

pub use self::blocked::Blocked;
pub use self::broadcast::BroadcastBuilder;
pub use self::builder::QueueBuilder;
pub use self::cancel::{CancelBuilder, Cancelled};
#[cfg(feature = "json")]
pub use self::export::ExportLine;
pub use self::filter::Filter;
pub use self::groups::{GroupStats, LimitBuilder, TopicLimits};
pub use self::message::{Message, Parked, Status};
pub use self::overview::{Explained, Overview};
pub use self::parked::{Discarded, Replayed};
pub use self::receipt::{Receipt, Receipts, Sent};
pub use self::repeat::RepeatBuilder;
pub use self::reschedule::{RescheduleBuilder, Rescheduled};
pub use self::select::Selection;
pub use self::send::SendBuilder;
#[cfg(feature = "json")]
pub use self::send_line::SendLine;
pub use self::stats::{Ahead, Stats};
pub use self::summary::{Cause, Summary};
pub use self::sweep::{SweepBuilder, Swept};
pub use self::trigger::{TriggerBuilder, Triggered};
use crate::client::{Client, Outboxes};
use crate::settings::QueueConfig;
use crate::{Propagator, Result, Settings, Store};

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
pub struct Queue(Arc<Inner>);

struct Inner {
    client: Arc<Client>,
    outboxes: Arc<Outboxes>,
    settings: Settings,
    max_payload: usize,
    propagator: Option<Arc<dyn Propagator>>,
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

    pub(crate) fn outboxes(&self) -> &Arc<Outboxes> {
        &self.0.outboxes
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub(crate) fn max_payload(&self) -> usize {
        self.0.max_payload
    }

    pub(crate) fn propagator(&self) -> Option<&Arc<dyn Propagator>> {
        self.0.propagator.as_ref()
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue").finish_non_exhaustive()
    }
}
