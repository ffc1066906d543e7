//! Test tools for the dq delay queue.
//!
//! | to | use |
//! | --- | --- |
//! | check that a store keeps the whole contract | [`conformance!`] |

#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

pub mod conformance;
mod fixtures;
mod patient;

#[doc(hidden)]
pub use dq_core::Store as __Store;
