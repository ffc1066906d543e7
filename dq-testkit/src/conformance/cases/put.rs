use crate::conformance::kit::*;

fn unchanged(put: Put, version: Version) -> Put {
    put.with_condition(Condition::IfUnchanged(version))
}

cases!(
    use __put_tests;

    /// A written record has the put's stamp, body, state and due time, revision 0, no claims and no lease.
    async fn creates_the_record_as_given(kit: Kit) {
        let put = due_at("a", future(5));
        assert_eq!(kit.put(put.clone()).await.value, PutResult::Created { due: future(5) });
        assert_eq!(kit.live("a").await, written(&put));
    }

    /// A put replaces the record with its id, whose old due time no longer counts.
    async fn replaces_the_record_with_its_id(kit: Kit) {
        kit.put_all([overdue("later"), due_at("sooner", future(0))]).await;
        let (later, sooner) = (due_at("later", future(1)), due_at("sooner", past(1)));
        let replaced = |due| PutResult::Replaced { due, was_running: false };
        assert_eq!(
            kit.put_all([later.clone(), sooner.clone()]).await,
            [replaced(future(1)), replaced(past(1))]
        );
        assert_eq!(kit.list(Shelf::Live).await, [written(&sooner), written(&later)]);
        assert_eq!(ids(&kit.claim(10).await), ["sooner"]);
    }

    /// Replacing clears the lease, the claims and the revision, so the new record can be claimed at once and the
    /// old holder can do nothing to it.
    async fn replacing_clears_the_lease(kit: Kit) {
        kit.apply(&kit.running("a").await, wait_until(past(1))).await;
        let old = kit.claim(1).await.remove(0);
        let new = overdue("a");
        kit.put(new.clone()).await;
        assert_eq!(kit.live("a").await, written(&new));
        assert_eq!(kit.settle(ack(&old)).await.value, Settled::Stale);
        let taken = kit.claim(10).await;
        assert_eq!(
            Vec::from_iter(taken.iter().map(|record| (record.stamp, record.claims))),
            [(new.stamp, 1)]
        );
    }

    /// Replacing clears an assignment, and neither it nor the end of an old lease brings the new record early.
    async fn replacing_leaves_no_trace_of_a_lease(kit: Kit) {
        kit.apply(&kit.running("assigned").await, assign("other", HOUR)).await;
        kit.abandon(&kit.running("abandoned").await).await;
        kit.put_all([due_at("assigned", future(0)), due_at("abandoned", future(0))]).await;
        let claimed = kit.claim_with(&request_by("other", 10, HOUR)).await.value;
        assert_eq!((claimed.records, claimed.next), (vec![], Some(future(0))));
        let stats = kit.stats().await;
        assert_eq!([stats.waiting, stats.due, stats.running], [2, 0, 0]);
    }

    /// A replacement says whether the old record had a live lease or assignment.
    async fn replacing_tells_whether_it_was_running(kit: Kit) {
        kit.running("running").await;
        kit.apply(&kit.running("assigned").await, assign("other", HOUR)).await;
        kit.abandon(&kit.running("abandoned").await).await;
        kit.put(overdue("idle")).await;
        let results = kit.put_all(["running", "assigned", "abandoned", "idle"].map(overdue)).await;
        let expected =
            [true, true, false, false].map(|was_running| PutResult::Replaced { due: past(0), was_running });
        assert_eq!(results, expected);
    }

    /// `IfAbsent` creates a record, or else leaves the one it finds as it is and reports that one's due time.
    async fn if_absent_keeps_what_it_finds(kit: Kit) {
        let running = kit.running("running").await;
        let waiting = due_at("waiting", future(1));
        kit.put(waiting.clone()).await;
        let puts = ["running", "new", "waiting"]
            .map(|name| due_at(name, future(2)).with_condition(Condition::IfAbsent));
        assert_eq!(
            kit.put_all(puts.clone()).await,
            [
                PutResult::Kept { due: past(0) },
                PutResult::Created { due: future(2) },
                PutResult::Kept { due: future(1) }
            ]
        );
        assert_eq!(kit.live("running").await, running);
        assert_eq!(kit.live("waiting").await, written(&waiting));
        assert_eq!(kit.live("new").await, written(&puts[1]));
    }

    /// `IfUnchanged` replaces a record that has exactly its version, with or without a holder.
    async fn if_unchanged_replaces_its_version(kit: Kit) {
        let running = kit.running("running").await;
        kit.apply(&kit.running("waited").await, wait_until(future(0))).await;
        kit.apply(&kit.running("assigned").await, assign("other", HOUR)).await;
        kit.apply(&running, Action::Extend { lease: 2 * HOUR }).await;
        let abandoned = kit.abandon(&kit.running("abandoned").await).await;
        let (waited, assigned) = (kit.live("waited").await, kit.live("assigned").await);
        for (old, was_running) in [(running, true), (waited, false), (assigned, true), (abandoned, false)] {
            let new = unchanged(due_at(&old.id, future(1)), old.version());
            assert_eq!(kit.put(new.clone()).await.value, PutResult::Replaced { due: future(1), was_running });
            assert_eq!(kit.live(old.id.as_str()).await, written(&new));
        }
    }

    /// `IfUnchanged` writes nothing if the stamp, the revision or the token differs.
    async fn if_unchanged_compares_every_part(kit: Kit) {
        let running = kit.running("running").await;
        kit.put(due_at("waiting", future(0))).await;
        for record in [running, kit.live("waiting").await] {
            let Version { stamp, revision, token, .. } = record.version();
            let others = [
                Version::new(Stamp(stamp.0 ^ 1), revision, token),
                Version::new(stamp, revision + 1, token),
                Version::new(stamp, revision, Some(Token(unique()))),
                Version::new(stamp, revision, token.xor(Some(Token(0)))),
            ];
            for other in others {
                let result = kit.put(unchanged(overdue(&record.id), other)).await.value;
                assert_eq!(result, PutResult::Changed, "{other:?} passed for {:?}", record.version());
            }
            assert_eq!(kit.live(record.id.as_str()).await, record);
        }
    }

    /// `IfUnchanged` never creates a record.
    async fn if_unchanged_needs_a_record(kit: Kit) {
        let put = unchanged(overdue("a"), Version::new(Stamp(0), 0, None));
        assert_eq!(kit.put(put).await.value, PutResult::Changed);
        assert_eq!(kit.get(Shelf::Live, "a").await, None);
    }

    /// A put that finds its own stamp changes nothing, so a repeat keeps the first due time.
    async fn a_repeat_keeps_the_first_due_time(kit: Kit) {
        let put = message("a", When::After(HOUR));
        let first = kit.put(put.clone()).await;
        let record = kit.live("a").await;
        kit.outlast(first.now + MOMENT).await;
        assert_eq!(kit.put(put).await.value, first.value);
        assert_eq!(kit.list(Shelf::Live).await, [record]);
    }

    /// A put that finds its own stamp reports its first outcome, whatever its condition.
    async fn a_repeat_reports_the_first_outcome(kit: Kit) {
        kit.running("running").await;
        kit.put_all([due_at("idle", future(0)), due_at("versioned", future(0))]).await;
        let puts = [
            overdue("running"),
            overdue("idle"),
            overdue("new"),
            overdue("absent").with_condition(Condition::IfAbsent),
            unchanged(overdue("versioned"), kit.live("versioned").await.version()),
        ];
        let first = kit.put_all(puts.clone()).await;
        assert_eq!(kit.put_all(puts.clone()).await, first);
        let held = kit.claim(10).await;
        assert_eq!(kit.put_all(puts.clone()).await, first, "after a claim");
        kit.apply_all(&held, |held| settlement(held, wait_until(past(0)))).await;
        assert_eq!(kit.put_all(puts).await, first, "after a wait");
    }

    /// A put that finds its own stamp undoes neither a claim nor a settlement, and reports the present due time.
    async fn a_repeat_undoes_nothing(kit: Kit) {
        let put = overdue("a");
        kit.put(put.clone()).await;
        let held = kit.claim(1).await.remove(0);
        kit.put(put.clone()).await;
        assert_eq!(kit.live("a").await, held);
        kit.apply(&held, wait_until(future(3))).await;
        let waiting = kit.live("a").await;
        assert_eq!(kit.put(put).await.value, PutResult::Created { due: future(3) });
        assert_eq!(kit.live("a").await, waiting);
    }

    /// A store remembers a stamp only while its record is there: a repeat that comes after the ack creates it anew.
    async fn a_repeat_after_the_ack_creates_again(kit: Kit) {
        let put = overdue("a");
        kit.put(put.clone()).await;
        kit.apply_all(&kit.claim(1).await, ack).await;
        assert_eq!(kit.put(put.clone()).await.value, PutResult::Created { due: past(0) });
        assert_eq!(kit.live("a").await, written(&put));
    }

    /// An id that was removed while it ran starts afresh, and its old holder can do nothing to it.
    async fn a_removed_id_starts_afresh(kit: Kit) {
        let old = kit.running("a").await;
        kit.remove(Shelf::Live, "a").await;
        let new = due_at("a", past(9));
        assert_eq!(kit.put(new.clone()).await.value, PutResult::Created { due: past(9) });
        assert_eq!(kit.settle(ack(&old)).await.value, Settled::Stale);
        assert_eq!(kit.live("a").await, written(&new));
        assert_eq!(kit.claim(1).await[0].claims, 1);
    }
);
