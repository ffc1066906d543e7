use std::time::Duration;

use crate::conformance::kit::*;

/// Looks as a worker's safety poll does, from a mark that is past everything, and takes what that finds.
async fn safety_poll(kit: &Kit) -> Vec<Record> {
    let reply = kit.claim_with(&request(0).with_mark(kit.now().await)).await;
    let next = reply.value.next.filter(|&next| next <= reply.now);
    let mark =
        next.unwrap_or_else(|| panic!("a claim of zero at {:?} gave {:?}", reply.now, reply.value.next));
    kit.claim_with(&request(10).with_mark(mark)).await.value.records
}

/// Claims with `request`, each time from the mark of the claim before, until one says to come back later.
async fn drain(kit: &Kit, request: impl Fn() -> Claim) -> Vec<Record> {
    let (mut all, mut mark) = (Vec::new(), Timestamp::MIN);
    for _ in 0..1000 {
        let reply = kit.claim_with(&request().with_mark(mark)).await;
        mark = reply.value.mark;
        all.extend(reply.value.records);
        if reply.value.next.is_none_or(|next| next > reply.now) {
            return all;
        }
    }
    panic!("the claims never stop saying that there is more");
}

cases!(
    use __marks_tests;

    /// A claim's mark hides nothing that it left behind, also among equal due times.
    async fn never_hide_the_rest_of_a_backlog(kit: Kit) {
        kit.put_all((0..100).map(|at| due_at(at, past(at / 30)))).await;
        assert_each_once(&drain(&kit, || request(7)).await, 100);
    }

    /// The mark of a claim that stopped at its byte limit hides nothing.
    async fn never_hide_what_the_byte_limit_left(kit: Kit) {
        kit.put_all((0..12).map(|at| due_at(at, past(at / 3)))).await;
        assert_each_once(&drain(&kit, || request(100).with_max_bytes(50)).await, 12);
    }

    /// Taking an assignment or an ended lease does not move the mark past earlier records that are still due.
    async fn never_skip_ahead_to_a_leased_record(kit: Kit) {
        kit.put_all((0..4).map(|at| due_at(at, past(100 + at)))).await;
        let held = kit.claim(4).await;
        kit.apply_all(&held[..2], |held| settlement(held, assign(ME, HOUR))).await;
        for held in &held[2..] {
            kit.abandon(held).await;
        }
        kit.put_all((4..8).map(|at| due_at(at, past(at)))).await;
        assert_each_once(&drain(&kit, || request(1)).await, 8);
    }

    /// A mark is never after now, so it hides nothing that falls due later.
    async fn never_hide_what_falls_due_later(kit: Kit) {
        kit.put_all([overdue("due"), due_at("far", future(0))]).await;
        let reply = kit.claim_with(&request(10)).await;
        assert!(
            reply.value.mark <= reply.now,
            "a claim at {:?} gave the mark {:?}",
            reply.now,
            reply.value.mark
        );
        kit.put(message("soon", When::After(Duration::ZERO))).await;
        kit.reach(kit.live("soon").await.due).await;
        assert_eq!(
            ids(&kit.claim_with(&request(10).with_mark(reply.value.mark)).await.value.records),
            ["soon"]
        );
    }

    /// A claim on a paused topic does not move the mark past what waits there.
    async fn never_hide_what_a_pause_held_back(kit: Kit) {
        kit.put(overdue("a")).await;
        kit.set_paused(true).await;
        let mark = kit.claim_with(&request(10)).await.value.mark;
        kit.set_paused(false).await;
        assert_eq!(ids(&kit.claim_with(&request(10).with_mark(mark)).await.value.records), ["a"]);
    }

    /// A record that is due exactly at the mark is taken.
    async fn include_their_own_time(kit: Kit) {
        kit.put(due_at("a", past(5))).await;
        assert_eq!(ids(&kit.claim_with(&request(10).with_mark(past(5))).await.value.records), ["a"]);
    }

    /// A claim takes its node's assignments whatever its mark.
    async fn do_not_apply_to_assignments(kit: Kit) {
        for (name, scope) in [("a", Scope::All), ("b", Scope::Assigned)] {
            kit.apply(&kit.running(name).await, assign(ME, HOUR)).await;
            let request = request(10).with_scope(scope).with_mark(kit.now().await);
            assert_eq!(ids(&kit.claim_with(&request).await.value.records), [name]);
        }
    }

    /// A claim of zero ignores its mark, and reports a time from which a claim finds every due record.
    async fn a_claim_of_zero_finds_due_records(kit: Kit) {
        kit.put_all([due_at("a", past(9)), due_at("b", past(1)), due_at("far", future(0))]).await;
        assert_eq!(ids(&safety_poll(&kit).await), ["b", "a"]);
    }

    /// A claim of zero reports a time from which a claim finds every ended lease, in whatever order they ended.
    async fn a_claim_of_zero_finds_ended_leases(kit: Kit) {
        kit.put_all([due_at("a", past(1)), due_at("b", past(2))]).await;
        for held in kit.claim(2).await.iter().rev() {
            kit.abandon(held).await;
        }
        assert_eq!(sorted_ids(&safety_poll(&kit).await), ["a", "b"]);
    }

    /// A claim of zero finds its own node's live assignments, and any node's ended ones.
    async fn a_claim_of_zero_finds_assignments(kit: Kit) {
        for (name, action) in [("mine", assign(ME, HOUR)), ("ended", assign("other", MOMENT))] {
            kit.outlast(kit.apply(&kit.running(name).await, action).await).await;
            assert_eq!(ids(&safety_poll(&kit).await), [name]);
        }
    }

    /// A lossless store ignores marks. Any other may pass over records below the mark, and must then not report
    /// their past due time.
    async fn what_lies_below_causes_no_busy_loop(kit: Kit) {
        kit.put(overdue("a")).await;
        let reply = kit.claim_with(&request(10).with_mark(past(1000))).await;
        if kit.capabilities().lossless {
            assert_eq!(ids(&reply.value.records), ["a"], "a lossless store must ignore marks");
        }
        assert!(reply.value.next.is_none_or(|next| next > reply.now), "next is {:?}", reply.value.next);
    }
);
