//! A child process that never outlives its test.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};

use crate::programs::run;
use crate::wait::{PATIENCE, wait_until};
use crate::watchdog::Watchdog;

/// Postgres puts each child in a session of its own, so they are found by parent and not by group. The parent
/// is stopped first, so that it starts no more.
const KILL_WITH_CHILDREN: &str = r#"
kill -STOP "$1" || exit
kill -KILL $(cat /proc/"$1"/task/*/children || pgrep -P "$1") "$1"
"#;

/// A child process that is killed, with its own children, on drop or when the test process ends.
///
/// ```
/// use std::process::Command;
///
/// let mut worker = dq_harness::Process::spawn(Command::new("sh").args(["-c", "echo ready; sleep 600"]));
/// worker.wait_for_line("ready");
/// worker.kill();
/// assert_eq!(worker.next_line(), None);
/// ```
#[derive(Debug)]
pub struct Process {
    child: Child,
    /// Gone once the child is reaped, when its id may come to mean another process.
    watchdog: Option<Watchdog>,
    /// The lock only makes the type `Sync`.
    lines: Mutex<Receiver<String>>,
}

impl Process {
    /// Starts `command`, and collects the lines of its standard output.
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_as_is(command.stdout(Stdio::piped()))
    }

    pub(crate) fn spawn_as_is(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        let watchdog = Some(Watchdog::new(KILL_WITH_CHILDREN, child.id().to_string()));
        let (sender, lines) = mpsc::channel();
        if let Some(output) = child.stdout.take() {
            std::thread::spawn(move || {
                let mut lines = BufReader::new(output).split(b'\n').map_while(Result::ok);
                lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
            });
        }
        Self { child, watchdog, lines: Mutex::new(lines) }
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Waits for the next line of output. `None` means that the output has ended.
    #[track_caller]
    pub fn next_line(&mut self) -> Option<String> {
        match self.lines().recv_timeout(PATIENCE) {
            Ok(line) => Some(line),
            Err(RecvTimeoutError::Disconnected) => None,
            Err(RecvTimeoutError::Timeout) => panic!("gave up waiting for a line from process {}", self.id()),
        }
    }

    /// Skips output up to the first line that contains `text`, and returns that line.
    #[track_caller]
    pub fn wait_for_line(&mut self, text: &str) -> String {
        while let Some(line) = self.next_line() {
            if line.contains(text) {
                return line;
            }
        }
        panic!("process {} ended without printing {text:?}", self.id())
    }

    /// The lines that have arrived and were not read yet. Never waits.
    pub fn new_lines(&mut self) -> Vec<String> {
        self.lines().try_iter().collect()
    }

    fn lines(&mut self) -> &Receiver<String> {
        self.lines.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sends a signal by name, such as `TERM` or `INT`.
    #[track_caller]
    pub fn signal(&self, name: &str) {
        assert!(self.watchdog.is_some(), "process {} has ended", self.id());
        run(Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, &self.id().to_string()]));
    }

    /// Stops the process with `SIGSTOP`, with its connections left open.
    pub fn freeze(&self) {
        self.signal("STOP");
    }

    /// Lets a frozen process carry on.
    pub fn thaw(&self) {
        self.signal("CONT");
    }

    /// Sends `SIGKILL` to the process and its children, and waits for it to end.
    pub fn kill(&mut self) {
        self.watchdog = None;
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// How the process ended, if it has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().expect("cannot ask after a child process")?;
        if let Some(watchdog) = self.watchdog.take() {
            watchdog.dismiss();
        }
        Some(status)
    }

    /// Waits for the process to end by itself.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_until("the process has ended", || self.status().is_some());
        self.status().expect("the process has ended")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
