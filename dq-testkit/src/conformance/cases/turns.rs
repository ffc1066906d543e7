use futures::future::join;

use crate::conformance::groups::*;

cases!(
    use __turns_tests;

    /// A group that is full or out of rate takes none of a claim's room and causes no polling, however long its line.
    async fn a_limited_backlog_holds_up_nobody(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        let limits =
            [("full", Override::new(Some(1), None)), ("slow", Override::new(None, Some(Rate::per_hour(1))))];
        for (name, limit) in limits {
            kit.limits(LimitsUpdate::Override(Some(group(name)), limit)).await;
            kit.put_all((0..1200).map(|number| in_group(name, overdue(format_args!("{name} {number}")))))
                .await;
        }
        kit.takes(&["full 0", "slow 0"]).await;
        kit.put_all([in_group("other", due_at("grouped", past(9))), due_at("plain", past(9))]).await;
        assert_eq!(sorted_ids(&kit.claim(2).await), ["grouped", "plain"]);
        let reply = kit.claim_with(&request(10)).await;
        assert!(reply.value.records.is_empty(), "a limit was exceeded");
        assert!(reply.value.next.is_some_and(|next| next > reply.now + HOUR / 2), "{reply:?}");
    }

    /// Nothing remains of thousands of groups that were each used once, and the next group is served at once.
    async fn groups_that_were_used_once_are_forgotten(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        kit.declare(|limits| (limits.ordered, limits.group_rate) = (true, Some(Rate::per_second(1000))))
            .await;
        kit.put_all((0..2000).map(|number| in_group(&number.to_string(), overdue(number)))).await;
        for _ in 0..2 {
            let held = kit.claim(MAX_BATCH).await;
            assert_eq!(held.len(), MAX_BATCH, "a claim left ready groups behind");
            kit.apply_all(&held, |record| ack(record).with_terms(Some(Box::new(terms_of(record))))).await;
        }
        kit.outlast(kit.now().await).await;
        let claimed = kit.claim_with(&request(10)).await.value;
        assert_eq!((claimed.records, kit.groups().await), (vec![], vec![]));
        kit.put_grouped(&["a1"]).await;
        assert_eq!(ids(&kit.claim(1).await), ["a1"]);
    }

    /// A holder that was taken for dead frees no permit of its successor, or of anyone else, however often it settles.
    async fn a_late_holder_makes_no_room(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        kit.declare(|limits| (limits.group_concurrency, limits.total_concurrency) = (Some(2), Some(3))).await;
        kit.put_grouped(&["a1"]).await;
        let first = kit.claim_with(&request_by("vanishes", 10, MOMENT)).await;
        kit.outlast(first.now).await;
        kit.put_grouped(&["a2", "a3", "b1"]).await;
        let held = kit.takes(&["a1", "a2", "b1"]).await;
        kit.put_grouped(&["b2"]).await;
        for action in every_action() {
            assert_eq!(kit.end(&first.value.records[0], action, |_| {}).await, Settled::Stale);
            kit.takes(&[]).await;
        }
        kit.finish(&held[2]).await;
        kit.takes(&["b2"]).await;
    }

    /// A put that races the ack of its group's last record is not stranded.
    async fn a_put_races_the_last_ack(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        kit.declare(|limits| limits.ordered = true).await;
        kit.put_grouped(&["a0"]).await;
        let mut held = kit.takes(&["a0"]).await.remove(0);
        for round in 1..=60 {
            let name = format!("a{round}");
            let (put, ack) = (kit.put(in_group("a", overdue(&name))), kit.finish(&held));
            // A claim may find the group full, or its line empty.
            let mut taken = match round % 2 {
                0 => join(join(put, kit.claim(10)), ack).await.0.1,
                _ => join(join(ack, kit.claim(10)), put).await.0.1,
            };
            taken.extend(kit.claim(10).await);
            assert_eq!(ids(&taken), [&name], "it should be taken once");
            held = taken.remove(0);
        }
    }

    /// A record that arrives after a later one of its group has begun waits for that one, and is not passed over.
    async fn an_earlier_record_may_arrive_last(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        kit.declare(|limits| limits.ordered = true).await;
        kit.put_all([("second", 2), ("third", 3)].map(|(name, due)| in_group("g", due_at(name, past(due)))))
            .await;
        let held = kit.takes(&["second"]).await;
        kit.put(in_group("g", due_at("first", past(1)))).await;
        kit.takes(&[]).await;
        kit.finish(&held[0]).await;
        kit.finish(&kit.takes(&["first"]).await[0]).await;
        kit.takes(&["third"]).await;
    }
);
