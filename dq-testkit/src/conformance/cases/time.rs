use std::time::Duration;

use crate::conformance::kit::*;

const DAY: Duration = Duration::from_hours(24);

/// Claims until the only record comes, and checks that it comes if and only if the store's time has reached `time`.
async fn assert_claimable_from(kit: &Kit, time: Timestamp) {
    let start = tokio::time::Instant::now();
    loop {
        let reply = kit.claim_with(&request(1)).await;
        let taken = !reply.value.records.is_empty();
        assert_eq!(taken, reply.now >= time, "claimable from {time:?}; at {:?}, taken: {taken}", reply.now);
        if taken {
            return;
        }
        assert!(start.elapsed() < PATIENCE, "the store's clock does not reach {time:?}");
        tokio::time::sleep(MOMENT).await;
    }
}

cases!(
    use __time_tests;

    /// Every reply carries the store's time, which moves on and does not go back.
    async fn every_reply_tells_the_time(kit: Kit) {
        let (store, topic, page, stats) =
            (kit.store(), kit.topic(), PageRequest::default(), StatsRequest::default());
        let removal = [Remove::new(id("missing"))];
        let start = kit.now().await;
        assert!((past(0)..future(0)).contains(&start), "the store's clock shows {start:?}");
        kit.outlast(start).await;
        let times = [
            start + MOMENT,
            kit.put(overdue("a")).await.now,
            kit.claim_with(&request(1)).await.now,
            kit.settle(Settlement::new(id("a"), Token(0), Action::Remove)).await.now,
            time_of(|| store.remove(topic, Shelf::Live, &removal)).await,
            time_of(|| store.list(topic, Shelf::Live, &page)).await,
            time_of(|| store.stats(topic, &stats)).await,
            time_of(|| store.topics(&page)).await,
            time_of(|| store.set_paused(topic, true)).await,
            kit.claim_with(&request(1)).await.now,
            kit.nodes(NodeUpdate::Read).await.now,
            time_of(|| store.put(topic, &[])).await,
            time_of(|| store.settle(topic, &[])).await,
            time_of(|| store.remove(topic, Shelf::Live, &[])).await,
            kit.now().await,
        ];
        assert!(times.is_sorted(), "calls in a row gave the times {times:#?}");
    }

    /// A store that declares `tokio_clock` moves exactly with tokio's paused time. Any other moves with real time.
    async fn the_clock_is_the_declared_one(kit: Kit) {
        let pause = if kit.capabilities().tokio_clock { DAY } else { 20 * MOMENT };
        let outside = tokio::time::Instant::now();
        let before = kit.now().await;
        tokio::time::sleep(pause).await;
        let passed = kit.now().await.since(before);
        let slack = if kit.capabilities().tokio_clock { Duration::ZERO } else { 1000 * MOMENT };
        let possible = pause.saturating_sub(slack.min(pause / 2))..=outside.elapsed() + slack;
        assert!(possible.contains(&passed), "{passed:?} passed on the store's clock in a sleep of {pause:?}");
    }

    /// A delay counts from the store's time, and the due time is rounded up to a whole millisecond.
    async fn delays_round_up(kit: Kit) {
        for nanos in [0, 1, 1_000, 499_000, 999_999, 1_000_000, 1_000_001, 3_600_000_000_123] {
            let due = When::After(Duration::from_nanos(nanos));
            let held = kit.running("a").await;
            let now = kit.apply(&held, Action::Wait { due, state: Bytes::new() }).await;
            assert_eq!(kit.live("a").await.due, due.resolve(now), "for a wait of {due:?} at {now:?}");
            let now = kit.put(message("a", due)).await.now;
            assert_eq!(kit.live("a").await.due, due.resolve(now), "for a put of {due:?} at {now:?}");
        }
    }

    /// A due time with a fraction of a millisecond is rounded up.
    async fn times_round_up(kit: Kit) {
        for (micros, millis) in [(0, 0), (1, 1), (499, 1), (999, 1), (1000, 1), (1001, 2)] {
            let time = future(0) + Duration::from_micros(micros);
            kit.apply(&kit.running("waited").await, wait_until(time)).await;
            assert_eq!(kit.live("waited").await.due, future(millis));
            assert_eq!(kit.put(due_at(micros, time)).await.value, PutResult::Created { due: future(millis) });
        }
    }

    /// A whole call acts as of the time in its reply: equal delays in one batch give equal due times.
    async fn a_batch_has_one_time(kit: Kit) {
        let puts = Vec::from_iter((0..500).map(|at| message(at, When::After(HOUR))));
        let reply = crate::patient::call(|| kit.store().put(kit.topic(), &puts)).await.expect("`put` failed");
        for result in reply.value.into_iter().filter(|&result| result != PutResult::Busy) {
            assert_eq!(result, PutResult::Created { due: (reply.now + HOUR).round_up() });
        }
    }

    /// A record can be claimed from the moment when the store's time reaches its due time, and never before.
    async fn never_early(kit: Kit) {
        for micros in [0, 300, 2_000, 5_700, 12_001] {
            kit.put(message(micros, When::After(Duration::from_micros(micros)))).await;
            assert_claimable_from(&kit, kit.live(&micros.to_string()).await.due).await;
        }
    }

    /// A lease or assignment ends at the moment when the store's time reaches its end, and never before.
    async fn leases_end_on_time(kit: Kit) {
        for (name, lease) in [("a", MOMENT), ("b", Duration::from_micros(7_300))] {
            let now = kit.apply(&kit.running(name).await, Action::Extend { lease }).await;
            assert_claimable_from(&kit, (now + lease).round_up()).await;
            let now = kit.apply(&kit.running(name).await, assign("other", lease)).await;
            assert_claimable_from(&kit, (now + lease).round_up()).await;
        }
    }

    /// Times from the start of 1970 to the end of 9999 are stored as given, and past ones are due now.
    async fn extreme_times_are_kept(kit: Kit) {
        let times = [Timestamp::MIN, Timestamp::from_millis(1), Timestamp::MAX - MOMENT, Timestamp::MAX];
        for (at, time) in times.into_iter().enumerate() {
            assert_eq!(kit.put(due_at(at, time)).await.value, PutResult::Created { due: time });
            assert_eq!(kit.live(&at.to_string()).await.due, time);
        }
        assert_eq!(kit.stats().await.oldest_due, Some(Timestamp::MIN));
        let held = kit.claim(10).await;
        assert_eq!(ids(&held), ["0", "1"]);
        kit.apply_all(&held, |held| settlement(held, wait_until(Timestamp::MAX))).await;
        assert_eq!(kit.claim_with(&request(10)).await.value.next, Some(Timestamp::MAX - MOMENT));
    }

    /// Long delays neither overflow nor come early, and the longest stop at the end of 9999.
    async fn extreme_delays_are_kept(kit: Kit) {
        for delay in [25 * DAY, 50 * DAY, 36_500 * DAY, 3_650_000 * DAY, Duration::MAX] {
            let due = When::After(delay);
            let now =
                kit.apply(&kit.running("waited").await, Action::Wait { due, state: Bytes::new() }).await;
            assert_eq!(kit.live("waited").await.due, due.resolve(now), "for a wait of {delay:?}");
            let now = kit.put(message("put", due)).await.now;
            assert_eq!(kit.live("put").await.due, due.resolve(now), "for a put of {delay:?}");
            assert_eq!(kit.claim(10).await, []);
        }
    }

    /// Long leases neither overflow nor end early.
    async fn extreme_leases_are_kept(kit: Kit) {
        for lease in [25 * DAY, 36_500 * DAY, Duration::MAX] {
            let end = async || kit.live("a").await.lease.map(|lease| lease.end);
            kit.put(overdue("a")).await;
            let reply = kit.claim_with(&request_by(ME, 1, lease)).await;
            assert_eq!(end().await, Some((reply.now + lease).round_up()), "for a claim of {lease:?}");
            for action in [Action::Extend { lease }, assign("other", lease)] {
                let now = kit.apply(&reply.value.records[0], action.clone()).await;
                assert_eq!(end().await, Some((now + lease).round_up()), "for {action:?}");
                assert_eq!(kit.claim(10).await, []);
            }
        }
    }
);

async fn time_of<T, F: Future<Output = Reply<T>>>(call: impl Fn() -> F) -> Timestamp {
    crate::patient::call(call).await.expect("a call failed").now
}
