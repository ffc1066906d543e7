//! The harness does what other tests rely on: its faults take effect, and it leaves nothing behind.

mod cleanup;
mod proxy;
mod servers;
