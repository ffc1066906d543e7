//! The harness does what other tests rely on: its faults bite, and it leaves nothing behind.

mod cleanup;
mod proxy;
mod servers;
