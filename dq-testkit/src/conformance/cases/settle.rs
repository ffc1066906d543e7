use std::time::Duration;

use crate::conformance::kit::*;

/// Checks that no action by `token`, with or without a copy, is applied or changes anything.
async fn assert_powerless(kit: &Kit, name: &str, token: Token) {
    let before = kit.get(Shelf::Live, name).await;
    for action in every_action() {
        let plain = Settlement::new(id(name), token, action);
        for settlement in [plain.clone(), plain.with_park(copy("copy"))] {
            assert_eq!(kit.settle(settlement.clone()).await.value, Settled::Stale, "for {settlement:?}");
        }
    }
    assert_eq!(kit.get(Shelf::Live, name).await, before);
    assert_eq!(kit.list(Shelf::Parked).await, [], "a stale settlement parked a copy");
}

cases!(
    use __settle_tests;

    /// `Remove` deletes the record, and it does not return when its lease would have ended.
    async fn remove_deletes_the_record(kit: Kit) {
        kit.put(overdue("a")).await;
        let reply = kit.claim_with(&request_by(ME, 1, MOMENT)).await;
        kit.apply_all(&reply.value.records, ack).await;
        kit.outlast(reply.now).await;
        assert_eq!(kit.get(Shelf::Live, "a").await, None);
        assert_eq!(kit.claim(10).await, []);
    }

    /// `Wait` leaves a new due time and state, no lease, no claims and one more revision.
    async fn wait_lets_the_record_go(kit: Kit) {
        let held = kit.running("a").await;
        let now = kit.apply(&held, Action::Wait { due: When::After(HOUR), state: "new".into() }).await;
        let mut expected = Record::new(id("a"), held.stamp, (now + HOUR).round_up(), held.body, "new".into());
        expected.revision = 1;
        assert_eq!(kit.live("a").await, expected);
        assert_eq!(kit.claim(10).await, []);
    }

    /// A record that waits until a past time can be claimed at once, in the order of that time.
    async fn wait_may_name_a_past_time(kit: Kit) {
        let held = kit.running("b").await;
        kit.put_all([due_at("a", past(1)), due_at("c", past(3))]).await;
        kit.apply(&held, wait_until(past(2))).await;
        assert_eq!(ids(&kit.claim(10).await), ["a", "b", "c"]);
    }

    /// Every wait and assignment adds one revision and sets the state, even to nothing, and forgets vanished holders.
    async fn letting_go_counts_a_revision_and_resets_claims(kit: Kit) {
        let mut held = kit.running("a").await;
        for revision in 1..=4 {
            kit.abandon(&held).await;
            let state = Bytes::from("s".repeat(4 - revision as usize));
            let action = match revision % 2 {
                0 => Action::Wait { due: When::At(past(0)), state: state.clone() },
                _ => Action::Assign { node: node(ME), lease: HOUR, state: state.clone() },
            };
            kit.apply(&kit.claim(1).await[0], action).await;
            held = kit.claim(1).await.remove(0);
            assert_eq!((held.revision, held.claims, &held.state), (revision, 1, &state));
        }
    }

    /// `Extend` makes the lease end that long from now, be it sooner or later, and changes nothing else.
    async fn extend_moves_only_the_end(kit: Kit) {
        let mut held = kit.running("a").await;
        for lease in [3 * HOUR, HOUR / 2 + Duration::from_micros(1)] {
            let now = kit.apply(&held, Action::Extend { lease }).await;
            held.lease = held.token().map(|token| Lease::new(Holder::Claim(token), (now + lease).round_up()));
            assert_eq!(kit.live("a").await, held);
        }
    }

    /// An extended lease keeps other claims away past its old end.
    async fn extend_keeps_claims_away(kit: Kit) {
        kit.put(overdue("a")).await;
        let reply = kit.claim_with(&request_by(ME, 1, MOMENT)).await;
        kit.apply(&reply.value.records[0], Action::Extend { lease: HOUR }).await;
        kit.outlast(reply.now).await;
        assert_eq!(kit.claim(10).await, []);
    }

    /// `Assign` leaves a lease for its node, a new state, no claims, one more revision and the same due time.
    async fn assign_keeps_the_record_for_a_node(kit: Kit) {
        let held = kit.running("a").await;
        let now = kit.apply(&held, assign("other", 2 * HOUR)).await;
        let mut expected = Record::new(id("a"), held.stamp, held.due, held.body, "assigned".into());
        expected.revision = 1;
        expected.lease = Some(Lease::new(Holder::Assignee(node("other")), (now + 2 * HOUR).round_up()));
        assert_eq!(kit.live("a").await, expected);
    }

    /// A settlement with another token, however like the right one, is stale and changes nothing on either shelf.
    async fn needs_the_token(kit: Kit) {
        let Token(right) = kit.running("a").await.token().expect("a token");
        for wrong in [right ^ 1, right ^ (1 << 63), 0] {
            assert_powerless(&kit, "a", Token(wrong)).await;
        }
    }

    /// No token settles a record that is missing, was never claimed or is assigned.
    async fn needs_a_claim(kit: Kit) {
        kit.apply(&kit.running("assigned").await, assign(ME, HOUR)).await;
        kit.put(overdue("idle")).await;
        for name in ["missing", "idle", "assigned"] {
            assert_powerless(&kit, name, Token(0)).await;
        }
    }

    /// Every action but `Extend` uses up the token, so a settlement whose reply was lost is safe to repeat.
    async fn applies_once(kit: Kit) {
        for (name, action) in
            [("a", Action::Remove), ("b", wait_until(future(1))), ("c", assign("third", HOUR))]
        {
            let held = kit.running(name).await;
            kit.apply(&held, action).await;
            assert_powerless(&kit, name, held.token().expect("a token")).await;
        }
    }

    /// A settlement applies after its lease has ended, as long as nobody has claimed the record since.
    async fn applies_after_the_lease_has_ended(kit: Kit) {
        for (name, action) in ["a", "b", "c", "d"].into_iter().zip(every_action()) {
            kit.apply(&kit.abandon(&kit.running(name).await).await, action).await;
            assert_eq!(kit.claim(10).await, []);
        }
    }

    /// A holder whose record was claimed again can do nothing, while the new holder runs or after it has finished.
    async fn refuses_a_late_holder(kit: Kit) {
        let late = kit.abandon(&kit.running("a").await).await.token().expect("a token");
        let held = kit.claim(1).await.remove(0);
        assert_powerless(&kit, "a", late).await;
        kit.apply(&held, Action::Remove).await;
        assert_powerless(&kit, "a", late).await;
    }

    /// A parked copy has its own key, stamp and state, the record's body, revision 0, no claims and no lease. Its
    /// due time is the store's time, rounded up.
    async fn parks_a_copy(kit: Kit) {
        kit.apply(&kit.running("a").await, wait_until(past(0))).await;
        let (held, copy) = (kit.claim(1).await.remove(0), copy("key"));
        let now = kit.settle(ack(&held).with_park(copy.clone())).await.now;
        let expected = Record::new(copy.key, copy.stamp, now.round_up(), held.body, copy.state);
        assert_eq!(kit.get(Shelf::Parked, "key").await, Some(expected.clone()));
        assert_eq!(kit.list(Shelf::Parked).await, [expected]);
        assert_eq!(kit.list(Shelf::Live).await, []);
    }

    /// Any action may park a copy, and is applied as well.
    async fn parks_with_any_action(kit: Kit) {
        for (name, action) in ["a", "b", "c", "d"].into_iter().zip(every_action()) {
            let held = kit.running(name).await;
            kit.apply_all(std::slice::from_ref(&held), |held| {
                settlement(held, action.clone()).with_park(copy(name))
            })
            .await;
            assert_eq!(
                kit.get(Shelf::Parked, name).await.map(|copy| copy.body),
                Some(held.body.clone()),
                "for {action:?}"
            );
            assert_ne!(kit.get(Shelf::Live, name).await, Some(held), "{action:?} was not applied");
        }
    }

    /// A parked copy replaces any with the same key.
    async fn a_copy_replaces_one_with_its_key(kit: Kit) {
        let first = kit.park("a").await;
        kit.outlast(first.due).await;
        let second = kit.park("a").await;
        assert!(
            second.body != first.body && second.stamp != first.stamp && second.due > first.due,
            "{second:?}"
        );
        assert_eq!(kit.list(Shelf::Parked).await, [second]);
        assert_eq!(kit.stats().await.parked, 1);
    }

    /// Ids on one shelf have nothing to do with ids on the other.
    async fn a_copy_does_not_block_its_id(kit: Kit) {
        let parked = kit.park("a").await;
        let put = overdue("a").with_condition(Condition::IfAbsent);
        assert_eq!(kit.put(put).await.value, PutResult::Created { due: past(0) });
        kit.apply(&kit.claim(1).await[0], Action::Remove).await;
        assert_eq!(kit.list(Shelf::Parked).await, [parked]);
    }

    /// One batch may mix actions, tokens and stale entries. Each gets its own result, by position.
    async fn a_batch_may_mix_everything(kit: Kit) {
        let (mut all, mut expected) = (Vec::new(), Vec::new());
        for (name, action) in ["z", "b", "y", "a"].into_iter().zip(every_action()) {
            all.push(settlement(&kit.running(name).await, action.clone()));
            all.push(Settlement::new(
                kit.running(&format!("{name}-stale")).await.id,
                Token(unique()),
                action,
            ));
            expected.extend([Settled::Applied, Settled::Stale]);
        }
        assert_eq!(kit.settle_all(all).await, expected);
        assert_eq!(kit.get(Shelf::Live, "z").await, None);
        assert_eq!(kit.live("b").await.due, future(0));
        assert_eq!(kit.live("a").await.state, "assigned");
        assert_eq!(kit.stats().await.running, 6);
    }
);
