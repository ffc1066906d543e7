//! The memory backend of dq.

pub use dq_core::*;
