//! The application's side of a run with real crashes: a producer and worker processes. `tests/torture/crashes` starts
//! them, with a server, and makes them all fail.

mod backend;
mod load;
mod setup;
mod worker;

use std::time::Duration;

pub use self::backend::Backend;
pub use self::load::{Load, PRODUCER};
pub use self::worker::work;

const STORE_TIMEOUT: Duration = Duration::from_secs(2);
/// The length of a large payload. It is well over what the sockets between a server and a proxy can hold.
const LARGE: usize = 3 << 20;
/// How long the queue may take to drain once the faults have stopped.
const PATIENCE: Duration = Duration::from_secs(180);
