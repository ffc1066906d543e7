//! When calls leave for a store that takes a while, and how many there are.

use crate::rig::*;
use crate::tampered::Tricks;

/// An instance whose every call of these kinds meets `latency`. No two may share a seed.
fn distant_queue(rig: &Rig, seed: u64, calls: &[Call], latency: Fault) -> (Queue, Faults) {
    let store = FaultyStore::new(rig.store.clone(), seed);
    store.faults().set_rate(calls, latency, 1.0);
    (Queue::builder(store.clone()).seed(seed).build().unwrap(), store.faults())
}

async fn distant(rig: &Rig, calls: &[Call], latency: Fault) -> (Worker, Faults) {
    let (queue, faults) = distant_queue(rig, 1, calls, latency);
    (start(&queue, rig.route()).await, faults)
}

/// One message for each millisecond of the test's second second.
async fn send_a_stream(rig: &Rig) {
    let one = |n| rig.send(&format!("ok {n}")).at(start_time() + ms(n));
    rig.queue.send_all((1000..2000).map(one)).await.into_result().unwrap();
}

fn worst_lateness(rig: &Rig) -> u64 {
    let due = |run: &Run| run.payload[3..].parse::<u64>().unwrap();
    assert_eq!(rig.runs().len(), 1000);
    rig.each(|run| run.at - due(run)).into_iter().max().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_claim_leaves_so_as_to_arrive_when_its_message_is_due() {
    for (latency, start) in [(Fault::Delay(ms(4)), 1500), (Fault::DelayReply(ms(4)), 1504)] {
        let rig = Rig::new();
        rig.send("ok").after(ms(1500)).await.unwrap();
        let _worker = distant(&rig, &[Call::Claim, Call::Poll, Call::Nodes], latency).await;
        rig.until(2000).await;
        assert_eq!(rig.times(), [start], "with {latency:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_claim_that_arrives_too_soon_starts_nothing_and_is_made_again() {
    let rig = Rig::new();
    rig.send("ok").after(ms(1500)).await.unwrap();
    let calls = [Call::Claim, Call::Poll, Call::Nodes];
    let (_worker, faults) = distant(&rig, &calls, Fault::Delay(ms(8))).await;
    rig.until(1400).await;
    faults.heal();
    rig.until(2000).await;
    assert_eq!(rig.times(), [1500]);
}

#[tokio::test(start_paused = true)]
async fn acknowledgements_share_calls_and_none_waits_long() {
    let rig = Rig::new();
    send_a_stream(&rig).await;
    let (_worker, faults) = distant(&rig, &[Call::Settle], Fault::DelayReply(ms(3))).await;
    rig.until(1001).await;
    assert!(rig.get("ok 1000").await.is_none(), "the first waits for nothing");
    rig.until(2025).await;
    rig.assert_empty().await;
    assert!(faults.count(Call::Settle) < 50, "{} calls", faults.count(Call::Settle));
}

#[tokio::test(start_paused = true)]
async fn a_short_lease_does_not_end_while_acknowledgements_gather() {
    let rig = Rig::new();
    send_a_stream(&rig).await;
    let (queue, _) = distant_queue(&rig, 1, &[Call::Settle], Fault::DelayReply(ms(3)));
    let worker = start(&queue, rig.route().lease(ms(10))).await;
    for millis in [1500, 1507, 1514] {
        rig.until(millis).await;
        assert!(rig.get(&format!("ok {}", millis - 5)).await.is_none(), "at {millis}");
    }
    rig.until(2100).await;
    assert_eq!((rig.runs().len(), counts(&worker).lost_leases), (1000, 0));
}

#[tokio::test(start_paused = true)]
async fn a_retry_does_not_wait_for_acknowledgements_to_gather() {
    let rig = Rig::new();
    rig.send("ok").after(ms(100)).await.unwrap();
    rig.send("fail once").after(ms(105)).await.unwrap();
    let _worker = distant(&rig, &[Call::Settle], Fault::DelayReply(ms(3))).await;
    rig.until(4000).await;
    assert_eq!(rig.times_of("fail once"), [105, 3105]);
}

#[tokio::test(start_paused = true)]
async fn ten_workers_make_few_more_claims_than_one_and_are_as_punctual() {
    let mut claims = Vec::new();
    for count in [1, 10] {
        let (rig, mut workers) = (Rig::new(), Vec::new());
        for seed in 1..=count {
            let (queue, faults) = distant_queue(&rig, seed, &[Call::Claim], Fault::DelayReply(ms(1)));
            let worker = queue.worker().standalone(true).route(rig.route()).start().await.unwrap();
            workers.push((worker, faults));
        }
        send_a_stream(&rig).await;
        rig.until(2100).await;
        assert!(worst_lateness(&rig) <= 5, "{} ms late with {count}", worst_lateness(&rig));
        claims.push(workers.iter().map(|(_, faults)| faults.count(Call::Claim)).sum::<u64>());
    }
    assert!(claims[1] < 3 * claims[0], "{claims:?}");
}

#[tokio::test(start_paused = true)]
async fn hand_offs_share_calls_and_stay_punctual() {
    let (rig, mut workers) = (Rig::new(), Vec::new());
    for seed in 1..=3 {
        let (queue, faults) = distant_queue(&rig, seed, &[Call::Claim], Fault::DelayReply(ms(1)));
        workers.push((start(&queue, rig.route().balancer(RoundRobin::default())).await, faults));
    }
    send_a_stream(&rig).await;
    rig.until(2100).await;
    assert!(worst_lateness(&rig) <= 10, "{} ms late", worst_lateness(&rig));
    let handed_off: u64 = workers.iter().map(|(worker, _)| counts(worker).handed_off).sum();
    let claims: u64 = workers.iter().map(|(_, faults)| faults.count(Call::Claim)).sum();
    assert!(handed_off > 600 && claims < 2000, "{handed_off} hand-offs, {claims} claims");
}

#[tokio::test(start_paused = true)]
async fn a_backlog_is_claimed_while_handlers_run_and_never_beyond_the_slots() {
    for pipelining in [false, true] {
        let rig = Rig::new();
        rig.send_many("takes 10", 9000).await;
        let (store, tricks) = rig.tampered_store(Tricks { pipelining, ..Tricks::default() });
        let store = FaultyStore::new(store, 1);
        store.faults().set_rate(Call::Claim, Fault::DelayReply(ms(10)), 1.0);
        let worker = start(&Queue::new(store), rig.route().concurrency(900)).await;
        let mut overlapped = 0;
        while counts(&worker).done < 9000 {
            tokio::time::sleep(ms(1)).await;
            let leased = rig.queue.stats(&JOBS).await.unwrap().running.get() as usize;
            assert!(leased <= 900, "{leased} are leased");
            overlapped += usize::from((1..leased).contains(&counts(&worker).running));
        }
        assert!(overlapped > 100, "{overlapped} of {} ms", rig.elapsed());
        assert!(tricks.lock().claims.contains(if pipelining { &300 } else { &450 }));
    }
}
