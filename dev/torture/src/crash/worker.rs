//! A worker process.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use dq_core::{Queue, Store};
use fastrand::Rng;
use tokio::signal::unix::{SignalKind, signal};

use super::setup::setup;
use super::{Backend, LARGE, STORE_TIMEOUT};
use crate::history::{FaultKind, ProcessId};
use crate::journal::Journal;
use crate::tap::{SLOW, Tap};
use crate::workload::{Batching, Habits, start_worker};

const HABITS: Habits = Habits {
    concurrency: 64,
    grace: Duration::from_millis(200),
    poll_interval: Duration::from_millis(300),
    trouble: 16,
    slowness: 6,
    longest_run: Duration::from_secs(2),
    declares_limits: true,
    batching: None,
};

/// Every other worker has these.
const BATCHING_HABITS: Habits = Habits {
    concurrency: 16,
    batching: Some(Batching { max: 4, linger: Duration::from_millis(10) }),
    ..HABITS
};

/// Works on the store at a loopback `port` until `SIGTERM`, and writes its history into `directory`. The
/// seed is that of the whole run.
pub fn work(
    backend: Backend,
    port: u16,
    process: ProcessId,
    seed: u64,
    directory: &Path,
) -> anyhow::Result<()> {
    let journal = Journal::real(process, File::create(directory.join(format!("worker-{process}.jsonl")))?);
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        tokio::spawn(note_stalls(journal.clone()));
        let store = Tap::for_worker(backend.connect(port).await?, journal.clone());
        let setup = setup(backend, seed, store.capabilities());
        let queue = Queue::builder(store).store_timeout(STORE_TIMEOUT).max_payload(2 * LARGE).build()?;
        let random = Rng::with_seed(seed.rotate_left(32) ^ u64::from(process)).fork();
        let habits = if process.is_multiple_of(2) { BATCHING_HABITS } else { HABITS };
        let worker = start_worker(&queue, &setup, habits, &journal, random).await;
        println!("ready");
        terminate.recv().await;
        worker.shutdown().await;
        Ok(())
    })
}

/// A busy machine can hold a process up as a freeze does.
async fn note_stalls(journal: Journal) {
    let mut last = journal.now();
    loop {
        tokio::time::sleep(Duration::from_millis(50)).await;
        let now = journal.now();
        if now > last + SLOW {
            journal.fault_since(FaultKind::Slow, last);
        }
        last = now;
    }
}
