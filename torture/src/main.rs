//! The command behind `scripts/simulate` and `scripts/crash`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use dq_torture::check::{Violation, check};
use dq_torture::crash::{Backend, Crash, work};
use dq_torture::sim::{campaign, simulate};

/// How many failing seeds, or violations of one run, are shown.
const SHOWN: usize = 20;

/// Tries hard to break dq's promises. Exits with 1 if one is broken.
#[derive(Parser)]
enum Command {
    /// Runs seeds of the simulation on all cores
    Simulate {
        /// How many seeds
        count: u64,
        /// The first seed
        #[arg(long, value_name = "SEED", default_value_t = 0)]
        from: u64,
        /// Prints each seed's settings and history, and judges nothing
        #[arg(long)]
        history: bool,
    },
    /// Kills and freezes workers, a throwaway server and their connections, under load
    Crash {
        backend: Backend,
        /// How long the faults go on
        #[arg(long = "for", value_name = "DURATION", default_value = "10m", value_parser = dq_core::parse_duration)]
        length: Duration,
        /// Chooses the calls and the faults [default: a random one]
        #[arg(long)]
        seed: Option<u64>,
    },
    #[command(hide = true)]
    Work { backend: Backend, port: u16, process: u32, seed: u64, directory: PathBuf },
}

fn main() -> anyhow::Result<ExitCode> {
    let is_kept = match Command::parse() {
        Command::Simulate { count, from, history: false } => judge_seeds(from, count),
        Command::Simulate { count, from, history: true } => print_histories(from, count).map(|()| true)?,
        Command::Crash { backend, length, seed } => {
            judge_crashes(backend, length, seed.unwrap_or_else(|| fastrand::u32(..).into()))?
        }
        Command::Work { backend, port, process, seed, directory } => {
            work(backend, port, process, seed, &directory).map(|()| true)?
        }
    };
    Ok(if is_kept { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn judge_seeds(from: u64, count: u64) -> bool {
    let campaign = campaign(from..from.saturating_add(count), SHOWN);
    for (seed, violations) in &campaign.failures {
        println!("seed {seed} failed; see it again with: scripts/simulate 1 --from {seed} --history");
        show(violations);
    }
    println!("{}", campaign.totals);
    campaign.failures.is_empty()
}

fn print_histories(from: u64, count: u64) -> io::Result<()> {
    let mut output = io::stdout().lock();
    for history in (from..from.saturating_add(count)).map(simulate) {
        writeln!(output, "{:?}", history.setup)?;
        for entry in history.entries {
            writeln!(output, "{} {} {:?}", entry.at, entry.process, entry.event)?;
        }
    }
    Ok(())
}

fn judge_crashes(backend: Backend, length: Duration, seed: u64) -> anyhow::Result<bool> {
    println!("seed        {seed}");
    let (program, directory) = (std::env::current_exe()?, tempfile::tempdir()?);
    let report =
        check(&Crash { backend, length, seed, program: &program, directory: directory.path() }.run()?);
    println!("{}", report.totals);
    if !report.violations.is_empty() {
        show(&report.violations);
        println!("the history is in {}", directory.keep().display());
    }
    Ok(report.violations.is_empty())
}

fn show(violations: &[Violation]) {
    for violation in violations.iter().take(SHOWN) {
        println!("  {violation}");
    }
}
