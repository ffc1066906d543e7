//! Settings from YAML or TOML either fail their check, and then start nothing, or give a worker that works.

#![no_main]

use std::time::Duration;

use dq_memory::{Delivery, MemoryStore, Queue, Raw, Result, Settings, Topic};

const TOPIC: Topic<Vec<u8>, Raw> = Topic::new("jobs");

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(text) = str::from_utf8(input) else { return };
    let readings = [serde_saphyr::from_str::<Settings>(text).ok(), toml::from_str(text).ok()];
    for settings in readings.into_iter().flatten() {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let (checked, ran) = (settings.check(), runtime.block_on(run(settings)));
        assert_eq!(checked.is_ok(), ran.is_ok(), "the check gave {checked:?}, and the start {ran:?}");
    }
});

async fn run(settings: Settings) -> Result<()> {
    let may_tick =
        settings.scheduler.is_some() || settings.topics.values().any(|topic| topic.scheduler.is_some());
    let may_expire = settings.expires_after.is_some()
        || settings.topics.values().any(|topic| topic.expires_after.is_some());
    let queue = Queue::builder(MemoryStore::new()).settings(settings).seed(1).build()?;
    let handler = |job: Delivery<Vec<u8>>| async move {
        if job[0] == 0 { Ok(()) } else { Err(std::io::Error::other("told to fail").into()) }
    };
    let worker = queue.worker().route(TOPIC.handle(handler)).start().await?;

    queue.send(&TOPIC, &vec![0]).id("good").await.expect("one byte is within every limit");
    tokio::time::sleep(Duration::from_millis(20)).await;
    let is_stored = queue.get(&TOPIC, "good").await.unwrap().is_some();
    let route = worker.health().routes.remove(0);
    let expired = if may_expire { route.parked + route.discarded } else { 0 };
    assert_eq!(route.done + expired, u64::from(!is_stored));
    assert!(may_tick || !is_stored, "it was not delivered");
    queue.cancel(&TOPIC, "good").await.unwrap();

    // With no delay and a large budget, retries would never let paused time move on.
    queue.send(&TOPIC, &vec![1]).id("bad").at(std::time::UNIX_EPOCH).await.unwrap();
    for _ in 0..50 {
        tokio::task::yield_now().await;
    }
    assert!(worker.health().is_ok());
    worker.shutdown().await;
    let is_stored = queue.get(&TOPIC, "bad").await.unwrap().is_some();
    let discarded = if may_expire { worker.health().routes[0].discarded } else { 0 };
    let given_up = queue.stats(&TOPIC).await.unwrap().parked.get() + discarded;
    assert_eq!(given_up, expired + u64::from(!is_stored), "it was lost or doubled");
    Ok(())
}
