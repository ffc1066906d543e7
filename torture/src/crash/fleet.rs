//! The server, the proxies and the worker processes, and what befalls them.

use std::process::Command;
use std::thread::sleep;
use std::time::Instant;

use anyhow::ensure;
use dq_harness::{Process, Proxy};
use fastrand::Rng;

use super::server::Server;
use super::{Crash, PRODUCER};
use crate::history::{FaultKind, ProcessId};
use crate::journal::{FOR_GOOD, Journal};
use crate::workload::millis;

const WORKERS: usize = 3;

pub(super) struct Fleet<'a> {
    crash: &'a Crash<'a>,
    journal: Journal,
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
    pub(super) fn start(crash: &'a Crash<'a>, journal: Journal, random: Rng) -> Self {
        let server = Server::start(crash.backend);
        let proxies = (0..=WORKERS).map(|_| Proxy::to(server.port())).collect();
        let (workers, leaving, dropouts) = Default::default();
        Self { crash, journal, random, workers, leaving, started: PRODUCER, dropouts, proxies, server }
    }

    pub(super) fn server_port(&self) -> u16 {
        self.server.port()
    }

    pub(super) fn producer_port(&self) -> u16 {
        self.proxies[WORKERS].port()
    }

    pub(super) fn start_workers(&mut self) {
        self.workers = (0..WORKERS).map(|place| self.spawn(place)).collect();
    }

    fn spawn(&mut self, place: usize) -> (ProcessId, Process) {
        self.started += 1;
        let mut command = Command::new(self.crash.program);
        command.args(["work", self.crash.backend.name()]).env("RUST_LIB_BACKTRACE", "0");
        let numbers = [self.proxies[place].port().into(), self.started.into(), self.random.u64(..)];
        let mut worker =
            Process::spawn(command.args(numbers.map(|n| n.to_string())).arg(self.crash.directory));
        worker.wait_for_line("ready");
        (self.started, worker)
    }

    /// Strikes once with each kind of fault, in a random order, unless `end` comes first.
    pub(super) fn suffer_each_fault(&mut self, end: Option<Instant>) {
        use FaultKind::{Cut, Kill, LostReply, ServerRestart, Shutdown, Stall, Swallow};
        let mut kinds = [Kill, Kill, Shutdown, Stall, ServerRestart, Cut, Swallow, LostReply];
        self.random.shuffle(&mut kinds);
        for kind in kinds.into_iter().take_while(|_| end.is_none_or(|end| Instant::now() < end)) {
            sleep(millis(&mut self.random, 100..=1000));
            match kind {
                Kill | Shutdown => self.replace_a_worker(kind),
                Stall => self.freeze_a_worker(),
                ServerRestart => {
                    let from = self.journal.now();
                    self.server.kill_and_restart();
                    self.journal.fault_since(kind, from);
                }
                _ => self.break_connections(kind),
            }
        }
    }

    fn replace_a_worker(&mut self, kind: FaultKind) {
        let place = self.random.usize(..WORKERS);
        let (id, worker) = &mut self.workers[place];
        self.journal.about(*id).fault(kind, FOR_GOOD);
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

    fn freeze_a_worker(&mut self) {
        let (id, worker) = &self.workers[self.random.usize(..WORKERS)];
        let from = self.journal.now();
        worker.freeze();
        sleep(millis(&mut self.random, 1000..=2500));
        worker.thaw();
        self.journal.about(*id).fault_since(FaultKind::Stall, from);
    }

    fn break_connections(&mut self, kind: FaultKind) {
        let place = self.random.usize(..=WORKERS);
        let (proxy, from) = (&self.proxies[place], self.journal.now());
        match kind {
            FaultKind::Swallow => proxy.swallow(),
            FaultKind::LostReply => proxy.drop_replies(),
            _ => proxy.refuse(),
        }
        sleep(millis(&mut self.random, 0..=2000));
        proxy.heal();
        // Otherwise the connections that lost bytes stay silent, and it is up to dq to notice.
        if self.random.bool() {
            proxy.cut();
        }
        self.journal.about(self.workers.get(place).map_or(PRODUCER, |(id, _)| *id)).fault_since(kind, from);
    }

    pub(super) fn stop(mut self) -> anyhow::Result<()> {
        self.dropouts.extend(self.workers.iter_mut().filter_map(|(id, worker)| worker.status().map(|_| *id)));
        ensure!(self.dropouts.is_empty(), "the workers {:?} ended by themselves", self.dropouts);
        Ok(())
    }
}
