//! Running the binary in a namespace of its own.

use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use dq_harness::Process;
use serde_json::Value;
use tempfile::TempDir;

/// 2100-01-01T00:00:00Z.
pub(crate) const FAR_MS: u64 = 4_102_444_800_000;

/// Makes a test of each function on Redis, and another on Postgres.
macro_rules! on_both_stores {
    ($($case:ident),* $(,)?) => {
        mod redis {
            $(#[test] fn $case() { super::$case(crate::support::Dq::at(dq_harness::redis_url())) })*
        }
        mod postgres {
            $(#[test] fn $case() { super::$case(crate::support::Dq::at(dq_harness::postgres_url())) })*
        }
    };
}
pub(crate) use on_both_stores;

/// Arguments are given as a line that is split at spaces, and a list of those that contain any.
pub(crate) struct Dq {
    pub url: String,
    pub namespace: String,
    folder: TempDir,
}

impl Dq {
    pub(crate) fn at(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            namespace: dq_harness::unique_name("cli"),
            folder: tempfile::tempdir().unwrap(),
        }
    }

    /// A file in the directory where the commands run.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub(crate) fn command(&self, line: &str, more: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_dq"));
        command.env("DQ_URL", &self.url).env("DQ_NAMESPACE", &self.namespace).env_remove("DQ_LOG");
        command.current_dir(self.folder.path()).args(line.split_whitespace()).args(more).stdin(Stdio::null());
        command
    }

    pub(crate) fn run(&self, line: &str) -> Ran {
        self.run_with(line, &[])
    }

    pub(crate) fn run_with(&self, line: &str, more: &[&str]) -> Ran {
        Ran::of(&mut self.command(line, more))
    }

    pub(crate) fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> Ran {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input.as_ref()).unwrap();
        file.rewind().unwrap();
        Ran::of(self.command(line, &[]).stdin(file))
    }

    pub(crate) fn spawn(&self, line: &str, more: &[&str]) -> Process {
        Process::spawn(&mut self.command(line, more))
    }

    /// The objects of a command that succeeds.
    #[track_caller]
    pub(crate) fn all(&self, line: &str) -> Vec<Value> {
        self.run(&format!("--json {line}")).exits(0).objects()
    }

    #[track_caller]
    pub(crate) fn one(&self, line: &str) -> Value {
        let [object] = self.all(line).try_into().unwrap();
        object
    }

    /// Waiting, due, running and parked.
    pub(crate) fn counts(&self, topic: &str) -> [u64; 4] {
        let stats = self.one(&format!("stats {topic}"));
        ["waiting", "due", "running", "parked"].map(|name| stats[name].as_u64().unwrap())
    }

    /// Sends `count` messages that are due now, with ids from 0.
    pub(crate) fn fill(&self, topic: &str, count: usize, payload: &str) {
        let lines: String =
            (0..count).map(|id| format!("{{\"id\":{id},\"payload\":\"{payload}\"}}\n")).collect();
        self.feed(&format!("import {topic} -"), lines).exits(0);
    }
}

#[derive(Debug)]
pub(crate) struct Ran {
    code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ran {
    /// Through `Process`, so that a command that hangs fails its test.
    pub(crate) fn of(command: &mut Command) -> Self {
        let errors = tempfile::NamedTempFile::new().unwrap();
        let mut process = Process::spawn(command.stderr(errors.reopen().unwrap()));
        let out = std::iter::from_fn(|| process.next_line()).map(|line| line + "\n").collect();
        Self { code: process.wait().code(), out, err: std::fs::read_to_string(errors.path()).unwrap() }
    }

    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:?}");
        self
    }

    #[track_caller]
    pub(crate) fn prints(self, text: &str) -> Self {
        assert!(self.out.contains(text), "no {text:?} in {self:?}");
        self
    }

    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(self.err.contains(text), "no {text:?} in {self:?}");
        self
    }

    /// Every line has at most 80 characters.
    #[track_caller]
    pub(crate) fn fits(self) -> Self {
        assert!(self.out.lines().all(|line| line.chars().count() <= 80), "too wide:\n{}", self.out);
        self
    }

    pub(crate) fn objects(&self) -> Vec<Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// One field of each object, as an array.
pub(crate) fn column(objects: &[Value], name: &str) -> Value {
    objects
        .iter()
        .map(|object| object.get(name).unwrap_or_else(|| panic!("no {name} in {object}")).clone())
        .collect()
}

/// Some fields of one object, as an array.
pub(crate) fn fields(object: &Value, names: &str) -> Value {
    names.split(' ').map(|name| column(std::slice::from_ref(object), name)[0].clone()).collect()
}

pub(crate) fn fixture(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)).unwrap()
}

/// A text as editors and shells save it.
pub(crate) fn saved_forms(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    vec![
        ("plain", text.into()),
        ("bom", format!("\u{feff}{text}").into()),
        ("crlf", text.replace('\n', "\r\n").into()),
        ("blank-lines", format!("\n{}", text.replace('\n', "\n\n  \n")).into()),
        ("no-last-newline", text.trim_end().into()),
        ("utf-16", windows.encode_utf16().flat_map(u16::to_le_bytes).collect()),
    ]
}
