//! A worker process of the ledger, and those that replace it.

use std::io::{PipeWriter, Write};
use std::process::Command;
use std::time::{Duration, Instant};

use dq_harness::Process;
use dq_system_tests::ledger::{Kind, Order, Plan, Point, Report};

/// Its methods block.
pub(super) struct LedgerWorker {
    plan: Plan,
    process: Process,
    orders: PipeWriter,
    reports: Vec<Report>,
}

impl LedgerWorker {
    pub(super) fn start(plan: &Plan) -> Self {
        let (input, orders) = std::io::pipe().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_ledger-worker"));
        command.arg(serde_json::to_string(plan).unwrap()).stdin(input);
        Self { plan: plan.clone(), process: Process::spawn(&mut command), orders, reports: Vec::new() }
    }

    /// Returns once a handler is held.
    pub(super) fn hold(&mut self, kind: Kind, point: Point) {
        self.order(Order::Hold(kind, point));
        let began = Instant::now();
        while *self.next_report().expect("the worker has ended") != Report::Held {
            assert!(began.elapsed() < Duration::from_secs(90), "no {kind:?} handler reached {point:?}");
        }
    }

    pub(super) fn release(&mut self) {
        self.order(Order::Release);
    }

    pub(super) fn while_frozen(&self, wait: impl FnOnce()) {
        self.process.freeze();
        wait();
        self.process.thaw();
    }

    /// Kills the process, and starts another.
    pub(super) fn replace(&mut self) {
        let successor = Self::start(&self.plan);
        self.reports = std::mem::replace(self, successor).end();
    }

    /// Kills the process, and gives all that it and its predecessors reported.
    pub(super) fn end(mut self) -> Vec<Report> {
        self.process.kill();
        while self.next_report().is_some() {}
        self.reports
    }

    fn order(&mut self, order: Order) {
        writeln!(self.orders, "{}", serde_json::to_string(&order).unwrap()).unwrap();
    }

    fn next_report(&mut self) -> Option<&Report> {
        self.reports.push(serde_json::from_str(&self.process.next_line()?).unwrap());
        self.reports.last()
    }
}
