//! Everything between dq-core and a store: deadlines, repeats, the clock and batching.
//!
//! [`Client`] makes single calls. A [`Batcher`] gathers entries into calls. An [`Outbox`] puts a topic's batchers
//! behind a bound on memory and a lock per id.

mod absent;
mod batch;
mod batched;
mod batcher;
mod calls;
mod clock;
mod entropy;
mod id_locks;
mod outage;
mod outbox;
mod place;

pub(crate) use self::absent::AbsentStore;
pub(crate) use self::batch::{Answered, Entry, Waiter};
pub(crate) use self::batcher::Batcher;
pub(crate) use self::calls::Client;
pub(crate) use self::outbox::{Operation, Outbox, Outboxes, PendingPut, PreparedPut};
