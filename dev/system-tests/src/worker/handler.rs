//! Carrying out a [`Task`].

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use dq_core::{Delivery, Meta};
use dq_system_tests::{Event, NOTE, Run, Task, Verdict};
use tokio::sync::watch;

use crate::tell;

static VERDICTS: LazyLock<watch::Sender<HashMap<String, Verdict>>> = LazyLock::new(Default::default);

pub(crate) fn finish(id: String, verdict: Verdict) {
    VERDICTS.send_modify(|verdicts| {
        verdicts.insert(id, verdict);
    });
}

pub(crate) async fn handle(task: Delivery<Task>) -> Result<()> {
    let meta = task.meta();
    tell(&Event::Started(Run {
        node: meta.node().name().to_owned(),
        id: meta.id().to_string(),
        note: meta.headers().get(NOTE).unwrap_or_default().to_owned(),
        attempt: meta.attempt(),
        segment: meta.segment().map(|segment| segment.index),
        started: SystemTime::now(),
    }));
    match *task {
        Task::Succeed => {}
        Task::Work(time) => tokio::time::sleep(time).await,
        Task::FailOnce => ensure!(meta.attempt() > 1, "the first attempt fails"),
        Task::Hold => ensure!(hold(meta).await == Verdict::Succeed, "told to fail"),
        Task::Block => ensure!(block(meta) == Verdict::Succeed, "told to fail"),
        Task::Abort => std::process::abort(),
    }
    Ok(())
}

async fn hold(meta: &Meta) -> Verdict {
    let (mut verdicts, id) = (VERDICTS.subscribe(), meta.id().as_str());
    let watch_the_lease = async {
        meta.interrupted().await;
        tell_if_lost(meta);
        std::future::pending().await
    };
    tokio::select! {
        verdicts = verdicts.wait_for(|verdicts| verdicts.contains_key(id)) => verdicts.expect("a static")[id],
        never = watch_the_lease => never,
    }
}

fn block(meta: &Meta) -> Verdict {
    loop {
        if let Some(&verdict) = VERDICTS.borrow().get(meta.id().as_str()) {
            tell_if_lost(meta);
            return verdict;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn tell_if_lost(meta: &Meta) {
    if meta.is_lease_lost() {
        tell(&Event::LostLease(meta.id().to_string()));
    }
}
