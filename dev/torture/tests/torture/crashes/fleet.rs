//! The server, the proxies and the worker processes, and their faults.

use std::ops::RangeInclusive;
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::ensure;
use dq_harness::{Process, Proxy, wait_until};
use dq_torture::crash::{Backend, Load, PRODUCER};
use dq_torture::history::{FaultKind, ProcessId};
use dq_torture::journal::{FOR_GOOD, Journal};
use fastrand::Rng;

use super::server::Server;

const WORKERS: usize = 3;
/// Only a reply with a large message in it is longer.
const ORDINARY_REPLY: usize = 64 * 1024;

pub(super) struct Fleet<'a> {
    backend: Backend,
    directory: &'a Path,
    seed: u64,
    random: Rng,
    workers: Vec<(ProcessId, Process)>,
    leaving: Vec<Process>,
    started: ProcessId,
    /// Workers that ended though nobody had told them to.
    dropouts: Vec<ProcessId>,
    /// One for each worker, then the producer's.
    proxies: Vec<Proxy>,
    server: Server,
}

impl<'a> Fleet<'a> {
    pub(super) fn start(backend: Backend, directory: &'a Path, seed: u64) -> Self {
        let server = Server::start(backend);
        let proxies = (0..=WORKERS).map(|_| Proxy::to(server.port())).collect();
        let (workers, leaving, dropouts) = Default::default();
        let mut fleet = Self {
            backend,
            directory,
            seed,
            random: Rng::with_seed(seed).fork(),
            workers,
            leaving,
            started: PRODUCER,
            dropouts,
            proxies,
            server,
        };
        fleet.workers = (0..WORKERS).map(|place| fleet.spawn(place)).collect();
        fleet
    }

    pub(super) fn server_port(&self) -> u16 {
        self.server.port()
    }

    pub(super) fn producer_port(&self) -> u16 {
        self.proxies[WORKERS].port()
    }

    fn spawn(&mut self, place: usize) -> (ProcessId, Process) {
        self.started += 1;
        let mut command = Command::new(env!("CARGO_BIN_EXE_dq-torture"));
        command.args(["work", self.backend.name()]).env("RUST_LIB_BACKTRACE", "0");
        let numbers = [self.proxies[place].port().into(), self.started.into(), self.seed];
        let mut worker = Process::spawn(command.args(numbers.map(|n| n.to_string())).arg(self.directory));
        worker.wait_for_line("ready");
        (self.started, worker)
    }

    /// Strikes once with each kind of fault, in a random order, unless `end` comes first.
    pub(super) fn suffer_each_fault(&mut self, load: &Load, end: Option<Instant>) {
        use FaultKind::{Cut, Kill, LostReply, ServerRestart, Shutdown, Stall, StalledReply, Swallow};
        let journal = load.journal();
        let mut kinds = [Kill, Kill, Shutdown, Stall, ServerRestart, Cut, Swallow, LostReply, StalledReply];
        self.random.shuffle(&mut kinds);
        for kind in kinds.into_iter().take_while(|_| end.is_none_or(|end| Instant::now() < end)) {
            pause(&mut self.random, 100..=800);
            match kind {
                Kill | Shutdown => self.replace_a_worker(journal, kind),
                Stall => self.freeze_a_worker(journal),
                StalledReply => self.stall_a_reply(load),
                ServerRestart => {
                    let from = journal.now();
                    self.server.kill_and_restart();
                    journal.fault_since(kind, from);
                }
                _ => self.break_connections(journal, kind),
            }
        }
    }

    fn replace_a_worker(&mut self, journal: &Journal, kind: FaultKind) {
        let place = self.random.usize(..WORKERS);
        let (id, worker) = &mut self.workers[place];
        journal.about(*id).fault(kind, FOR_GOOD);
        if worker.status().is_some() {
            self.dropouts.push(*id);
        } else if kind == FaultKind::Kill {
            worker.kill();
        } else {
            worker.signal("TERM");
        }
        let successor = self.spawn(place);
        self.leaving.push(std::mem::replace(&mut self.workers[place], successor).1);
        self.leaving.retain_mut(|worker| worker.status().is_none());
    }

    fn freeze_a_worker(&mut self, journal: &Journal) {
        let (id, worker) = &self.workers[self.random.usize(..WORKERS)];
        let from = journal.now();
        worker.freeze();
        pause(&mut self.random, 1000..=2500);
        worker.thaw();
        journal.about(*id).fault_since(FaultKind::Stall, from);
    }

    fn break_connections(&mut self, journal: &Journal, kind: FaultKind) {
        let place = self.random.usize(..=WORKERS);
        let (proxy, from) = (&self.proxies[place], journal.now());
        match kind {
            FaultKind::Swallow => proxy.swallow(),
            FaultKind::LostReply => proxy.drop_replies(),
            _ => proxy.refuse(),
        }
        pause(&mut self.random, 0..=2000);
        proxy.heal();
        // Otherwise the connections that lost bytes stay silent, and it is up to dq to notice.
        if self.random.bool() {
            proxy.cut();
        }
        journal.about(self.workers.get(place).map_or(PRODUCER, |(id, _)| *id)).fault_since(kind, from);
    }

    /// Whichever worker claims a large message gets only the start of the reply. That connection stays open and silent
    /// until a later fault closes it.
    pub(super) fn stall_a_reply(&self, load: &Load) {
        let (proxies, from) = (&self.proxies[..WORKERS], load.journal().now());
        let stalled = || proxies.iter().map(Proxy::stalled).collect::<Vec<_>>();
        let before = stalled();
        proxies.iter().for_each(|proxy| proxy.stall_replies_after(ORDINARY_REPLY));
        load.send_large().unwrap();
        wait_until("a reply has stalled", || stalled() != before);
        proxies.iter().for_each(Proxy::heal);
        for (((id, _), before), after) in self.workers.iter().zip(before).zip(stalled()) {
            if after > before {
                load.journal().about(*id).fault_since(FaultKind::StalledReply, from);
            }
        }
    }

    pub(super) fn stop(mut self) -> anyhow::Result<()> {
        self.dropouts.extend(self.workers.iter_mut().filter_map(|(id, worker)| worker.status().map(|_| *id)));
        ensure!(self.dropouts.is_empty(), "the workers {:?} ended by themselves", self.dropouts);
        Ok(())
    }
}

fn pause(random: &mut Rng, millis: RangeInclusive<u64>) {
    sleep(Duration::from_millis(random.u64(millis)));
}
