//! The postgres backend of dq.

pub use dq_core::*;
