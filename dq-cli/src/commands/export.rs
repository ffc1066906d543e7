//! `dq export`.

use std::io::IsTerminal;

use anyhow::bail;
use dq_core::store::MAX_BATCH;
use dq_core::{Stats, TopicName};
use futures::StreamExt;
use indicatif::ProgressBar;

use crate::connect::Setup;
use crate::output::{note, print_objects, progress_bar};
use crate::signals::Signals;

#[derive(clap::Args)]
pub(crate) struct Export {
    /// The topic to write to standard output
    topic: TopicName,
}

impl Export {
    pub(crate) async fn run(self, setup: Setup) -> anyhow::Result<()> {
        let (queue, topic) = (setup.open().await?, &self.topic);
        let Stats { waiting, due, running, parked, paused, .. } = queue.stats(topic).await?;
        if running.get() > 0 || !(paused || queue.nodes(topic).await?.is_empty()) {
            note(format_args!(
                "{topic} is being worked on; for an exact copy, pause it and let its handlers end"
            ));
        }
        let total = [waiting, due, running, parked].map(|count| count.is_exact().then_some(count.get()));
        let bar = if std::io::stdout().is_terminal() {
            ProgressBar::hidden()
        } else {
            progress_bar(total.into_iter().sum())
        };

        let (mut pages, mut signals) = (queue.export(topic).ready_chunks(MAX_BATCH), Signals::catch()?);
        let (mut messages, mut parked) = (0, 0);
        loop {
            let page = tokio::select! {
                biased;
                () = signals.next() => bail!("interrupted after {} messages; the export is cut short", messages + parked),
                page = pages.next() => page,
            };
            let Some(page) = page else { break };
            let lines = page.into_iter().collect::<Result<Vec<_>, _>>()?;
            print_objects(&lines)?;
            messages += lines.iter().filter(|line| line.is_message()).count();
            parked += lines.iter().filter(|line| line.is_parked()).count();
            bar.set_position((messages + parked) as u64);
            bar.set_message(format!("{} exported", messages + parked));
        }
        bar.finish_and_clear();
        note(format_args!("exported {messages} live and {parked} parked"));
        Ok(())
    }
}
