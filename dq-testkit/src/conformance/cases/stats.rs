use crate::conformance::kit::*;

async fn counts(kit: &Kit) -> [Count; 4] {
    let stats = kit.stats().await;
    [stats.waiting, stats.due, stats.running, stats.parked]
}

cases!(
    use __stats_tests;

    /// Each live record is in exactly one count as it goes from waiting to due to running, and then to parked.
    async fn follow_a_record_through_its_life(kit: Kit) {
        kit.put(due_at("a", future(0))).await;
        assert_eq!(counts(&kit).await, [1, 0, 0, 0]);
        kit.put(overdue("a")).await;
        assert_eq!(counts(&kit).await, [0, 1, 0, 0]);
        let held = kit.claim(1).await;
        assert_eq!(counts(&kit).await, [0, 0, 1, 0]);
        kit.apply_all(&held, |held| settlement(held, wait_until(future(0))).with_park(copy("key"))).await;
        assert_eq!(counts(&kit).await, [1, 0, 0, 1]);
    }

    /// A live lease or assignment counts as running, and one that has ended as due.
    async fn count_ended_leases_as_due(kit: Kit) {
        kit.put_all((0..7).map(overdue)).await;
        let held = kit.claim(6).await;
        kit.apply(&held[0], assign("other", HOUR)).await;
        kit.apply(&held[1], assign("other", MOMENT)).await;
        kit.abandon(&held[2]).await;
        assert_eq!(counts(&kit).await, [0, 3, 4, 0]);
    }

    /// `oldest_due` is the earliest due time among the records counted as due, ended leases included.
    async fn tell_the_oldest_due_time(kit: Kit) {
        kit.put_all([due_at("a", past(1)), due_at("b", past(2)), due_at("far", future(0))]).await;
        assert_eq!(kit.stats().await.oldest_due, Some(past(1)));
        let held = kit.claim(2).await;
        assert_eq!(kit.stats().await.oldest_due, None);
        kit.put(due_at("c", past(3))).await;
        assert_eq!(kit.stats().await.oldest_due, Some(past(3)));
        for held in held.iter().rev() {
            kit.abandon(held).await;
            assert_eq!(kit.stats().await.oldest_due, Some(held.due));
        }
    }

    /// Counts below the cap are exact. At the cap a store may stop, and must then say "at least".
    async fn stop_only_at_the_cap(kit: Kit) {
        kit.put_all((0..60).map(overdue).chain((60..80).map(|at| due_at(at, future(0))))).await;
        kit.apply_all(&kit.claim(40).await[..20], parking).await;
        for cap in [1, 7, 20, 21] {
            let stats = kit.stats_with(StatsRequest::new(cap)).await;
            for count in [stats.waiting, stats.due, stats.running, stats.parked] {
                let is_right = match count {
                    Count::Exactly(count) => count == 20,
                    at_least => (cap..=20).contains(&at_least.get()),
                };
                assert!(is_right, "with a cap of {cap}, four times 20 records gave {stats:?}");
            }
        }
    }

    /// Any cap is accepted, the greatest too.
    async fn accept_any_cap(kit: Kit) {
        kit.put(overdue("a")).await;
        assert_eq!(kit.stats_with(StatsRequest::new(u64::MAX)).await.due, 1);
        assert_ne!(kit.stats_with(StatsRequest::new(0)).await.due, 0);
    }
);
