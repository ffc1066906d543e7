//! A store with bugs gives errors, and never takes the library down with it.

use crate::rig::*;
use crate::tampered::Tricks;

#[tokio::test(start_paused = true)]
async fn a_store_that_panics() {
    let rig = Rig::new();
    let (queue, tricks) = rig.tampered(Tricks { panics: true, ..Tricks::default() });
    let worker = start(&queue, rig.route()).await;
    assert_says(send(&queue, "a").await, &["a bug in the store"]);
    assert_says(queue.cancel(&JOBS, "a").await, &["a bug in the store"]);
    assert_says(queue.stats(&JOBS).await, &["a bug in the store"]);
    rig.until(2500).await;
    assert!(counts(&worker).error.unwrap().contains("a bug in the store"));

    tricks.lock().panics = false;
    send(&queue, "a").await.unwrap();
    rig.until(5000).await;
    assert!(rig.runs().len() == 1 && worker.health().is_ok());
}

#[tokio::test(start_paused = true)]
async fn polling_goes_on_when_hints_end_or_panic() {
    for watch_panics in [false, true] {
        let rig = Rig::new();
        let (queue, _) = rig.tampered(Tricks { watch_panics, watch_ends: true, ..Tricks::default() });
        let _worker = start(&queue, rig.route()).await;
        rig.until(500).await;
        rig.send("ok").await.unwrap();
        rig.until(5000).await;
        assert_eq!(rig.times(), [1000], "with a panic: {watch_panics}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_that_gives_too_few_answers() {
    let rig = Rig::new();
    let (queue, _) = rig.tampered(Tricks { forgets_answers: true, ..Tricks::default() });
    assert_says(send(&queue, "a").await, &["0 answers"]);
    let worker = start(&queue, rig.route()).await;
    worker.idle().await;
    assert_eq!(counts(&worker).unconfirmed, 1);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_promises_work_and_gives_none_causes_no_spin() {
    let rig = Rig::new();
    let (queue, tricks) = rig.tampered(Tricks { promises_work: true, ..Tricks::default() });
    let worker = start(&queue, rig.route()).await;
    rig.until(1000).await;
    assert!(tricks.lock().calls <= 1000, "{} calls", tricks.lock().calls);
    assert!(worker.shutdown().await.is_clean());
}

#[tokio::test(start_paused = true)]
async fn a_node_entry_that_makes_no_sense() {
    let rig = Rig::new();
    let entry = store::NodeEntry::new("odd".parse().unwrap(), "\u{1}\u{1}\u{7f}".into());
    let announce = store::NodeUpdate::Announce { entry, lifetime: DAY };
    rig.store.nodes(&"jobs".parse().unwrap(), &announce).await.unwrap();
    let _worker = rig.start(rig.route().balancer(RoundRobin::default())).await;
    rig.send_many("ok", 4).await;
    rig.until(60_000).await;
    assert_eq!((rig.runs().len(), rig.queue.nodes(&JOBS).await.unwrap().len()), (4, 2));
}

#[tokio::test(start_paused = true)]
async fn without_hints_the_next_segment_is_still_on_time() {
    let rig = Rig::new();
    rig.send("ok").segments([100, 300, 500].map(ms)).await.unwrap();
    let _worker =
        start(&rig.tampered(Tricks { has_no_hints: true, ..Tricks::default() }).0, rig.route()).await;
    rig.until(5000).await;
    assert_eq!(rig.times(), [100, 300, 500]);
}
