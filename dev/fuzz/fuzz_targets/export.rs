//! Any lines are refused or imported, and a topic that they made is exported and imported again unchanged.

#![no_main]

use std::time::{Duration, UNIX_EPOCH};

use dq_memory::{ExportLine, MemoryStore, Queue, Raw, Topic};
use futures::TryStreamExt;

const TOPIC: Topic<Vec<u8>, Raw> = Topic::new("topic");

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(text) = str::from_utf8(input) else { return };
    let lines = text.lines().filter_map(|line| line.parse().ok()).collect();
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let first = copy(lines).await;
        assert_eq!(copy(first.clone()).await, first);
    });
});

async fn copy(lines: Vec<ExportLine>) -> Vec<ExportLine> {
    let queue = Queue::new(MemoryStore::starting_at(UNIX_EPOCH + Duration::from_secs(1_800_000_000)));
    let _ = queue.import(&TOPIC, lines).await;
    queue.export(&TOPIC).try_collect().await.unwrap()
}
