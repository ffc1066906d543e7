//! The producer, which calls the queue while the faults go on.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use dq_core::{Queue, Store};
use fastrand::Rng;
use tokio::runtime::Runtime;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::MissedTickBehavior;

use super::setup::{mix, setup};
use super::{Backend, LARGE, PATIENCE, STORE_TIMEOUT};
use crate::history::{Entry, History, MessageId, ProcessId, Setup};
use crate::journal::Journal;
use crate::tap::Tap;
use crate::workload::Producer;

const BETWEEN_CALLS: Duration = Duration::from_millis(3);
/// A machine that cannot keep up gets fewer calls.
const MOST_CALLS_AT_ONCE: usize = 1000;
/// The producer's number in the history. Workers have higher ones.
pub const PRODUCER: ProcessId = 0;
const INSPECTOR: ProcessId = ProcessId::MAX;

/// Gives each call its own number.
#[derive(Clone, Debug, Default)]
struct Numbers(Arc<AtomicU64>);

impl Numbers {
    fn next(&self) -> MessageId {
        self.0.fetch_add(1, Relaxed) + 1
    }
}

/// A producer on a thread of its own.
#[derive(Debug)]
pub struct Load {
    backend: Backend,
    setup: Setup,
    directory: PathBuf,
    producer: Producer,
    numbers: Numbers,
    runtime: Runtime,
    calls: JoinHandle<()>,
    /// Dropping it ends the calls.
    stop: oneshot::Sender<()>,
}

impl Load {
    /// Starts calling the server at a loopback `port`. Every process writes its history into `directory`.
    pub fn start(backend: Backend, port: u16, directory: &Path, seed: u64) -> anyhow::Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let journal = Journal::real(PRODUCER, File::create(directory.join("producer.jsonl"))?);
        let store = runtime.block_on(backend.connect(port))?;
        let (setup, random) = (setup(backend, seed, store.capabilities()), Rng::with_seed(seed));
        let producer = producer(store, &setup, journal, STORE_TIMEOUT)?;
        let (stop, stopped) = oneshot::channel();
        let numbers = Numbers::default();
        let calls = runtime.spawn(produce(producer.clone(), numbers.clone(), random, stopped));
        Ok(Self { backend, setup, directory: directory.to_owned(), producer, numbers, runtime, calls, stop })
    }

    /// Where to note the faults.
    pub fn journal(&self) -> &Journal {
        &self.producer.journal
    }

    /// Sends a large message that is due now, and more of them until one is confirmed.
    pub fn send_large(&self) -> anyhow::Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while !self.runtime.block_on(self.producer.send_padded(self.numbers.next(), LARGE)) {
            ensure!(Instant::now() < deadline, "no large message could be sent");
        }
        Ok(())
    }

    /// Stops calling, and waits until the workers have drained the server at `port`. Then it calls `stop_workers`,
    /// and reads what every process wrote.
    pub fn finish(
        self,
        port: u16,
        stop_workers: impl FnOnce() -> anyhow::Result<()>,
    ) -> anyhow::Result<History> {
        let Self { backend, setup, directory, producer: sender, runtime, calls, stop, .. } = self;
        drop(stop);
        runtime.block_on(async {
            calls.await?;
            tokio::time::sleep(STORE_TIMEOUT).await;
            let journal = sender.journal.about(INSPECTOR);
            let inspector = producer(backend.connect(port).await?, &setup, journal, PATIENCE)?;
            anyhow::Ok(inspector.drain(PATIENCE).await?)
        })?;
        stop_workers()?;
        drop((sender, runtime));
        Ok(History { setup, entries: read_entries(&directory)? })
    }
}

fn producer(
    store: impl Store,
    setup: &Setup,
    journal: Journal,
    timeout: Duration,
) -> anyhow::Result<Producer> {
    let store = Tap::for_producer(store, journal.clone());
    Ok(Producer {
        queue: Queue::builder(store).store_timeout(timeout).max_payload(2 * LARGE).build()?,
        journal,
        mix: mix(setup),
    })
}

async fn produce(producer: Producer, numbers: Numbers, mut random: Rng, mut stopped: oneshot::Receiver<()>) {
    let mut ticks = tokio::time::interval(BETWEEN_CALLS);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let mut calls = JoinSet::new();
    loop {
        tokio::select! {
            _ = &mut stopped => break,
            Some(call) = calls.join_next() => call.expect("a producer panicked"),
            _ = ticks.tick(), if calls.len() < MOST_CALLS_AT_ONCE => {
                calls.spawn(producer.clone().act(numbers.next(), random.fork()));
            }
        }
    }
    calls.join_all().await;
}

fn read_entries(directory: &Path) -> anyhow::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for file in fs::read_dir(directory)? {
        let path = file?.path();
        // A kill may cut the last line short. Its process had not acted on it yet.
        for line in fs::read_to_string(&path)?.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            entries.push(serde_json::from_str(line).with_context(|| format!("in {}", path.display()))?);
        }
    }
    Ok(entries)
}
