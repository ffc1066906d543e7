//! A worker process, as a test sees it.

use std::io::{PipeWriter, Write};
use std::process::Command;
use std::time::Duration;

use dq_harness::{Process, Proxy};
use dq_system_tests::{Event, Order, Plan, Report, Run, Verdict};

pub(crate) struct Launch(Plan);

impl Launch {
    pub(super) fn new(url: &str, namespace: &str) -> Self {
        Self(Plan { url: url.to_owned(), namespace: namespace.to_owned(), ..Plan::default() })
    }

    pub(crate) fn set(mut self, setting: &str, value: impl Into<serde_json::Value>) -> Self {
        self.0.settings.insert(setting.to_owned(), value.into());
        self
    }

    pub(crate) fn time(self, setting: &str, time: Duration) -> Self {
        self.set(setting, format!("{}ms", time.as_millis()))
    }

    pub(crate) fn with(mut self, change: impl FnOnce(&mut Plan)) -> Self {
        change(&mut self.0);
        self
    }

    pub(crate) fn through(self, proxy: &Proxy, server_port: u16) -> Self {
        self.with(|plan| {
            plan.url = plan.url.replace(&format!(":{server_port}"), &format!(":{}", proxy.port()))
        })
    }

    /// Starts the process, and waits until its worker is in the node list.
    pub(crate) fn start(self) -> WorkerProcess {
        let mut worker = self.spawn();
        worker.wait_for(|event| *event == Event::Ready);
        worker
    }

    /// For a process that may die before it is ready.
    pub(crate) fn spawn(self) -> WorkerProcess {
        let (input, orders) = std::io::pipe().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_test-worker"));
        // An abort may leave a core file where it ran.
        command.current_dir(env!("CARGO_TARGET_TMPDIR"));
        command.arg(serde_json::to_string(&self.0).unwrap()).stdin(input);
        WorkerProcess { process: Process::spawn(&mut command), orders, events: Vec::new() }
    }
}

/// Its methods block, so tests that use it run on more than one thread.
pub(crate) struct WorkerProcess {
    pub process: Process,
    orders: PipeWriter,
    events: Vec<Event>,
}

impl WorkerProcess {
    pub(crate) fn order(&mut self, order: &Order) {
        writeln!(self.orders, "{}", serde_json::to_string(order).unwrap()).unwrap();
    }

    pub(crate) fn finish(&mut self, id: &str, verdict: Verdict) {
        self.order(&Order::Finish(id.to_owned(), verdict));
    }

    /// `None` once the process has ended.
    #[track_caller]
    fn next_event(&mut self) -> Option<&Event> {
        let line = self.process.next_line()?;
        self.events.push(serde_json::from_str(&line).unwrap());
        self.events.last()
    }

    /// Waits for such an event, unless there has been one.
    #[track_caller]
    pub(crate) fn wait_for(&mut self, wanted: impl Fn(&Event) -> bool) -> Event {
        if let Some(event) = self.events.iter().find(|event| wanted(event)) {
            return event.clone();
        }
        while let Some(event) = self.next_event() {
            if wanted(event) {
                return event.clone();
            }
        }
        panic!("the worker ended after {:?}", self.events)
    }

    /// The first delivery of `id` to this process.
    #[track_caller]
    pub(crate) fn wait_for_run(&mut self, id: &str) -> Run {
        match self.wait_for(|event| matches!(event, Event::Started(run) if run.id == id)) {
            Event::Started(run) => run,
            _ => unreachable!(),
        }
    }

    #[track_caller]
    pub(crate) fn report(&mut self) -> Report {
        self.order(&Order::Report);
        loop {
            if let Event::Report(report) = self.next_event().expect("the worker has ended") {
                return *report;
            }
        }
    }

    #[track_caller]
    pub(crate) fn wait_for_report(&mut self, what: &str, wanted: impl Fn(Report) -> bool) {
        dq_harness::wait_until(what, || wanted(self.report()));
    }

    /// Shuts the worker down, which waits for the store to answer all that it has in flight.
    #[track_caller]
    pub(crate) fn stop(&mut self) -> Report {
        self.order(&Order::Stop);
        self.wait_until_stopped().0
    }

    /// Its last report, and how many settlements its shutdown left unconfirmed.
    #[track_caller]
    pub(crate) fn wait_until_stopped(&mut self) -> (Report, u64) {
        let stopped = self.wait_for(|event| matches!(event, Event::Stopped { .. }));
        let Event::Stopped { report, unconfirmed } = stopped else { unreachable!() };
        assert!(self.process.wait().success());
        (report, unconfirmed)
    }

    /// Everything that the process has said up to this moment.
    pub(crate) fn events(&mut self) -> &[Event] {
        if self.process.status().is_none() {
            self.report();
        } else {
            while self.next_event().is_some() {}
        }
        &self.events
    }

    /// Every delivery that it has started up to this moment.
    pub(crate) fn runs(&mut self) -> Vec<Run> {
        let run = |event: &Event| if let Event::Started(run) = event { Some(run.clone()) } else { None };
        self.events().iter().filter_map(run).collect()
    }
}
