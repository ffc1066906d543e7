//! The redis backend of dq.

pub use dq_core::*;
