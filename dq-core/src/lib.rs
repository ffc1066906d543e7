//! The core of dq.

#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod duration;
mod error;
mod names;
mod schedule;
pub mod store;

pub use duration::parse_duration;
pub use error::{BoxError, Error, Result};
pub use names::{Id, NodeId, TopicName};
pub use schedule::Schedule;
pub use store::{Store, StoreError};
