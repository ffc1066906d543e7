use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::join_all;

use crate::conformance::kit::*;

/// Starts `task` at once, in parallel where the runtime has threads. Its panic becomes the caller's.
fn start<T: Send + 'static>(task: impl Future<Output = T> + Send + 'static) -> impl Future<Output = T> {
    let handle = tokio::spawn(task);
    async { handle.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())) }
}

/// Runs two tasks at once. The second starts first in odd rounds.
async fn race<A: Send + 'static, B: Send + 'static>(
    round: u64,
    a: impl Future<Output = A> + Send + 'static,
    b: impl Future<Output = B> + Send + 'static,
) -> (A, B) {
    if round.is_multiple_of(2) {
        futures::join!(start(a), start(b))
    } else {
        let (b, a) = futures::join!(start(b), start(a));
        (a, b)
    }
}

/// Claims `limit` at a time until nothing comes.
async fn claim_all(kit: Kit, limit: usize) -> Vec<Record> {
    let mut all = Vec::new();
    while all.len() < 5000 {
        let records = kit.claim(limit).await;
        if records.is_empty() {
            break;
        }
        all.extend(records);
        tokio::task::yield_now().await;
    }
    all
}

/// Lets six claimers compete, then takes whatever they skipped as locked.
async fn compete(kit: &Kit) -> Vec<Record> {
    let mut all =
        join_all([1, 10, 10, 25, 25, 60].map(|limit| start(claim_all(kit.clone(), limit)))).await.concat();
    all.extend(claim_all(kit.clone(), MAX_BATCH).await);
    all
}

const ROUNDS: u64 = 12;

cases!(
    use __races_tests;

    /// Competing claims keep to their limits, take every record, and never take the same one.
    async fn claims_never_overlap(kit: Kit) {
        kit.put_all((0..600).map(|at| due_at(at, past(at / 50)))).await;
        assert_each_once(&compete(&kit).await, 600);
    }

    /// Of claims that compete for ended leases and for one node's assignments, exactly one takes each.
    async fn recoveries_never_overlap(kit: Kit) {
        kit.put_all((0..400).map(overdue)).await;
        let held = kit.claim(400).await;
        kit.apply_all(&held[..200], |held| settlement(held, assign(ME, HOUR))).await;
        kit.apply_all(&held[200..], |held| settlement(held, Action::Extend { lease: MOMENT })).await;
        kit.outlast(kit.now().await).await;
        assert_each_once(&compete(&kit).await, 400);
    }

    /// When a late settlement races a recovery, exactly one wins: it is applied and nobody else takes the record,
    /// or it is stale, parks nothing, and the record is taken once more.
    async fn an_ack_races_recovery(kit: Kit) {
        for round in 0..ROUNDS {
            let kit = kit.on(&format!("round-{round}"));
            kit.put_all((0..20).map(overdue)).await;
            let reply = kit.claim_with(&request_by(ME, 20, MOMENT)).await;
            kit.outlast(reply.now).await;
            let late = reply.value.records;
            let decide =
                |(held, action): (&Record, Action)| settlement(held, action).with_park(copy(&held.id));
            let all = Vec::from_iter(late.iter().zip(every_action().into_iter().cycle()).map(decide));
            let holder = kit.clone();
            let (results, mut recovered) =
                race(round, async move { holder.settle_all(all).await }, claim_all(kit.clone(), 7)).await;
            recovered.extend(kit.claim(20).await);
            let parked = kit.list(Shelf::Parked).await;
            for (held, result) in late.iter().zip(results) {
                let times = |records: &[Record]| records.iter().filter(|record| record.id == held.id).count();
                let expected = if result == Settled::Applied { (0, 1) } else { (1, 0) };
                assert_eq!(
                    (times(&recovered), times(&parked)),
                    expected,
                    "times recovered and parked after {result:?}"
                );
            }
        }
    }

    /// When a removal races a claim, it says "was running" exactly if the claim took the record.
    async fn a_removal_races_a_claim(kit: Kit) {
        for round in 0..ROUNDS {
            kit.put_all((0..20).map(overdue)).await;
            let remover = kit.clone();
            let remove =
                async move { remover.remove_all(Shelf::Live, (0..20).map(|at| Remove::new(id(at)))).await };
            let (results, taken) = race(round, remove, claim_all(kit.clone(), 7)).await;
            for (at, result) in results.into_iter().enumerate() {
                assert_eq!(
                    result,
                    Removed::Deleted { was_running: taken.iter().any(|record| record.id == id(at)) }
                );
            }
            assert_eq!(kit.list(Shelf::Live).await, []);
        }
    }

    /// When a replacement races a claim, it says "was running" exactly if the claim took the old record, and the new
    /// one has no lease either way.
    async fn a_replacement_races_a_claim(kit: Kit) {
        for round in 0..ROUNDS {
            kit.put_all((0..20).map(overdue)).await;
            let puts = Vec::from_iter((0..20).map(|at| due_at(at, future(at))));
            let (expected, producer) = (Vec::from_iter(puts.iter().map(written)), kit.clone());
            let (results, taken) =
                race(round, async move { producer.put_all(puts).await }, claim_all(kit.clone(), 7)).await;
            for (new, result) in expected.iter().zip(results) {
                let was_running = taken.iter().any(|record| record.id == new.id);
                assert_eq!(result, PutResult::Replaced { due: new.due, was_running });
            }
            assert_eq!(kit.list(Shelf::Live).await, expected);
        }
    }

    /// Of puts that race to create an id, exactly one does, whatever the order of their batches.
    async fn one_put_creates(kit: Kit) {
        for (round, condition) in
            [Condition::IfAbsent, Condition::Always].into_iter().cycle().take(6).enumerate()
        {
            let kit = kit.on(&format!("round-{round}"));
            let puts = |producer: u64| {
                (0..10).map(move |at| overdue((at + 3 * producer) % 10).with_condition(condition))
            };
            let results = put_at_once(&kit, (0..4).map(|producer| puts(producer).collect())).await;
            for record in kit.list(Shelf::Live).await {
                let created = |(put, result): &&(Put, PutResult)| {
                    put.id == record.id && matches!(result, PutResult::Created { .. })
                };
                let creators = Vec::from_iter(results.iter().filter(created).map(|(put, _)| put.stamp));
                assert_eq!(creators.len(), 1, "this many puts created {:?}", record.id);
                assert!(
                    condition == Condition::Always || creators == [record.stamp],
                    "a kept record was replaced"
                );
            }
            assert_eq!(kit.stats().await.due, 10);
        }
    }

    /// Of puts that race to replace one version, exactly one does.
    async fn one_put_replaces_a_version(kit: Kit) {
        kit.put(overdue("a")).await;
        for _ in 0..ROUNDS {
            let condition = Condition::IfUnchanged(kit.live("a").await.version());
            let results =
                put_at_once(&kit, (0..4).map(|_| vec![overdue("a").with_condition(condition)])).await;
            let winners =
                results.iter().filter(|(_, result)| *result != PutResult::Changed).map(|(put, _)| put.stamp);
            assert_eq!(Vec::from_iter(winners), [kit.live("a").await.stamp]);
        }
    }

    /// A put that races its own repeat is applied once, and both report that.
    async fn a_put_races_its_repeat(kit: Kit) {
        for round in 0..ROUNDS {
            let results = put_at_once(&kit, vec![vec![overdue(round)]; 3]).await;
            assert_eq!(
                Vec::from_iter(results.into_iter().map(|(_, result)| result)),
                [PutResult::Created { due: past(0) }; 3]
            );
        }
    }

    /// A settlement that races its own repeat is applied once.
    async fn a_settlement_races_its_repeat(kit: Kit) {
        for round in 0..ROUNDS {
            let wait = settlement(&kit.running("a").await, wait_until(future(0)));
            let settle = |kit: Kit, wait| async move { kit.settle(wait).await.value };
            let (first, second) =
                race(round, settle(kit.clone(), wait.clone()), settle(kit.clone(), wait)).await;
            assert_ne!(first, second);
            assert_eq!(kit.live("a").await.revision, 1);
        }
    }

    /// While producers replace records that workers claim and acknowledge, no version is claimed twice, and each is
    /// either replaced or acknowledged: an old version's ack never removes a new one.
    async fn replacing_while_claimed_loses_nothing(kit: Kit) {
        let finished = Arc::new(AtomicBool::new(false));
        let workers = join_all([(); 2].map(|()| start(work(kit.clone(), finished.clone()))));
        let producers = join_all([(); 3].map(|()| start(replace_in_a_loop(kit.clone()))));
        let results = producers.await.concat();
        finished.store(true, Ordering::SeqCst);
        let mut handled = workers.await.concat();
        handled.extend(work(kit.clone(), finished).await);

        let mut claims = BTreeMap::new();
        for (record, _) in &handled {
            assert_eq!(claims.insert(record.stamp.0, record.claims), None, "{record:?} was claimed twice");
        }
        let created = results.iter().filter(|result| matches!(result, PutResult::Created { .. })).count();
        let interrupted = results
            .iter()
            .filter(|result| matches!(result, PutResult::Replaced { was_running: true, .. }))
            .count();
        let acknowledged = handled.iter().filter(|(_, result)| *result == Settled::Applied).count();
        assert_eq!(acknowledged, created, "every record that was created must end in exactly one ack");
        assert_eq!(
            handled.len() - acknowledged,
            interrupted,
            "a stale ack must match a replacement of a running record"
        );
        assert_eq!(kit.list(Shelf::Live).await, []);
    }
);

/// Sends batches at once, and pairs each put with its result.
async fn put_at_once(kit: &Kit, batches: impl IntoIterator<Item = Vec<Put>>) -> Vec<(Put, PutResult)> {
    let send = |puts: Vec<Put>| {
        let kit = kit.clone();
        start(async move { Vec::from_iter(puts.clone().into_iter().zip(kit.put_all(puts).await)) })
    };
    join_all(batches.into_iter().map(send)).await.concat()
}

async fn replace_in_a_loop(kit: Kit) -> Vec<PutResult> {
    let mut results = Vec::new();
    for _ in 0..20 {
        results.extend(kit.put_all((0..10).map(overdue)).await);
        tokio::time::sleep(MOMENT).await;
    }
    results
}

/// Claims and acknowledges until nothing is left after the producers have `finished`.
async fn work(kit: Kit, finished: Arc<AtomicBool>) -> Vec<(Record, Settled)> {
    let mut handled = Vec::new();
    while handled.len() < 5000 {
        let is_last = finished.load(Ordering::SeqCst);
        let held = kit.claim(4).await;
        if held.is_empty() && is_last {
            break;
        }
        if held.is_empty() || handled.len().is_multiple_of(3) {
            tokio::time::sleep(MOMENT).await;
        }
        let results = kit.settle_all(Vec::from_iter(held.iter().map(ack))).await;
        handled.extend(held.into_iter().zip(results));
    }
    handled
}
