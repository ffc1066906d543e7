//! The Redis backend of the dq delay queue, for Redis 6.2 or later and Valkey: standalone, Sentinel or Cluster.
//!
//! This crate re-exports dq-core, so it is the only one that an application needs. Start at [`RedisStore`].
//!
//! | feature | what it adds |
//! | --- | --- |
//! | `tls` | `rediss://` URLs, through rustls and *ring* |

#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod builder;
mod calls;
mod hints;
mod layout;
mod net;
mod redis_store;
mod url;

pub use dq_core::*;

pub use self::builder::RedisStoreBuilder;
pub use self::redis_store::RedisStore;
