//! Settings from a YAML file, which beat those in the code. The handler always fails, to show the retries that the
//! file asks for.
//!
//! ```text
//! cargo run --example settings [-- FILE]      # examples/settings.yaml by default
//! ```

use std::time::Duration;

use anyhow::{Context, bail};
use dq_memory::{Delivery, Failure, HandlerResult, MemoryStore, Queue, Settings, Topic};
use tokio::sync::mpsc;

const MAIL: Topic<String> = Topic::new("mail.send");
const DEFAULT: &str = include_str!("settings.yaml");

async fn send_mail(mail: Delivery<String>) -> HandlerResult<()> {
    let meta = mail.meta();
    let delay = meta.due().duration_since(meta.planned())?;
    println!("{}: attempt {}, due {delay:?} after the first", meta.node().name(), meta.attempt());
    bail!("the mailbox of {} is full", *mail)
}

/// Gives the node and the attempt on which the mail was given up.
async fn run(yaml: &str) -> anyhow::Result<(String, u32)> {
    let settings: Settings = serde_saphyr::from_str(yaml).context("reading the settings")?;
    let queue = Queue::builder(MemoryStore::new()).settings(settings).build()?;

    let (given_up, mut ending) = mpsc::channel(1);
    let give_up = move |mail: Delivery<String>, failure: Failure| async move {
        println!("giving up: {failure}");
        Ok(given_up.send((mail.meta().node().name().to_owned(), mail.meta().attempt())).await?)
    };
    let route = MAIL.handle(send_mail).retries(5).retry_after(Duration::from_secs(1)).on_final(give_up);
    let worker = queue.worker().node("unnamed").route(route).start().await?;

    queue.send(&MAIL, &"orders@example.com".into()).await?;
    let ending = ending.recv().await.context("the worker has stopped")?;
    worker.shutdown().await;
    Ok(ending)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let yaml = match std::env::args_os().nth(1) {
        Some(path) => std::fs::read_to_string(&path).with_context(|| format!("reading {path:?}"))?,
        None => DEFAULT.to_owned(),
    };
    run(&yaml).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_file_beats_the_code_and_the_code_fills_its_gaps() -> anyhow::Result<()> {
        assert_eq!(run(DEFAULT).await?, ("mailer-1".into(), 3));
        assert_eq!(run("concurrency: 4").await?, ("unnamed".into(), 6));
        Ok(())
    }

    #[tokio::test(start_paused = true)]
    async fn a_wrong_key_or_value_is_named() {
        for (yaml, named) in
            [("retrys: 2", "retrys"), ("lease: soon", "soon"), ("concurrency: 0", "concurrency")]
        {
            let error = format!("{:#}", run(yaml).await.unwrap_err());
            assert!(error.contains(named), "{error}");
        }
    }
}
