//! Sends that put their message off, up to a limit.

use futures::future::join_all;

use crate::rig::*;

/// Quiet for 3 s, and at most 10 s.
fn edit(queue: &Queue, payload: &str) -> SendBuilder {
    queue.send(&JOBS, &payload.to_owned()).id("doc").debounce(secs(3), secs(10))
}

fn runs(rig: &Rig) -> Vec<String> {
    rig.each(|run| format!("{} at {}", run.payload, run.at))
}

#[tokio::test(start_paused = true)]
async fn it_is_due_when_sends_stop_or_the_longest_wait_is_over() {
    let rig = Rig::new();
    let _worker = rig.start(rig.route()).await;
    for second in [0, 2, 20, 22, 24, 26, 28, 29, 31] {
        rig.until(second * 1000).await;
        // Each from an instance of its own.
        edit(&rig.faulty().0, &second.to_string()).await.unwrap();
    }
    rig.until(60_000).await;
    assert_eq!(runs(&rig), ["2 at 5000", "29 at 30000", "31 at 34000"]);
}

#[tokio::test(start_paused = true)]
async fn senders_that_race_share_one_window() {
    let rig = Rig::new();
    let sender = |delay| {
        let (queue, faults) = rig.faulty();
        faults.start_outage(Fault::Jitter(ms(delay)));
        let rig = rig.clone();
        async move {
            let mut receipts = Vec::new();
            while rig.elapsed() < 15_000 {
                receipts.push(edit(&queue, "text").await.unwrap());
                tokio::time::sleep(ms(50)).await;
            }
            receipts
        }
    };
    let receipts = join_all([5, 5, 7, 11].map(sender)).await.concat();
    assert_eq!(receipts.iter().filter(|receipt| receipt.outcome == Sent::Created).count(), 1);
    let (first, last) =
        (receipts.iter().map(|one| one.due).min().unwrap(), rig.get("doc").await.unwrap().due());
    assert_eq!(last, first + secs(7));
    assert!(receipts.iter().all(|receipt| receipt.due <= last));
}

#[tokio::test(start_paused = true)]
async fn a_send_after_the_start_opens_a_new_window() {
    for started in ["takes 60000", "fail"] {
        let rig = Rig::new();
        let _worker = rig.start(rig.route().retry_after(DAY)).await;
        edit(&rig.queue, started).await.unwrap();
        rig.until(9000).await;
        assert_eq!(edit(&rig.queue, "new").await.unwrap().was_running, started != "fail");
        rig.until(100_000).await;
        assert_eq!((rig.times(), rig.attempts()), (vec![3000, 12_000], vec![1, 1]));
        rig.assert_empty().await;
    }
}

#[tokio::test(start_paused = true)]
async fn in_an_ordered_group_the_new_window_waits_for_the_old_handler() {
    let rig = Rig::new();
    let _worker = rig.start(rig.route().ordered()).await;
    edit(&rig.queue, "takes 60000").group("doc").await.unwrap();
    rig.until(9000).await;
    edit(&rig.queue, "new").group("doc").await.unwrap();
    rig.until(100_000).await;
    assert_eq!(rig.times(), [3000, 63_000]);
}

#[tokio::test(start_paused = true)]
async fn it_replaces_a_plain_message_and_works_among_many_sends() {
    let rig = Rig::new();
    rig.send("doc").after(DAY).await.unwrap();
    let sends = [edit(&rig.queue, "a"), rig.send("other"), edit(&rig.queue, "b")];
    let receipts = rig.queue.send_all(sends).await.into_result().unwrap();
    assert_eq!(
        Vec::from_iter(receipts.iter().map(|one| one.outcome)),
        [Sent::Replaced, Sent::Created, Sent::Replaced]
    );
    let _worker = rig.start(rig.route()).await;
    rig.until(60_000).await;
    assert_eq!(runs(&rig), ["other at 0", "b at 3000"]);
}

#[tokio::test(start_paused = true)]
async fn what_it_cannot_go_with_is_refused_by_name() {
    let rig = Rig::new();
    let edit = || edit(&rig.queue, "text");
    for (send, cause) in [
        (edit().after(secs(1)), "`after`"),
        (edit().at(start_time()), "`at`"),
        (edit().if_absent(), "`if_absent`"),
        (edit().segments([secs(1)]), "segments"),
        (edit().segments_before(start_time() + DAY, [secs(1)]), "segments"),
        (edit().debounce(secs(2), secs(1)), "max_wait"),
        (edit().debounce(Duration::MAX, Duration::MAX), "9999"),
        (rig.queue.send(&JOBS, &"text".into()).debounce(secs(1), secs(1)), "`id`"),
    ] {
        assert_says(send.await, &["debounce", cause]);
    }
    rig.assert_empty().await;
    assert_eq!(edit().debounce(secs(1), Duration::MAX).await.unwrap().due, start_time() + secs(1));
}
