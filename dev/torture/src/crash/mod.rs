//! The application's side of a run with real crashes: a producer and worker processes. `tests/torture/crashes` starts
//! them, with a server, and makes them all fail.

mod backend;
mod load;
mod worker;

use std::time::Duration;

use dq_core::Unacked;

pub use self::backend::Backend;
pub use self::load::{Load, PRODUCER};
pub use self::worker::work;
use crate::history::Setup;

const SETUP: Setup = Setup {
    lease: Duration::from_millis(1500),
    timeout: None,
    retries: 2,
    retry_after: Duration::from_millis(100),
    renewals: 2,
    renew_after: Duration::from_millis(100),
    max_deliveries: 20,
    retry_segments: true,
    unacked: Unacked::Park,
    heartbeat: Duration::from_millis(500),
    store_timeout: Duration::from_secs(2),
    has_final_handler: true,
    linger: Duration::from_secs(10),
    sees_every_claim: false,
    commits_may_hang: true,
};
/// The length of a large payload. It is well over what the sockets between a server and a proxy can hold.
const LARGE: usize = 3 << 20;
/// How long the queue may take to drain once the faults have stopped.
const PATIENCE: Duration = Duration::from_secs(180);
