//! Real crashes: worker processes, a server and their connections all fail under load.

mod fleet;
mod server;
mod worker;

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Context;
use dq_core::{Queue, Unacked};
use fastrand::Rng;
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;

use self::fleet::Fleet;
pub use self::server::Backend;
pub use self::worker::work;
use crate::history::{Entry, History, ProcessId, Setup};
use crate::journal::Journal;
use crate::tap::Tap;
use crate::workload::{Mix, Producer};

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
};
const MIX: Mix = Mix { cancels: 6.0, reschedules: 4.0, series: 0.5, parked: 1.0, pauses: 0.02, ids: 40 };
const BETWEEN_CALLS: Duration = Duration::from_millis(3);
/// A machine that cannot keep up gets fewer calls.
const MOST_CALLS_AT_ONCE: usize = 1000;
/// How long the queue may take to drain once the faults have stopped.
const PATIENCE: Duration = Duration::from_secs(180);
const PRODUCER: ProcessId = 0;
const INSPECTOR: ProcessId = ProcessId::MAX;

/// One run with real crashes.
#[derive(Debug)]
pub struct Crash<'a> {
    /// The kind of server to start.
    pub backend: Backend,
    /// How long the faults go on. Every kind strikes at least once, however long that takes.
    pub length: Duration,
    /// Chooses the calls and the faults. Their timing is up to the machine.
    pub seed: u64,
    /// The `dq-torture` program, whose `work` command is a worker.
    pub program: &'a Path,
    /// An empty directory for each process's part of the history.
    pub directory: &'a Path,
}

impl Crash<'_> {
    /// Starts a throwaway server and workers, makes them fail, lets the queue drain, and stops them all.
    pub fn run(&self) -> anyhow::Result<History> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let journal = Journal::real(PRODUCER, File::create(self.directory.join("producer.jsonl"))?);
        let mut random = Rng::with_seed(self.seed);
        let mut fleet = Fleet::start(self, journal.clone(), random.fork());
        let producer =
            runtime.block_on(self.producer(fleet.producer_port(), journal.clone(), SETUP.store_timeout))?;
        fleet.start_workers();

        let (stop, stopped) = tokio::sync::oneshot::channel();
        let load = runtime.spawn(produce(producer, random, stopped));
        let end = Instant::now() + self.length;
        fleet.suffer_each_fault(None);
        while Instant::now() < end {
            fleet.suffer_each_fault(Some(end));
        }
        drop(stop);
        runtime.block_on(async {
            load.await?;
            tokio::time::sleep(SETUP.store_timeout).await;
            let inspector = self.producer(fleet.server_port(), journal.about(INSPECTOR), PATIENCE).await?;
            anyhow::Ok(inspector.drain(PATIENCE).await?)
        })?;
        fleet.stop()?;
        drop(runtime);
        Ok(History { setup: SETUP, entries: read_entries(self.directory)? })
    }

    async fn producer(&self, port: u16, journal: Journal, timeout: Duration) -> anyhow::Result<Producer> {
        let store = Tap::for_producer(self.backend.connect(port).await?, journal.clone());
        Ok(Producer { queue: Queue::builder(store).store_timeout(timeout).build()?, journal, mix: MIX })
    }
}

async fn produce(producer: Producer, mut random: Rng, mut stopped: tokio::sync::oneshot::Receiver<()>) {
    let mut ticks = tokio::time::interval(BETWEEN_CALLS);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let (mut calls, mut number) = (JoinSet::new(), 0);
    loop {
        tokio::select! {
            _ = &mut stopped => break,
            Some(call) = calls.join_next() => call.expect("a producer panicked"),
            _ = ticks.tick(), if calls.len() < MOST_CALLS_AT_ONCE => {
                number += 1;
                calls.spawn(producer.clone().act(number, random.fork()));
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
