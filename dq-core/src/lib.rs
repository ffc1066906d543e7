//! The core of dq.

#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod error;
mod names;
pub mod store;

pub use error::{BoxError, Error, Result};
pub use names::{Id, NodeId, TopicName};
pub use store::{Store, StoreError};
