//! dq's benchmark: runs one scenario through the public API, and prints one JSON line.
//!
//! This process only coordinates and measures. The producer and each worker are processes of their own (`driver`),
//! except on the memory store, where one process is both.

mod checks;
mod driver;
mod options;
mod process;
mod protocol;
mod scenarios;
mod server;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::Parser;
use serde_json::{Map, Value, json};
use tokio::signal::unix::{SignalKind, signal};

use crate::options::{Command, Options, Scenario};
use crate::server::Server;

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let (scenario, options) = match Command::parse() {
        Command::Enqueue(options) => (Scenario::Enqueue, options),
        Command::EnqueueBulk(options) => (Scenario::EnqueueBulk, options),
        Command::Drain(options) => (Scenario::Drain, options),
        Command::Lateness(options) => (Scenario::Lateness, options),
        Command::Footprint(options) => (Scenario::Footprint, options),
        Command::Cancel(options) => (Scenario::Cancel, options),
        Command::Gap(options) => (Scenario::Gap, options.for_gap()),
        Command::RateLimit(options) => (Scenario::RateLimit, options.for_rate_limit()),
        Command::Driver { setup } => {
            return driver::serve(serde_json::from_str(&setup)?).await.map(|()| ExitCode::SUCCESS);
        }
    };
    let mut line = Map::new();
    extend(
        &mut line,
        json!({ "peer": "dq", "version": env!("CARGO_PKG_VERSION"), "scenario": scenario, "ok": true }),
    );
    line.insert("config".into(), options.config().into());
    if let Some(groups) = options.groups {
        extend(&mut line, json!({ "groups": groups, "work_ms": options.work.unwrap_or(0) }));
    }
    if let Err(error) = measure(scenario, &options, &mut line).await {
        extend(&mut line, json!({ "ok": false, "error": format!("{error:#}") }));
    }
    let ok = line["ok"] == true;
    println!("{}", Value::from(line));
    Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn measure(scenario: Scenario, options: &Options, line: &mut Map<String, Value>) -> Result<()> {
    options.settings()?.check()?;
    let server = Server::open(&options.url, options.namespace.as_deref()).await?;
    let limit = Duration::from_secs_f64(3.0 * options.timeout + 30.0 + options.secs.unwrap_or(0.0));
    let figures = async {
        line.insert("server".into(), server.version().await?.into());
        scenarios::run(scenario, options, &server).await
    };
    let figures = tokio::select! {
        figures = figures => figures,
        () = tokio::time::sleep(limit) => Err(anyhow!("timed out")),
        _ = interruption() => Err(anyhow!("interrupted")),
    };
    let cleaned = if options.namespace.is_none() { server.clean_up().await } else { Ok(()) };
    extend(line, figures?);
    cleaned
}

async fn interruption() -> Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}

/// Adds the fields of one JSON object to another.
fn extend(line: &mut Map<String, Value>, more: Value) {
    if let Value::Object(more) = more {
        line.extend(more);
    }
}
