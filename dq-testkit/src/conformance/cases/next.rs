use crate::conformance::kit::*;

/// Checks a next time that may be the earliest due time or, in a store that counts them, the end of a lease.
#[track_caller]
fn assert_next(kit: &Kit, next: Option<Timestamp>, lease_end: Timestamp, due: Option<Timestamp>) {
    if kit.capabilities().lossless {
        assert_eq!(next, Some(lease_end), "a lossless store must count the ends of leases");
    } else {
        assert!(next == due || next == Some(lease_end), "next is {next:?}, not {due:?} or {lease_end:?}");
    }
}

fn end_of(record: &Record) -> Timestamp {
    record.lease.as_ref().expect("the record has lost its lease").end
}

cases!(
    use __next_tests;

    /// With no records there is no next time.
    async fn is_none_without_records(kit: Kit) {
        assert_eq!(kit.claim_with(&request(10)).await.value.next, None);
        kit.apply(&kit.running("a").await, Action::Remove).await;
        for limit in [10, 0] {
            assert_eq!(kit.claim_with(&request(limit)).await.value.next, None);
        }
    }

    /// When nothing is due, the next time is the earliest due time, as puts, waits and removals leave it.
    async fn is_the_earliest_due_time(kit: Kit) {
        let expect = async |due| {
            for limit in [10, 0] {
                assert_eq!(
                    kit.claim_with(&request(limit)).await.value.next,
                    Some(due),
                    "for a claim of {limit}"
                );
            }
        };
        kit.put_all([due_at("a", future(30)), due_at("b", future(20)), due_at("c", future(40))]).await;
        expect(future(20)).await;
        kit.remove(Shelf::Live, "b").await;
        expect(future(30)).await;
        kit.apply(&kit.running("d").await, wait_until(future(10))).await;
        expect(future(10)).await;
    }

    /// After a claim that reached its limit of records, the next time is the reply's own.
    async fn is_now_after_a_full_claim(kit: Kit) {
        kit.put_all((0..4).map(overdue)).await;
        for _ in 0..2 {
            let reply = kit.claim_with(&request(2)).await;
            assert_eq!(reply.value.next, Some(reply.now));
        }
    }

    /// After a claim that reached its limit of bytes, the next time is the reply's own.
    async fn is_now_at_the_byte_limit(kit: Kit) {
        kit.put_all((0..4).map(overdue)).await;
        let reply = kit.claim_with(&request(10).with_max_bytes(1)).await;
        assert_eq!(reply.value.next, Some(reply.now));
    }

    /// After a claim that was not full, the next time is after now: the records just taken are no reason to return.
    async fn is_later_after_a_partial_claim(kit: Kit) {
        kit.put_all([overdue("a"), due_at("b", future(0))]).await;
        let claimed = kit.claim_with(&request(10)).await.value;
        assert_next(&kit, claimed.next, end_of(&claimed.records[0]), Some(future(0)));
    }

    /// A running record's due time is no next time. The end of its lease may be, and in a lossless store is.
    async fn counts_a_live_lease_only_by_its_end(kit: Kit) {
        let held = kit.running("a").await;
        kit.apply(&held, Action::Extend { lease: 2 * HOUR }).await;
        let end = end_of(&kit.live("a").await);
        for limit in [10, 0] {
            assert_next(&kit, kit.claim_with(&request(limit)).await.value.next, end, None);
        }
    }

    /// Another node's assignment counts as a live lease does.
    async fn counts_anothers_assignment_only_by_its_end(kit: Kit) {
        kit.apply(&kit.running("a").await, assign("other", HOUR)).await;
        let end = end_of(&kit.live("a").await);
        for limit in [10, 0] {
            assert_next(&kit, kit.claim_with(&request(limit)).await.value.next, end, None);
        }
    }

    /// A lease that ends later does not hide an earlier due time.
    async fn prefers_a_due_time_to_a_later_lease_end(kit: Kit) {
        kit.apply(&kit.running("running").await, Action::Extend { lease: 5 * HOUR }).await;
        kit.put(message("waiting", When::After(HOUR))).await;
        let due = kit.live("waiting").await.due;
        for limit in [10, 0] {
            assert_eq!(kit.claim_with(&request(limit)).await.value.next, Some(due));
        }
    }
);
