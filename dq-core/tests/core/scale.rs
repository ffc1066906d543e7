//! Many messages at once.

use crate::rig::*;
use crate::tampered::Tricks;

#[tokio::test(start_paused = true)]
async fn all_due_at_once() {
    let rig = Rig::new();
    let (queue, tricks) = rig.tampered(Tricks::default());
    let worker = start(&queue, JOBS.handle(async |_| Ok(())).concurrency(20_000)).await;
    let receipts = queue.send_all((0..20_000).map(|n| send(&queue, &n.to_string()).after(secs(1)))).await;
    assert!(receipts.into_iter().enumerate().all(|(n, receipt)| receipt.unwrap().id == *n.to_string()));
    rig.until(1001).await;
    assert_eq!((counts(&worker).done, rig.live().await), (20_000, 0));

    let tricks = tricks.lock();
    let sizes = tricks.puts.iter().map(Vec::len).chain(tricks.claims.iter().chain(&tricks.settles).copied());
    assert_eq!(sizes.max(), Some(1000));
    assert!(tricks.puts.len() <= 80, "{} puts", tricks.puts.len());
}

#[tokio::test(start_paused = true)]
async fn thousands_of_leases_end_together() {
    let rig = Rig::new();
    rig.send_many("hang once", 2500).await;
    let doomed = rig.start_faulty(rig.route().concurrency(2500)).await;
    rig.until(1).await;
    kill(doomed);
    let _worker = rig.start(rig.route()).await;
    rig.until(30_001).await;
    assert_eq!(rig.count(|run| run.at == 30_000), 2500);
    rig.assert_empty().await;
}

#[tokio::test(start_paused = true)]
async fn inspect_a_huge_queue() {
    let rig = Rig::new();
    rig.send_many("fail", 2500).await;
    let page = rig.queue.list(&JOBS, &PageRequest::default()).await.unwrap();
    assert!(page.items.len() == 100 && page.next.is_some());
    assert_eq!(rig.queue.list(&JOBS, &PageRequest::first(usize::MAX)).await.unwrap().items.len(), 1000);

    rig.start(rig.route().retries(0)).await.idle().await;
    let (queue, faults) = rig.faulty();
    assert_eq!(queue.discard_all(&JOBS).await.unwrap().done, 2500);
    assert!(faults.count(Call::ALL) < 50, "{faults:?}");
    rig.assert_empty().await;
}

#[tokio::test(start_paused = true)]
async fn cancel_at_depth() {
    let rig = Rig::new();
    rig.send_many("ok", 1000).await;
    for (id, found) in [("ok 0", true), ("ok 500", true), ("ok 999", true), ("ok 1000", false)] {
        assert_eq!(rig.queue.cancel(&JOBS, id).await.unwrap().was_found(), found);
    }
    rig.start(rig.route()).await.idle().await;
    assert_eq!((rig.runs().len(), rig.times_of("ok 500")), (997, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_call_settles_no_more_bodies_than_its_byte_limit() {
    let megabyte = " ".repeat(1_000_000);
    for (payload, parked, left) in [("fail", 60, 0), ("hang", 0, 60), ("ok", 0, 0)] {
        let rig = Rig::new();
        let sends = (0..60).map(|_| rig.queue.send(&JOBS, &format!("{payload}{megabyte}")));
        rig.queue.send_all(sends).await.into_result().unwrap();
        // The calls together take longer than `store_timeout`, except for the hand-backs, which a shutdown bounds.
        let latency = if payload == "hang" { ms(10) } else { ms(500) };
        let (queue, tricks) = rig.tampered(Tricks { latency, ..Tricks::default() });
        let route = JOBS.handle(async |job| match job.trim_end() {
            "fail" => bail!("told to fail"),
            "hang" => std::future::pending().await,
            _ => Ok(()),
        });
        let worker = start(&queue, route.concurrency(100).retries(0).lease(secs(100))).await;
        rig.until(20_000).await;
        assert!(worker.shutdown_now().await.is_clean());
        assert_eq!(tricks.lock().settles.iter().max(), Some(&4), "{payload}");
        let stats = rig.queue.stats(&JOBS).await.unwrap();
        assert_eq!([stats.parked, stats.due, stats.running], [parked, left, 0], "{payload}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_is_bounded_by_its_unpacked_size() {
    let queue = Queue::builder(MemoryStore::new()).compression(Compression::Lz4).build().unwrap();
    let megabyte = "x".repeat(1 << 20);
    queue.send_all((0..10).map(|n| queue.send(&JOBS, &megabyte).id(n))).await.into_result().unwrap();

    let (mut request, mut pages) = (PageRequest::first(1000), Vec::new());
    loop {
        let page = queue.list(&JOBS, &request).await.unwrap();
        pages.push(page.items.iter().map(|message| message.id().to_string()).collect::<String>());
        let Some(cursor) = page.next else { break };
        request = request.after(cursor);
    }
    assert_eq!(pages, ["0123", "4567", "89"]);
}
