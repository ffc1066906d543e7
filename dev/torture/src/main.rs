//! The command behind `scripts/simulate`, and the worker process of the runs with real crashes.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use dq_torture::crash::{Backend, work};
use dq_torture::sim::{campaign, simulate};

/// How many failing seeds, or violations of one seed, are shown.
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
    #[command(hide = true)]
    Work { backend: Backend, port: u16, process: u32, seed: u64, directory: PathBuf },
}

fn main() -> anyhow::Result<ExitCode> {
    let is_kept = match Command::parse() {
        Command::Simulate { count, from, history: false } => judge_seeds(from, count),
        Command::Simulate { count, from, history: true } => print_histories(from, count).map(|()| true)?,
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
        violations.iter().take(SHOWN).for_each(|violation| println!("  {violation}"));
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
