//! Order, batching and back-pressure on the way into the store.

use futures::FutureExt;
use futures::future::join_all;

use crate::rig::*;
use crate::tampered::Tricks;

#[tokio::test(start_paused = true)]
async fn a_lone_send_waits_for_nothing() {
    let rig = Rig::new();
    let first = rig.queue.send(&JOBS, &String::new()).await.unwrap();
    let second = rig.queue.send(&JOBS, &String::new()).await.unwrap();
    assert_ne!(first.id, second.id);
    assert_eq!((rig.elapsed(), second.due), (0, start_time()));
}

#[tokio::test(start_paused = true)]
async fn concurrent_sends_share_calls() {
    let rig = Rig::new();
    let (queue, tricks) = rig.tampered(Tricks { latency: ms(10), ..Tricks::default() });
    let senders = (0..500).map(|n| tokio::spawn(send(&queue, &n.to_string()).into_future()));
    assert!(join_all(senders).await.into_iter().all(|sent| sent.unwrap().is_ok()));
    assert_eq!(rig.live().await, 500);
    assert!(tricks.lock().puts.len() <= 6, "{} calls", tricks.lock().puts.len());
}

#[tokio::test(start_paused = true)]
async fn concurrent_acks_share_calls() {
    let rig = Rig::new();
    rig.send_many("ok", 500).await;
    let (queue, tricks) = rig.tampered(Tricks { latency: ms(10), ..Tricks::default() });
    start(&queue, rig.route()).await.idle().await;
    rig.assert_empty().await;
    assert!(tricks.lock().settles.len() <= 4, "{:?}", tricks.lock().settles);
}

#[tokio::test(start_paused = true)]
async fn calls_for_one_id_keep_their_order_and_never_share_a_batch() {
    let rig = Rig::new();
    let (queue, tricks) = rig.tampered(Tricks { latency: ms(10), ..Tricks::default() });
    let version = |payload: &str| queue.send(&JOBS, &payload.to_owned()).id("a").into_future();
    let (first, second, cancelled, third, moved) = tokio::join!(
        biased;
        version("first"),
        version("second"),
        queue.cancel(&JOBS, "a").into_future(),
        version("third"),
        queue.reschedule(&JOBS, "a").at(start_time() + DAY).into_future(),
    );
    assert_eq!(
        [first, second, third].map(|sent| sent.unwrap().outcome),
        [Sent::Created, Sent::Replaced, Sent::Created]
    );
    assert_eq!((cancelled.unwrap(), moved.unwrap().due()), (Cancelled::Removed, Some(start_time() + DAY)));

    queue.send_all((0..20).map(|n| queue.send(&JOBS, &n.to_string()).id("a"))).await.into_result().unwrap();
    assert_eq!(rig.get("a").await.unwrap().payload().unwrap(), "19");
    assert!(tricks.lock().puts.iter().all(|ids| ids.len() == 1));
}

#[tokio::test(start_paused = true)]
async fn one_bad_message_never_fails_the_others() {
    let rig = Rig::new();
    let (queue, _) = rig.tampered(Tricks { rejected: Some("37"), ..Tricks::default() });
    let ids = (0..100).map(|n| if n == 5 { String::new() } else { n.to_string() });
    let results = queue.send_all(ids.map(|id| send(&queue, &id))).await;
    let failed: Vec<_> = (0..100).filter(|&n| results[n].is_err()).collect();
    assert_eq!((failed, rig.live().await), (vec![5, 37], 98));
    assert_says(results.into_result(), &["invalid id"]);
}

#[tokio::test(start_paused = true)]
async fn a_busy_message_stalls_only_its_own_id() {
    let rig = Rig::new();
    let (queue, tricks) = rig.tampered(Tricks { locked: Some("a"), ..Tricks::default() });
    let waiting = ["first", "second"]
        .map(|text| tokio::spawn(queue.send(&JOBS, &text.to_owned()).id("a").into_future()));
    rig.until(1000).await;
    send(&queue, "b").await.unwrap();
    assert_eq!((rig.elapsed(), rig.live().await), (1000, 1));

    tricks.lock().locked = None;
    assert!(join_all(waiting).await.into_iter().all(|sent| sent.unwrap().is_ok()));
    assert_eq!(rig.get("a").await.unwrap().payload().unwrap(), "second");
}

#[tokio::test(start_paused = true)]
async fn a_message_that_stays_busy_fails_by_the_deadline() {
    let rig = Rig::new();
    let (queue, _) = rig.tampered(Tricks { locked: Some("a"), ..Tricks::default() });
    assert_says(send(&queue, "a").await, &["locked"]);
    assert!(rig.elapsed() <= 5000);
}

#[tokio::test(start_paused = true)]
async fn a_busy_ack_stalls_no_other() {
    let rig = Rig::new();
    rig.send_many("ok", 10).await;
    let (queue, tricks) = rig.tampered(Tricks { locked: Some("ok 0"), ..Tricks::default() });
    let _worker = start(&queue, rig.route().concurrency(1)).await;
    rig.until(1).await;
    assert_eq!(rig.live().await, 1);
    tricks.lock().locked = None;
    rig.until(1000).await;
    assert_eq!((rig.live().await, rig.runs().len()), (0, 10));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_send_is_stored_whole_and_frees_its_id() {
    let rig = Rig::new();
    let (queue, _) = rig.tampered(Tricks { latency: ms(10), ..Tricks::default() });
    assert!(send(&queue, "a").into_future().now_or_never().is_none());
    assert_eq!(send(&queue, "a").if_absent().await.unwrap().outcome, Sent::Kept);
    assert_eq!(rig.get("a").await.unwrap().payload().unwrap(), "a");
}

#[tokio::test(start_paused = true)]
async fn senders_get_errors_by_their_deadline() {
    for fault in [Fault::Unavailable, Fault::Hang, Fault::Delay(secs(60))] {
        let rig = Rig::new();
        let (queue, faults) = rig.faulty();
        faults.start_outage(fault);
        let results = join_all((0..3000).map(|n| send(&queue, &(n % 1500).to_string()).into_future())).await;
        assert!(results.iter().all(|sent| sent.as_ref().is_err_and(Error::is_transient)), "{fault:?}");
        assert!(rig.elapsed() <= 5000, "{fault:?} took {}", rig.elapsed());

        faults.heal();
        rig.until(10_000).await;
        send(&queue, "0").await.unwrap();
        assert_eq!(rig.live().await, 1, "sends that failed long ago are not kept for later");
    }
}

#[tokio::test(start_paused = true)]
async fn send_all_gives_up_on_a_store_that_is_down() {
    for fault in [Fault::Unavailable, Fault::Hang] {
        let rig = Rig::new();
        let (queue, faults) = rig.faulty();
        faults.start_outage(fault);
        let results = queue.send_all((0..10_000).map(|n| send(&queue, &n.to_string()))).await;
        assert_eq!(results.iter().filter(|sent| sent.is_err()).count(), 10_000);
        assert!(rig.elapsed() <= 5000, "{fault:?} took {}", rig.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn what_the_queue_holds_for_a_slow_store_is_bounded() {
    let rig = Rig::new();
    let (queue, faults) = rig.faulty();
    faults.script(Call::Put, Fault::Delay(secs(1)), 2);
    let megabyte = "x".repeat(1 << 20);
    // Each sender gives up at once, so only what the queue took from it can still be stored.
    for _ in 0..100 {
        assert!(tokio::time::timeout(ms(1), queue.send(&JOBS, &megabyte)).await.is_err());
    }
    rig.until(60_000).await;
    assert!((1..=32).contains(&rig.live().await), "it held {} MiB", rig.live().await);
}

#[tokio::test(start_paused = true)]
async fn segments_count_from_the_start_that_was_given() {
    let rig = Rig::new();
    let _worker = rig.start(rig.route()).await;
    rig.send("takes 1500").after(secs(10)).segments([1, 2, 5, 20].map(secs)).await.unwrap();
    rig.send("ok").segments_before(start_time() + secs(60), [90, 30, 0].map(secs)).await.unwrap();
    rig.until(600_000).await;
    assert_eq!(rig.times_of("takes 1500"), [11_000, 12_500, 15_000, 30_000]);
    assert_eq!(rig.times_of("ok"), [30_000, 60_000]);
}

#[tokio::test(start_paused = true)]
async fn rescheduling_a_segment_leaves_the_later_ones() {
    let rig = Rig::new();
    let _worker = rig.start(rig.route()).await;
    rig.send("ok").segments([10, 20].map(secs)).await.unwrap();
    rig.queue.reschedule(&JOBS, "ok").after(secs(1)).await.unwrap();
    rig.until(60_000).await;
    assert_eq!(rig.times(), [1000, 20_000]);
}

#[tokio::test(start_paused = true)]
async fn a_handler_may_resend_its_own_id() {
    let rig = Rig::new();
    let handler = rig.clone();
    let route = JOBS.handle(move |job| async move {
        handler.record(&job);
        send(job.meta().queue(), &job).after(secs(10)).await?;
        Ok(())
    });
    let _worker = rig.start(route).await;
    rig.send("again").await.unwrap();
    rig.until(35_000).await;
    assert_eq!(rig.times(), [0, 10_000, 20_000, 30_000]);
}

#[tokio::test(start_paused = true)]
async fn a_reschedule_happens_when_awaited_and_is_to_now_by_default() {
    let rig = Rig::new();
    rig.send("a").after(DAY).await.unwrap();
    drop(rig.queue.reschedule(&JOBS, "a").after(secs(1)));
    assert_eq!(rig.get("a").await.unwrap().due(), start_time() + DAY);
    assert_eq!(rig.queue.reschedule(&JOBS, "a").await.unwrap().due(), Some(start_time()));
    assert_eq!(rig.queue.reschedule(&JOBS, "b").await.unwrap().due(), None);
}

#[tokio::test(start_paused = true)]
async fn large_or_repeated_sends_give_up_together_on_a_store_that_is_down() {
    for (payload, ids) in [("x".repeat(100_000), 1000), ("x".to_owned(), 10)] {
        let rig = Rig::new();
        let (queue, faults) = rig.faulty();
        faults.start_outage(Fault::Unavailable);
        let results = queue.send_all((0..1000).map(|n| queue.send(&JOBS, &payload).id(n % ids))).await;
        assert!(results.iter().all(Result::is_err));
        assert!(rig.elapsed() <= 10_000, "{ids} ids took {}", rig.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn large_sends_outlast_a_slow_link() {
    let rig = Rig::new();
    let (queue, _) = rig.tampered(Tricks { latency: secs(2), ..Tricks::default() });
    let payload = "x".repeat(100_000);
    queue.send_all((0..400).map(|_| queue.send(&JOBS, &payload))).await.into_result().unwrap();
    assert_eq!(rig.live().await, 400);
}

#[tokio::test(start_paused = true)]
async fn leads_are_sent_in_batches() {
    let rig = Rig::new();
    let (queue, tricks) = rig.tampered(Tricks::default());
    let remind = |n: u32| send(&queue, &n.to_string()).segments_before(start_time() + DAY, [secs(60)]);
    queue.send_all((0..1000).map(remind)).await.into_result().unwrap();
    assert!(tricks.lock().calls < 20, "{} calls", tricks.lock().calls);
}

#[tokio::test(start_paused = true)]
async fn waiting_for_an_ids_turn_uses_no_time_while_the_store_answers() {
    let rig = Rig::new();
    let (queue, _) = rig.tampered(Tricks { latency: ms(20), ..Tricks::default() });
    let sends = join_all((0..1000).map(|n| queue.send(&JOBS, &n.to_string()).id("a").into_future())).await;
    assert_eq!(sends.iter().filter(|sent| sent.is_err()).count(), 0);
    assert_eq!(rig.get("a").await.unwrap().payload().unwrap(), "999");
}

#[tokio::test(start_paused = true)]
async fn many_parked_copies_of_one_id_are_swept_over_a_slow_link() {
    let rig = Rig::new();
    let worker = rig.start(rig.route().retries(0)).await;
    for _ in 0..400 {
        rig.send("fail").await.unwrap();
        worker.idle().await;
    }
    worker.shutdown().await;
    let (queue, _) = rig.tampered(Tricks { latency: ms(20), ..Tricks::default() });
    let swept = queue.replay_all(&JOBS).await.unwrap();
    assert_eq!((swept.done, swept.skipped), (1, 399));
}

#[tokio::test(start_paused = true)]
async fn waiting_for_a_call_or_for_room_uses_no_time_while_the_store_answers() {
    let rig = Rig::new();
    let (queue, _) = rig.tampered(Tricks { latency: secs(1), ..Tricks::default() });
    let megabyte = "x".repeat(1 << 20);
    let sends = join_all((0..80).map(|_| queue.send(&JOBS, &megabyte).into_future())).await;
    assert_eq!((sends.iter().filter(|sent| sent.is_ok()).count(), rig.live().await), (80, 80));
}

#[tokio::test(start_paused = true)]
async fn all_who_wait_for_a_locked_id_are_told_that_it_is_locked() {
    for latency in [ms(0), ms(20), ms(700)] {
        let rig = Rig::new();
        let (queue, _) = rig.tampered(Tricks { locked: Some("a"), latency, ..Tricks::default() });
        for sent in join_all((0..100).map(|_| send(&queue, "a").into_future())).await {
            assert_says(sent, &["locked"]);
        }
        assert!(rig.elapsed() <= 6000, "took {}", rig.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn waiting_for_an_id_that_waits_for_a_call_uses_no_time_while_the_store_answers() {
    let rig = Rig::new();
    let (queue, _) = rig.tampered(Tricks { latency: secs(2), ..Tricks::default() });
    let megabyte = "x".repeat(1 << 20);
    let sends = (0..30).map(|n| queue.send(&JOBS, &megabyte).id(n.min(28)).into_future());
    assert_eq!(join_all(sends).await.iter().filter(|sent| sent.is_ok()).count(), 30);
}
