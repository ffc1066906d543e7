//! The simulated processes, and their faults.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, UNIX_EPOCH};

use dq_core::store::LimitsUpdate;
use dq_core::{Queue, Store};
use dq_memory::MemoryStore;
use dq_testkit::{Fault, Faults, FaultyStore, Injection};
use fastrand::Rng;
use tokio::time::{Instant, sleep};

use super::link::{Link, Network};
use super::scenario::{LATENCY, Scenario};
use crate::history::{FaultKind, ProcessId};
use crate::journal::{FOR_GOOD, Journal};
use crate::tap::Tap;
use crate::workload::{Producer, Worker, millis, one_of, start_worker};

pub(super) struct Cluster {
    pub journal: Journal,
    scenario: Scenario,
    store: MemoryStore,
    network: Arc<Network>,
    random: Rng,
    processes: ProcessId,
    workers: Vec<(Worker, Process)>,
    producers: Vec<Process>,
}

#[derive(Clone)]
struct Process {
    queue: Queue,
    journal: Journal,
    faults: Faults,
}

impl Cluster {
    pub(super) async fn start(scenario: Scenario, is_fenced: bool, random: Rng) -> Self {
        let start = UNIX_EPOCH + Duration::from_secs(1_000_000_000);
        let (journal, store) = (Journal::simulated(start), MemoryStore::starting_at(start));
        for (topic, limits) in scenario.setup.limits.iter().filter(|_| scenario.has_stored_limits) {
            let (topic, update) =
                (topic.name().parse().expect("a valid name"), LimitsUpdate::Declare(limits.clone()));
            store.limits(&topic, &update).await.expect("the store itself meets no faults");
        }
        let network = Network { is_fenced, timeout: scenario.setup.store_timeout, is_healed: false.into() };
        let mut cluster = Self {
            journal,
            scenario,
            store,
            network: Arc::new(network),
            random,
            processes: 0,
            workers: Vec::new(),
            producers: Vec::new(),
        };
        for _ in 0..cluster.scenario.workers {
            cluster.add_worker().await;
        }
        cluster
    }

    /// The tap is behind the faults, so it also sees what the process never hears of.
    fn process(&mut self, tap: fn(MemoryStore, Journal) -> Tap) -> Process {
        self.processes += 1;
        let journal = self.journal.about(self.processes);
        let (tap, late_share) =
            (tap(self.store.clone(), journal.clone()), self.scenario.late_share(&mut self.random));
        let link = Link::new(tap, self.network.clone(), journal.clone(), late_share, self.random.fork());
        let store = FaultyStore::new(link, self.random.u64(..));
        let (faults, timeout, witness) = (store.faults(), self.scenario.setup.store_timeout, journal.clone());
        faults.observe(move |injection| {
            if let Some((kind, length)) = describe(injection, timeout) {
                witness.fault(kind, length);
            }
        });
        let queue = Queue::builder(store).seed(self.random.u64(..)).store_timeout(timeout).build();
        Process { queue: queue.expect("the settings are valid"), journal, faults }
    }

    async fn add_worker(&mut self) {
        let process = self.process(Tap::for_worker);
        let (setup, habits) = (&self.scenario.setup, self.scenario.habits(&mut self.random));
        let worker = start_worker(&process.queue, setup, habits, &process.journal, self.random.fork()).await;
        self.scenario.set_rates(&process.faults, &mut self.random);
        self.workers.push((worker, process));
    }

    pub(super) fn producer(&mut self) -> Producer {
        let producer = self.inspector();
        let process = self.producers.last().expect("it was just added");
        self.scenario.set_rates(&process.faults, &mut self.random);
        producer
    }

    /// A producer that meets no faults once the cluster is healed.
    pub(super) fn inspector(&mut self) -> Producer {
        let process = self.process(Tap::for_producer);
        self.producers.push(process.clone());
        Producer { queue: process.queue, journal: process.journal, mix: self.scenario.mix }
    }

    /// Kills, shuts down and stalls workers for the length of the scenario.
    pub(super) async fn suffer(&mut self) {
        let end = Instant::now() + self.scenario.length;
        while self.scenario.has_faults && Instant::now() < end {
            sleep(millis(&mut self.random, 0..=400)).await;
            let victim = self.random.usize(..self.workers.len());
            match self.random.u8(..5) {
                0 => self.kill(victim),
                1 => self.shut_down(victim),
                2 => self.stall_all().await,
                _ => self.stall_one(victim).await,
            }
            if self.workers.len() < self.scenario.workers {
                sleep(millis(&mut self.random, 0..=100)).await;
                self.add_worker().await;
            }
        }
    }

    fn kill(&mut self, victim: usize) {
        let (worker, process) = self.workers.swap_remove(victim);
        process.journal.fault(FaultKind::Kill, FOR_GOOD);
        process.faults.observe(|_| {}).start_outage(Fault::Hang);
        drop(worker);
    }

    fn shut_down(&mut self, victim: usize) {
        let (worker, process) = self.workers.swap_remove(victim);
        process.journal.fault(FaultKind::Shutdown, FOR_GOOD);
        tokio::spawn(async move { worker.shutdown().await });
    }

    async fn stall_one(&mut self, victim: usize) {
        let length = self.scenario.setup.lease * self.random.u32(1..=4) / 2;
        self.stall(victim..victim + 1, length).await;
    }

    /// Leases run out and nobody takes the messages over, so the store may still accept their holders' settlements.
    async fn stall_all(&mut self) {
        self.stall(0..self.workers.len(), self.scenario.setup.lease).await;
    }

    /// Their handlers run on, and often outlive their leases.
    async fn stall(&mut self, victims: Range<usize>, length: Duration) {
        for (_, process) in &self.workers[victims.clone()] {
            process.journal.fault(FaultKind::Stall, length);
            process.faults.start_outage(one_of(&mut self.random, &[Fault::Hang, Fault::Unavailable]));
        }
        sleep(length).await;
        for (_, process) in &self.workers[victims] {
            process.faults.end_outage();
        }
    }

    pub(super) fn heal(&self) {
        self.network.is_healed.store(true, Relaxed);
        for process in self.workers.iter().map(|(_, process)| process).chain(&self.producers) {
            process.faults.heal();
        }
    }
}

/// The kind of an injected fault, and how long its caller suffers from it.
fn describe(injection: &Injection, timeout: Duration) -> Option<(FaultKind, Duration)> {
    let Injection::Call { fault, .. } = injection else { return Some((FaultKind::Hint, Duration::ZERO)) };
    Some(match *fault {
        LATENCY => return None,
        Fault::Hang => (FaultKind::Swallow, timeout),
        Fault::HangAfter => (FaultKind::LostReply, timeout),
        Fault::LoseReply => (FaultKind::LostReply, Duration::ZERO),
        Fault::Delay(delay) | Fault::DelayReply(delay) => (FaultKind::Slow, delay),
        Fault::Busy => (FaultKind::Busy, Duration::ZERO),
        _ => (FaultKind::FailedCall, Duration::ZERO),
    })
}
