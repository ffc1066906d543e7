//! The command line.

use std::str::FromStr;

use anyhow::{Context, Result};
use dq_core::Settings;
use serde_json::{Map, Value};

/// Measures dq in one scenario, and prints one JSON line. Exits with 0 if it is `ok`, 1 if not, 2 on misuse.
#[derive(Debug, clap::Parser)]
#[command(subcommand_value_name = "SCENARIO", subcommand_help_heading = "Scenarios")]
pub(crate) enum Command {
    /// 64 producers on one client, each awaiting one message at a time [--secs 3 --n 1000000]
    Enqueue(Options),
    /// One producer, 1,000 messages a call [--secs 3 --n 1000000]
    EnqueueBulk(Options),
    /// From starting a worker until a backlog is acknowledged [--n 100000]
    Drain(Options),
    /// Handler start minus due time, under a steady load [--rate 1000 --secs 10 --batch 1 --seed 1]
    Lateness(Options),
    /// Bytes per waiting message, and an idle worker's calls [--n 100000 --secs 5]
    Footprint(Options),
    /// Cancelling 2,000 ids, one at a time, spread over the waiting messages [--n 100000]
    Cancel(Options),
    #[command(hide = true)]
    Driver { setup: String },
}

#[derive(Clone, Copy, Debug, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Scenario {
    Enqueue,
    EnqueueBulk,
    Drain,
    Lateness,
    Footprint,
    Cancel,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// redis://…, postgres://… (a superuser), or - for the memory store
    pub url: String,
    /// Messages
    #[arg(long, value_parser = positive::<usize>)]
    pub n: Option<usize>,
    /// Seconds to measure for
    #[arg(long, value_parser = seconds)]
    pub secs: Option<f64>,
    /// Messages sent a second
    #[arg(long, default_value = "1000", value_parser = positive::<u32>)]
    pub rate: u32,
    /// Messages per call
    #[arg(long, default_value = "1", value_parser = positive::<usize>)]
    pub batch: usize,
    /// Of the delays
    #[arg(long, default_value = "1", value_parser = positive::<u32>)]
    pub seed: u32,
    /// Seconds allowed for loading, and again for delivery
    #[arg(long, default_value = "30", value_parser = seconds)]
    pub timeout: f64,
    /// Worker processes
    #[arg(long, default_value = "1", value_parser = positive::<usize>)]
    pub workers: usize,
    /// The workers' balancer, such as round-robin
    #[arg(long)]
    pub balancer: Option<String>,
    /// Messages due in an hour to store first
    #[arg(long, default_value = "0")]
    pub pending: usize,
    /// Further topics, all empty, that each worker serves
    #[arg(long, default_value = "0")]
    pub idle_topics: usize,
    /// In `lateness` on Postgres: hold a snapshot open for this many seconds, from a fifth of the way in
    #[arg(long, value_parser = seconds)]
    pub snapshot: Option<f64>,
    /// Any of dq's settings; the only one that differs from its default is concurrency=1000
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    pub set: Vec<(String, Value)>,
}

impl Options {
    pub(crate) fn config(&self) -> Map<String, Value> {
        let mut config = Map::from_iter([("concurrency".to_owned(), 1000.into())]);
        config.extend(self.balancer.iter().map(|name| ("balancer".to_owned(), name.as_str().into())));
        config.extend(self.set.iter().cloned());
        config
    }

    pub(crate) fn settings(&self) -> Result<Settings> {
        serde_json::from_value(self.config().into()).context("bad setting")
    }
}

fn positive<T: FromStr + PartialOrd + Default>(text: &str) -> Result<T, &'static str> {
    text.parse().ok().filter(|number| *number > T::default()).ok_or("it must be a number above 0")
}

fn seconds(text: &str) -> Result<f64, &'static str> {
    positive(text).and_then(|secs: f64| if secs <= 86_400.0 { Ok(secs) } else { Err("the limit is 86400") })
}

fn setting(text: &str) -> Result<(String, Value), &'static str> {
    let (key, value) = text.split_once('=').ok_or("it must be KEY=VALUE")?;
    Ok((key.to_owned(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}
