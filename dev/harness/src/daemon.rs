//! What all servers share: a process on a port, which can be killed and started again.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::scratch::Scratch;
use crate::{Process, free_port, wait_until};

const ATTEMPTS: u32 = 8;

/// How to start one kind of server.
pub(crate) trait Recipe {
    fn command(&self, scratch: &Scratch, port: u16) -> Command;

    /// What the server logs once it serves. A connection could not tell it from another process on the same port.
    fn ready_line(&self) -> &'static str;
}

#[derive(Debug)]
pub(crate) struct Daemon<R> {
    // Declared first, so that the server is dead before its directory goes.
    pub(crate) process: Process,
    pub(crate) scratch: Scratch,
    pub(crate) recipe: R,
    pub(crate) port: u16,
}

impl<R: Recipe> Daemon<R> {
    pub(crate) fn start(scratch: Scratch, recipe: R) -> Self {
        let (process, port) = launch(&scratch, &recipe, free_port);
        Self { process, scratch, recipe, port }
    }

    pub(crate) fn restart(&mut self) {
        self.process.kill();
        (self.process, _) = launch(&self.scratch, &self.recipe, || self.port);
    }

    pub(crate) fn log(&self) -> String {
        read_log(&self.scratch)
    }
}

fn launch(scratch: &Scratch, recipe: &impl Recipe, port: impl Fn() -> u16) -> (Process, u16) {
    let mut attempt = 0;
    loop {
        let port = port();
        let log = File::create(scratch.path("log")).expect("cannot create the server's log");
        let errors = log.try_clone().expect("cannot share the server's log");
        let mut command = recipe.command(scratch, port);
        let mut process = Process::spawn_as_is(command.stdin(Stdio::null()).stdout(log).stderr(errors));
        wait_until(&format!("{command:?} is ready"), || {
            process.status().is_some() || read_log(scratch).contains(recipe.ready_line())
        });
        if process.status().is_none() {
            return (process, port);
        }
        // Someone took the port first, or the children of a killed Postgres still hold its memory.
        let log = read_log(scratch);
        attempt += 1;
        assert!(log.contains(" in use") && attempt < ATTEMPTS, "{command:?} did not start:\n{log}");
        std::thread::sleep(Duration::from_millis(25 << attempt));
    }
}

fn read_log(scratch: &Scratch) -> String {
    String::from_utf8_lossy(&fs::read(scratch.path("log")).unwrap_or_default()).into_owned()
}
