//! Running one release of the command.

use std::env;
use std::fs;
use std::process::{Command, Stdio};

use dq_harness::Process;
use serde_json::Value;
use tempfile::NamedTempFile;

pub(crate) struct Dq {
    pub name: &'static str,
    program: String,
    url: String,
    namespace: String,
}

impl Dq {
    pub(crate) fn old_and_new(url: &str, namespace: &str) -> (Self, Self) {
        let dq = |name, variable| Self {
            name,
            program: env::var(variable).unwrap_or_else(|_| panic!("{variable} must name a dq program")),
            url: url.into(),
            namespace: namespace.into(),
        };
        (dq("old", "DQ_TEST_OLD"), dq("new", "DQ_TEST_NEW"))
    }

    /// Spaces divide the arguments, except between single quotes.
    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.args(["--json", "--url", &self.url, "--namespace", &self.namespace]);
        command.env("DQ_LOG", "warn");
        for (place, part) in arguments.split('\'').enumerate() {
            if place % 2 == 1 {
                command.arg(part)
            } else {
                command.args(part.split_whitespace())
            };
        }
        command
    }

    /// Runs a command that must succeed, and gives the objects that it printed.
    #[track_caller]
    pub(crate) fn run(&self, arguments: &str) -> Vec<Value> {
        let output = self.command(arguments).output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{} dq {arguments}: {}\n{log}", self.name, output.status);
        String::from_utf8(output.stdout).unwrap().lines().map(parse).collect()
    }

    /// Runs a command that must fail and print nothing, and gives its log.
    #[track_caller]
    pub(crate) fn refusal(&self, arguments: &str) -> String {
        let output = self.command(arguments).output().unwrap();
        assert!(
            !output.status.success() && output.stdout.is_empty(),
            "{} dq {arguments}: {output:?}",
            self.name
        );
        String::from_utf8(output.stderr).unwrap()
    }

    /// Runs a command that prints one object.
    #[track_caller]
    pub(crate) fn one(&self, arguments: &str) -> Value {
        let mut objects = self.run(arguments);
        assert_eq!(objects.len(), 1, "{} dq {arguments}: {objects:?}", self.name);
        objects.remove(0)
    }

    pub(crate) fn spawn(&self, arguments: &str, input: impl Into<Stdio>) -> Running {
        let log = NamedTempFile::new().unwrap();
        let process = Process::spawn(self.command(arguments).stdin(input).stderr(log.reopen().unwrap()));
        Running { title: format!("{} dq {arguments}", self.name), process, log }
    }
}

/// A command that must succeed without a warning. dq repeats a refused call, so only its log may show the refusal.
pub(crate) struct Running {
    title: String,
    process: Process,
    log: NamedTempFile,
}

impl Running {
    /// What it has printed since the last call.
    pub(crate) fn new_objects(&mut self) -> Vec<Value> {
        if let Some(status) = self.process.status() {
            panic!("{} ended too soon: {status}\n{}", self.title, self.log());
        }
        self.process.new_lines().iter().map(|line| parse(line)).collect()
    }

    pub(crate) fn stop(self) -> Vec<Value> {
        self.process.signal("TERM");
        self.wait()
    }

    /// For a listener that is expected to warn, and that may be ending by itself.
    pub(crate) fn stop_despite_warnings(mut self) -> Vec<Value> {
        self.process.signal("TERM");
        let status = self.process.wait();
        assert!(status.success(), "{}: {status}\n{}", self.title, self.log());
        std::iter::from_fn(|| self.process.next_line()).map(|line| parse(&line)).collect()
    }

    /// Waits for its end, and gives the rest of what it printed.
    pub(crate) fn wait(mut self) -> Vec<Value> {
        let (status, log) = (self.process.wait(), self.log());
        assert!(status.success() && log.is_empty(), "{}: {status}\n{log}", self.title);
        std::iter::from_fn(|| self.process.next_line()).map(|line| parse(&line)).collect()
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }
}

fn parse(line: &str) -> Value {
    serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"))
}

/// Runs a command that only looks with both releases, and gives the old one's answer. They must agree on every field that
/// the old one prints.
#[track_caller]
pub(crate) fn seen_by_both(first: &Dq, second: &Dq, arguments: &str) -> Vec<Value> {
    let (old, new) = if first.name == "old" { (first, second) } else { (second, first) };
    loop {
        let (before, newer, after) = (old.run(arguments), new.run(arguments), old.run(arguments));
        // A message may have fallen due in between.
        if before == after {
            assert_eq!(before.len(), newer.len(), "dq {arguments}");
            for (old, new) in before.iter().zip(&newer) {
                let agrees =
                    old.as_object().unwrap().iter().all(|(field, value)| new.get(field) == Some(value));
                assert!(agrees, "dq {arguments}\nold: {old}\nnew: {new}");
            }
            return before;
        }
    }
}
