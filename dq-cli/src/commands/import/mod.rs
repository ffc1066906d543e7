//! `dq import`.

mod line;
mod reader;
mod report;

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use anyhow::{Context, bail};
use dq_core::{Queue, TopicName};
use indicatif::ProgressBar;

use self::reader::Batches;
use self::report::Report;
use super::send::payload_limit;
use crate::connect::Setup;
use crate::output::{Format, note, progress_bar};
use crate::signals::Signals;

/// With this many, it is more likely the wrong file than a few mistakes.
const MOST_BAD_LINES: usize = 100;

#[derive(clap::Args)]
pub(crate) struct Import {
    /// The topic to send to
    topic: TopicName,
    /// One object a line, with `payload` and optionally `id`, `after` or `at`, `expires_after`, `group`, `priority`
    /// and `headers`. Give - for standard input
    file: PathBuf,
}

impl Import {
    pub(crate) async fn run(self, setup: Setup, format: Format) -> anyhow::Result<()> {
        let (file, size) = self.open().with_context(|| format!("cannot read {}", self.file.display()))?;
        // JSON may spend six bytes on each byte of a payload, and the other fields need room too.
        let longest_line = 6 * payload_limit(&setup.settings) + (128 << 10);
        let queue = setup.open_or_create().await?;
        let bar = progress_bar(size);
        let batches = reader::spawn(bar.wrap_read(file), longest_line);

        let mut report = Report::default();
        let ending = self.send(&queue, batches, &mut report, &bar).await;
        bar.finish_and_clear();
        report.complete = ending.is_ok();
        let printed = format.report(&report, &report);
        ending?;
        match report.bad_lines.len() {
            0 => Ok(printed?),
            1 => bail!("1 bad line was not sent"),
            count => bail!("{count} bad lines were not sent"),
        }
    }

    fn open(&self) -> io::Result<(Box<dyn Read + Send>, Option<u64>)> {
        if self.file.as_os_str() == "-" {
            return Ok((Box::new(io::stdin()), None));
        }
        let file = File::open(&self.file)?;
        let metadata = file.metadata()?;
        Ok((Box::new(file), metadata.is_file().then_some(metadata.len())))
    }

    /// Stops only between batches, so that the report accounts for every line up to its last.
    async fn send(
        &self,
        queue: &Queue,
        mut batches: Batches,
        report: &mut Report,
        bar: &ProgressBar,
    ) -> anyhow::Result<()> {
        let (topic, mut signals) = (super::raw(&self.topic)?, Signals::catch()?);
        loop {
            let batch = tokio::select! {
                biased;
                () = signals.next() => bail!("interrupted"),
                batch = batches.recv() => batch,
            };
            let Some(batch) = batch else { return Ok(()) };
            if report.bad_lines.len() >= MOST_BAD_LINES {
                bail!("gave up after {} bad lines", report.bad_lines.len());
            }
            let (mut numbers, mut sends, mut bad) = (Vec::new(), Vec::new(), Vec::new());
            for (number, line) in batch.with_context(|| format!("cannot read {}", self.file.display()))? {
                report.last_line = number;
                match line {
                    Ok(line) => {
                        numbers.push(number);
                        sends.push(line.into_send(queue, &topic));
                    }
                    Err(why) => bad.push((number, why)),
                }
            }
            let mut outage = None;
            for (number, result) in numbers.into_iter().zip(queue.send_all(sends).await) {
                match result {
                    Ok(receipt) => report.count(receipt.outcome),
                    Err(dq_core::Error::Store(error)) => {
                        report.unconfirmed_lines.push(number);
                        outage.get_or_insert(error);
                    }
                    Err(refusal) => bad.push((number, refusal.to_string())),
                }
            }
            bad.sort();
            for (number, why) in bad {
                if report.bad_lines.len() < MOST_BAD_LINES {
                    bar.suspend(|| note(format_args!("line {number}: {why}")));
                }
                report.bad_lines.push(number);
            }
            bar.set_message(format!("{} sent", report.sent));
            if let Some(error) = outage {
                return Err(error.into());
            }
        }
    }
}
