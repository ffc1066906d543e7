use crate::conformance::kit::*;

cases!(
    use __claim_tests;

    /// A claim gives each record a lease with its token and one more in `claims`, changes nothing else, and
    /// returns the record as it then is.
    async fn leases_what_it_takes(kit: Kit) {
        let (put, request) = (due_at("a", past(7)), request(10));
        kit.put(put.clone()).await;
        let reply = kit.claim_with(&request).await;
        let mut expected = written(&put);
        expected.claims = 1;
        expected.lease = Some(Lease::new(Holder::Claim(request.token), (reply.now + HOUR).round_up()));
        assert_eq!(reply.value.records, [expected.clone()]);
        assert_eq!(kit.live("a").await, expected);
    }

    /// A claim takes no record that is due later.
    async fn takes_only_what_is_due(kit: Kit) {
        kit.put_all([due_at("far", future(0)), overdue("due"), message("near", When::After(HOUR))]).await;
        assert_eq!(ids(&kit.claim(10).await), ["due"]);
    }

    /// A claim takes the earliest due times first, and returns them in that order.
    async fn takes_the_earliest_first(kit: Kit) {
        kit.put_all(
            [("a", 500), ("b", 20), ("c", 4000), ("d", 3), ("e", 100)]
                .map(|(name, at)| due_at(name, past(at))),
        )
        .await;
        assert_eq!(ids(&kit.claim(3).await), ["d", "b", "e"]);
        assert_eq!(ids(&kit.claim(3).await), ["a", "c"]);
    }

    /// A claim takes as many records as its limit, and leases no others.
    async fn honours_its_limit(kit: Kit) {
        kit.put_all((0..50).map(overdue)).await;
        let mut taken = 0;
        for limit in [1, 10, 2] {
            assert_eq!(kit.claim(limit).await.len(), limit);
            taken += limit;
            assert_eq!(
                kit.list(Shelf::Live).await.iter().filter(|record| record.lease.is_some()).count(),
                taken
            );
        }
    }

    /// Assignments, ended leases and due records share one limit.
    async fn one_limit_covers_every_source(kit: Kit) {
        kit.put_all((0..9).map(overdue)).await;
        let held = kit.claim(6).await;
        kit.apply_all(&held[..3], |held| settlement(held, assign(ME, HOUR))).await;
        for held in &held[3..] {
            kit.abandon(held).await;
        }
        let mut all = Vec::new();
        for limit in [2, 2, 3, 2] {
            let records = kit.claim(limit).await;
            assert_eq!(records.len(), limit);
            all.extend(records);
        }
        assert_each_once(&all, 9);
    }

    /// A claim takes no further record once the bodies and states taken add up to its byte limit.
    async fn honours_its_byte_limit(kit: Kit) {
        let of_100_bytes = |at| {
            Put::new(id(at), Stamp(at), When::At(past(at)), vec![1; 60].into()).with_state(vec![2; 40].into())
        };
        kit.put_all((0..10).map(of_100_bytes)).await;
        let mut all = Vec::new();
        for (max_bytes, most) in [(250, 3), (200, 2)] {
            let records = kit.claim_with(&request(10).with_max_bytes(max_bytes)).await.value.records;
            assert!(
                (1..=most).contains(&records.len()),
                "{} records of 100 bytes came for {max_bytes}",
                records.len()
            );
            all.extend(records);
        }
        all.extend(kit.claim(10).await);
        assert_each_once(&all, 10);
    }

    /// A claim takes its first record whatever the byte limit.
    async fn takes_one_record_whatever_its_size(kit: Kit) {
        kit.put_all([due_at("a", past(1)), due_at("b", past(2)), due_at("c", past(3))]).await;
        assert_eq!(ids(&kit.claim_with(&request(10).with_max_bytes(1)).await.value.records), ["a"]);
        assert_eq!(ids(&kit.claim_with(&request(10).with_max_bytes(0)).await.value.records), ["b"]);
    }

    /// No claim takes a record whose lease is live, not even one by the same node.
    async fn leaves_live_leases_alone(kit: Kit) {
        let held = kit.running("a").await;
        for name in [ME, "other"] {
            assert_eq!(kit.claim_with(&request_by(name, 10, HOUR)).await.value.records, []);
        }
        assert_eq!(kit.live("a").await, held);
    }

    /// A record whose lease has ended is claimed again, and `claims` counts each holder that vanished.
    async fn takes_over_ended_leases(kit: Kit) {
        let put = overdue("a");
        kit.put(put.clone()).await;
        let mut expected = written(&put);
        for name in ["first", "second", "second"] {
            let request = request_by(name, 10, MOMENT);
            let reply = kit.claim_with(&request).await;
            expected.claims += 1;
            expected.lease = Some(Lease::new(Holder::Claim(request.token), (reply.now + MOMENT).round_up()));
            assert_eq!(reply.value.records, [expected.clone()]);
            kit.outlast(reply.now).await;
        }
    }

    /// A lease stays on its record after its end, until the record is claimed, settled or replaced.
    async fn an_ended_lease_stays_on_its_record(kit: Kit) {
        kit.put(overdue("a")).await;
        let reply = kit.claim_with(&request_by(ME, 1, MOMENT)).await;
        kit.outlast(reply.now).await;
        kit.stats().await;
        assert_eq!(kit.list(Shelf::Live).await, reply.value.records);
    }

    /// Taking over one ended lease leaves the others as they are, for their holders to settle.
    async fn touches_only_the_ended_leases_it_takes(kit: Kit) {
        kit.put_all((0..5).map(overdue)).await;
        let reply = kit.claim_with(&request_by(ME, 5, MOMENT)).await;
        kit.outlast(reply.now).await;
        let taken = kit.claim(1).await.remove(0);
        let rest: Vec<_> = reply.value.records.into_iter().filter(|record| record.id != taken.id).collect();
        kit.apply_all(&rest, ack).await;
        assert_eq!(kit.list(Shelf::Live).await, [taken]);
    }

    /// However many leases end together, claims of a bounded size recover them all.
    async fn recovers_thousands_of_leases(kit: Kit) {
        kit.put_all((0..2500).map(overdue)).await;
        let mut batches = Vec::new();
        for _ in 0..3 {
            batches.push(kit.claim(MAX_BATCH).await);
        }
        for held in batches {
            kit.apply_all(&held, |held| settlement(held, Action::Extend { lease: MOMENT })).await;
        }
        kit.outlast(kit.now().await).await;
        let mut all = Vec::new();
        for _ in 0..3 {
            all.extend(kit.claim(MAX_BATCH).await);
        }
        assert_each_once(&all, 2500);
        assert!(all.iter().all(|record| record.claims == 2), "a recovered record should have two claims");
    }

    /// A claim takes its node's live assignments before anything else, and leases them like any record.
    async fn takes_its_assignments_first(kit: Kit) {
        kit.put_all([due_at("abandoned", past(1)), due_at("assigned", past(9))]).await;
        let held = kit.claim(2).await;
        kit.apply(&held[1], assign(ME, HOUR)).await;
        kit.abandon(&held[0]).await;
        kit.put(overdue("due")).await;
        let (mut expected, request) = (kit.live("assigned").await, request(1));
        let reply = kit.claim_with(&request).await;
        expected.claims = 1;
        expected.lease = Some(Lease::new(Holder::Claim(request.token), (reply.now + HOUR).round_up()));
        assert_eq!(reply.value.records, [expected]);
        assert_eq!(sorted_ids(&kit.claim(10).await), ["abandoned", "due"]);
    }

    /// A live assignment goes to its node only, even among nodes whose names begin alike.
    async fn leaves_other_nodes_assignments_alone(kit: Kit) {
        kit.apply(&kit.running("a").await, assign("node:1", HOUR)).await;
        for name in [ME, "node", "node:", "node:10", "NODE:1"] {
            assert_eq!(kit.claim_with(&request_by(name, 10, HOUR)).await.value.records, [], "for {name:?}");
        }
        assert_eq!(ids(&kit.claim_with(&request_by("node:1", 10, HOUR)).await.value.records), ["a"]);
    }

    /// Once an assignment has ended anyone may claim the record, and its node then has no right to it.
    async fn takes_over_ended_assignments(kit: Kit) {
        kit.outlast(kit.apply(&kit.running("a").await, assign("other", MOMENT)).await).await;
        let taken = kit.claim(10).await;
        assert_eq!(Vec::from_iter(taken.iter().map(|record| (record.claims, record.revision))), [(1, 1)]);
        assert_eq!(kit.claim_with(&request_by("other", 10, HOUR)).await.value.records, []);
    }

    /// A node takes its own ended assignment once, like any ended lease.
    async fn takes_its_own_ended_assignment_once(kit: Kit) {
        kit.outlast(kit.apply(&kit.running("a").await, assign(ME, MOMENT)).await).await;
        assert_eq!(ids(&kit.claim(10).await), ["a"]);
        assert_eq!(kit.live("a").await.claims, 1);
    }

    /// A claim with the scope `Assigned` takes its node's live assignments and nothing else.
    async fn the_assigned_scope_takes_nothing_else(kit: Kit) {
        kit.put_all([
            due_at("mine", past(1)),
            due_at("theirs", past(2)),
            due_at("ended", past(3)),
            due_at("abandoned", past(4)),
        ])
        .await;
        let held = kit.claim(4).await;
        kit.apply(&held[0], assign(ME, HOUR)).await;
        kit.apply(&held[1], assign("other", HOUR)).await;
        kit.apply(&held[2], assign(ME, MOMENT)).await;
        kit.abandon(&held[3]).await;
        kit.put(overdue("due")).await;
        assert_eq!(
            ids(&kit.claim_with(&request(10).with_scope(Scope::Assigned)).await.value.records),
            ["mine"]
        );
    }

    /// A claim with a limit of zero changes nothing.
    async fn a_claim_of_zero_changes_nothing(kit: Kit) {
        let (assigned, abandoned) = (kit.running("assigned").await, kit.running("abandoned").await);
        kit.apply(&assigned, assign(ME, HOUR)).await;
        kit.abandon(&abandoned).await;
        kit.put(overdue("due")).await;
        let before = kit.list(Shelf::Live).await;
        kit.claim(0).await;
        for record in before {
            assert_eq!(kit.live(record.id.as_str()).await, record);
        }
    }

    /// Parked copies are never claimed.
    async fn never_takes_parked_copies(kit: Kit) {
        kit.reach(kit.park("a").await.due).await;
        for limit in [10, 0] {
            let claimed = kit.claim_with(&request(limit)).await.value;
            assert_eq!((claimed.records, claimed.next), (vec![], None));
        }
    }
);
