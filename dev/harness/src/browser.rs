//! A WebDriver server for headless Chromium.

use std::process::Command;

use crate::daemon::{Daemon, Recipe};
use crate::programs;
use crate::scratch::Scratch;

/// A `chromedriver` on 127.0.0.1. Its browsers end with it.
#[derive(Debug)]
pub struct ChromeDriver(Daemon<Driver>);

#[derive(Debug)]
struct Driver;

impl Recipe for Driver {
    fn command(&self, scratch: &Scratch, port: u16) -> Command {
        let mut command = scratch.command(programs::chromedriver());
        // Profiles and crash reports then go with the scratch directory.
        command.arg(format!("--port={port}")).env("HOME", scratch.path("")).env("TMPDIR", scratch.path(""));
        command
    }

    fn ready_line(&self) -> &'static str {
        "started successfully"
    }
}

impl ChromeDriver {
    /// Starts one.
    pub fn start() -> Self {
        Self(Daemon::start(Scratch::new("chrome"), Driver))
    }

    /// Its address.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.0.port)
    }

    /// Arguments for a browser with no window, which calls no host but this one.
    pub fn browser_arguments() -> Vec<&'static str> {
        let mut arguments = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-dev-shm-usage",
            "--disable-sync",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        // Chromium's sandbox refuses to run as root.
        arguments.extend((programs::run(Command::new("id").arg("-u")) == "0").then_some("--no-sandbox"));
        arguments
    }
}
