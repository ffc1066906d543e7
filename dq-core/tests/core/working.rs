//! Handlers that fail, hang or take long, and messages that cannot be read.

use dq_core::store::{Put, Stamp, When};

use crate::rig::*;
use crate::tampered::Tricks;

#[tokio::test(start_paused = true)]
async fn error_and_panic() {
    let rig = Rig::new();
    let worker = rig.start(rig.route().concurrency(3).retries(1)).await;
    for payload in ["fail", "panic", "ok"] {
        rig.send(payload).await.unwrap();
    }
    rig.until(10_000).await;
    assert_eq!(
        ["fail", "panic", "ok"].map(|payload| rig.times_of(payload)),
        [vec![0, 3000], vec![0, 3000], vec![0]]
    );
    rig.send_many("hang", 4).await;
    rig.until(11_000).await;
    assert_eq!((counts(&worker).running, counts(&worker).parked), (3, 2));
}

#[tokio::test(start_paused = true)]
async fn busy_handler() {
    let rig = Rig::new();
    let (worker, faults) = rig.start_faulty(rig.route()).await;
    rig.send("takes 150000").await.unwrap();
    rig.until(1).await;
    let _rival = rig.start(rig.route()).await;
    rig.until(600_000).await;
    assert_eq!((rig.times(), counts(&worker).done), (vec![0], 1));
    assert!(
        (15..=21).contains(&faults.count(Call::Settle)),
        "an extension every third of a lease: {faults:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_lost_lease_signals_the_handler_and_does_not_abort_it() {
    let rig = Rig::new();
    let (sender, mut signals) = tokio::sync::mpsc::unbounded_channel();
    let route = JOBS.handle(move |job| async move {
        job.meta().interrupted().await;
        Ok(sender.send(job.meta().is_lease_lost())?)
    });
    let (_worker, faults) = rig.start_faulty(route).await;
    rig.send("cancelled").await.unwrap();
    rig.until(1).await;
    rig.queue.cancel(&JOBS, "cancelled").await.unwrap();
    assert!(signals.recv().await.unwrap() && rig.elapsed() <= 10_000);

    rig.until(20_000).await;
    faults.set_rate(Call::Settle, Fault::Hang, 1.0);
    rig.send("cut off").await.unwrap();
    assert_eq!((signals.recv().await, rig.elapsed()), (Some(true), 50_000));
}

#[tokio::test(start_paused = true)]
async fn handler_that_never_returns() {
    let rig = Rig::new();
    let _worker = rig.start(rig.route().concurrency(1).timeout(secs(100)).retries(1)).await;
    rig.repeat("@every 1h", "hang").await;
    rig.until(9_000_000).await;
    assert_eq!(rig.times(), [3_600_000, 3_703_000, 7_200_000, 7_303_000]);
    assert!(rig.parked().await[0].failure.to_string().contains("timed out after 100s"));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_of_zero_is_none() {
    let rig = Rig::new();
    let worker = rig.queue.worker().timeout(secs(1)).route(rig.route().timeout(Duration::ZERO));
    let _worker = worker.start().await.unwrap();
    rig.send("takes 5000").await.unwrap();
    rig.until(60_000).await;
    assert_eq!(rig.times(), [0]);
}

#[tokio::test(start_paused = true)]
async fn an_ack_holds_its_lease_and_its_slot() {
    let rig = Rig::new();
    let (route, mut acks) = rig.manual_route();
    let _worker = rig.start(route.concurrency(1)).await;
    rig.send_many("ok", 2).await;
    let ack = acks.recv().await.unwrap();
    rig.until(300_000).await;
    ack.done().await.unwrap();
    rig.until(301_000).await;
    assert_eq!(rig.times(), [0, 300_000]);
}

#[tokio::test(start_paused = true)]
async fn the_timeout_runs_until_the_ack_is_used() {
    let rig = Rig::new();
    let (route, mut acks) = rig.manual_route();
    let _worker = rig.start(route.timeout(secs(10))).await;
    rig.send("ok").await.unwrap();
    let (late, prompt) = (acks.recv().await.unwrap(), acks.recv().await.unwrap());
    assert_eq!(rig.times(), [0, 13_000]);
    assert!(matches!(late.done().await, Err(Error::LeaseLost)));
    prompt.done().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_used_ack_decides_and_otherwise_the_handler_does() {
    let rig = Rig::new();
    let handler = rig.clone();
    let route = JOBS.handle_manual(move |job, ack| async move {
        let _unused = if job.ends_with("acked") { ack.done().await.map(|()| None)? } else { Some(ack) };
        handler.obey(job).await.map(drop)
    });
    let worker = rig.start(route.retries(0).timeout(secs(1))).await;
    for payload in ["fail acked", "panic acked", "takes 5000 acked", "fail", "panic", "hang"] {
        rig.send(payload).await.unwrap();
    }
    rig.until(60_000).await;
    assert_eq!((counts(&worker).done, rig.reasons().await), (3, vec![Reason::RetriesExhausted; 3]));
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_panics_touches_no_other() {
    let rig = Rig::new();
    let route = rig.listener().listen(async |_| panic!("a bug")).listen(|_| std::future::pending());
    let worker = rig.start(route.timeout(secs(1))).await;
    rig.send("takes 10").await.unwrap();
    rig.until(60_000).await;
    assert_eq!((rig.times(), counts(&worker).listener_failures), (vec![0], 2));
    rig.assert_empty().await;
}

#[tokio::test(start_paused = true)]
async fn a_segment_is_not_renewed_unless_asked() {
    let rig = Rig::new();
    let _worker = rig.start(rig.route()).await;
    rig.send("renew").segments([1, 2].map(secs)).await.unwrap();
    rig.until(600_000).await;
    assert_eq!((rig.times(), rig.reasons().await), (vec![1000, 2000], vec![Reason::RenewalsExhausted; 2]));
}

#[tokio::test(start_paused = true)]
async fn undecodable_in_a_batch() {
    let rig = Rig::new();
    const NUMBERS: Topic<u64> = Topic::new("jobs");
    for id in 0..5 {
        rig.queue.send(&NUMBERS, &id).id(id).await.unwrap();
    }
    rig.send("text").await.unwrap();
    let corrupt = Put::new("corrupt".parse().unwrap(), Stamp(1), When::After(ms(0)), "\x01\x01\x7f".into());
    rig.store.put(&"jobs".parse().unwrap(), &[corrupt]).await.unwrap();

    let (queue, tricks) = rig.tampered(Tricks { damaged: Some("3"), lossless: true, ..Tricks::default() });
    let worker = start(&queue, NUMBERS.handle(async |_| Ok(()))).await;
    rig.until(1).await;
    assert_eq!(counts(&worker).done, 4);
    rig.until(3_600_000).await;
    assert_eq!(rig.reasons().await, [Reason::Damaged, Reason::Damaged, Reason::Undecodable]);
    assert!(rig.parked().await.iter().any(|parked| parked.message.bytes() == b"\x01\x01\x7f"));
    assert!(tricks.lock().calls < 150, "a loop of {} calls", tricks.lock().calls);
}

#[tokio::test(start_paused = true)]
async fn a_codec_that_panics_loses_nothing() {
    let rig = Rig::new();
    struct Fragile;
    impl Codec<String> for Fragile {
        fn encode(payload: &String) -> Result<Vec<u8>, BoxError> {
            Raw::encode(payload)
        }
        fn decode(bytes: &[u8]) -> Result<String, BoxError> {
            assert!(bytes != b"bad", "a bug in the codec");
            Raw::decode(bytes)
        }
    }
    let worker =
        rig.start(Topic::<String, Fragile>::new("jobs").handle(async |_| Ok(())).concurrency(1)).await;
    rig.send("bad").await.unwrap();
    rig.send("good").await.unwrap();
    rig.until(3_600_000).await;
    assert_eq!(counts(&worker).done, 1);
    assert!(rig.parked().await[0].failure.to_string().contains("a bug in the codec"));
}

#[tokio::test(start_paused = true)]
async fn a_route_takes_no_more_than_it_was_told() {
    let rig = Rig::new();
    rig.send_many("ok", 10).await;
    let _worker = rig.start(rig.route().take(3)).await;
    rig.until(60_000).await;
    assert_eq!((rig.runs().len(), rig.queue.stats(&JOBS).await.unwrap().due.get()), (3, 7));
}

/// On real time, since a paused clock stands still while a thread is blocked.
#[tokio::test]
async fn a_handler_that_blocks_its_thread_can_learn_that_its_lease_is_lost() {
    let rig = Rig::new();
    let (sender, mut seen) = tokio::sync::mpsc::unbounded_channel();
    let route = JOBS.handle(move |job| async move {
        std::thread::sleep(ms(50));
        Ok(sender.send(job.meta().is_lease_lost())?)
    });
    let _worker = rig.start(route.lease(ms(10)).take(1)).await;
    rig.send("a").await.unwrap();
    assert_eq!(seen.recv().await, Some(true));
}
