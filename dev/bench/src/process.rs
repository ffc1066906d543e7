//! A driver process, as the main process sees it, and what Linux knows of any process.

use std::process::Stdio;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::Mutex;

use crate::protocol::{Request, Setup};

/// It is killed when this is dropped.
pub(crate) struct Driver {
    child: Child,
    pipes: Mutex<(ChildStdin, Lines<BufReader<ChildStdout>>)>,
}

impl Driver {
    pub(crate) async fn start(setup: &Setup) -> Result<Self> {
        let mut child = Command::new(std::env::current_exe()?)
            .args(["driver", &serde_json::to_string(setup)?])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let (input, output) =
            child.stdin.take().zip(child.stdout.take()).context("the driver has no pipes")?;
        let mut lines = BufReader::new(output).lines();
        lines.next_line().await?.context("the driver exited before it was ready")?;
        Ok(Self { child, pipes: Mutex::new((input, lines)) })
    }

    pub(crate) async fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        let (input, lines) = &mut *self.pipes.lock().await;
        input.write_all((serde_json::to_string(&request)? + "\n").as_bytes()).await?;
        Ok(serde_json::from_str(&lines.next_line().await?.context("the driver exited")?)?)
    }

    pub(crate) fn cpu_secs(&self) -> f64 {
        self.child.id().and_then(|pid| cpu_secs(pid.cast_signed())).unwrap_or(0.0)
    }

    /// A size from `/proc/PID/status`, such as `VmRSS`, in bytes.
    pub(crate) fn memory(&self, field: &str) -> Result<i64> {
        let status = std::fs::read_to_string(format!(
            "/proc/{}/status",
            self.child.id().context("the driver exited")?
        ))?;
        let line = status.lines().find_map(|line| line.strip_prefix(field)).context("no such field")?;
        Ok(line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<i64>()? * 1024)
    }
}

/// The CPU time of a process on this machine, in seconds: that of its present threads.
pub(crate) fn cpu_secs(pid: i32) -> Option<f64> {
    let nanos = std::fs::read_dir(format!("/proc/{pid}/task")).ok()?.filter_map(|thread| {
        let figures = std::fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()?;
        figures.split(' ').next()?.parse::<f64>().ok()
    });
    Some(nanos.sum::<f64>() / 1e9)
}
