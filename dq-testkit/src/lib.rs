//! Test tools for the dq delay queue.
//!
//! | to | use |
//! | --- | --- |
//! | check that a store keeps the whole contract | [`conformance!`] |
//! | compare a store with `dq-memory` on random calls, for longer than the suite does | [`ModelCheck`] |
//! | see how an application behaves when its store fails | [`FaultyStore`] |

#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

pub mod conformance;
mod faulty;
mod fixtures;
mod model;
mod patient;

#[doc(hidden)]
pub use dq_core::Store as __Store;
pub use faulty::{Call, Fault, Faults, FaultyStore, HintFault, Injection};
pub use model::{Mismatch, ModelCheck};
