//! The in-memory backend of the dq delay queue, for tests and for single processes.
//!
//! This crate re-exports dq-core, so it is the only dependency that an application needs. It is also the model of
//! [`Store`] for a backend's author to read.
//!
//! # Features
//!
//! None is on by default.
//!
//! | feature | adds |
//! | --- | --- |
//! | `json` | `Queue::export`, `import` and `send_line`, and `Serialize` for [`Message`] and [`Parked`] |
//! | `metrics` | `dq_*` counters, gauges and histograms, through the `metrics` facade |
//! | `tzdb-bundle` | a built-in time zone database, for `CRON_TZ` on a system that has none (no `tzdata`) |

#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod clock;
mod gate;
mod groups;
mod hints;
mod history;
mod memory_store;
mod nodes;
mod permits;
mod records;
mod topic;

pub use dq_core::*;
pub use memory_store::MemoryStore;
