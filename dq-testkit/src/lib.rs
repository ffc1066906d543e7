//! Test tools for dq stores.
