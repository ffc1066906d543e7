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
