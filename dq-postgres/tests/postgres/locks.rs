//! Rows that someone's open transaction has locked, and the low-water mark around them.

use std::time::Duration;

use dq_postgres::Store;
use dq_postgres::store::{
    Action, Condition, Hint, ParkedCopy, PutResult, Remove, Removed, Settled, Shelf, Stamp, Timestamp, When,
};

use crate::support::*;

fn insert_uncommitted(ids: &str) -> String {
    format!(
        "INSERT INTO messages (topic, id, due, stamp, batch, state, body) SELECT 'jobs', id, 0, 0, 0, '', '' FROM {ids}"
    )
}

#[tokio::test]
async fn puts_of_locked_ids_are_busy_and_the_rest_of_the_batch_is_written() {
    let (store, mut other) = fresh().await;
    put_all(&store, &[message("cancelled", past(0)), message("old", past(0))]).await;
    other.run("BEGIN; DELETE FROM messages WHERE id = 'cancelled'").await;
    other.run(insert_uncommitted("(VALUES ('sent')) AS ids (id)")).await;

    let mut puts = numbered(0..300, past);
    puts[0] = message("sent", past(0));
    puts[100] = message("old", past(100));
    puts[299] = message("cancelled", past(0)).with_condition(Condition::IfAbsent);
    let results = store.put(&topic(), &puts).await.unwrap().value;
    let expected = (0..300).map(|n| match n {
        0 | 299 => PutResult::Busy,
        100 => PutResult::Replaced { due: past(n), was_running: false },
        _ => PutResult::Created { due: past(n) },
    });
    assert_eq!(results, Vec::from_iter(expected));

    other.run("COMMIT").await;
    let again = store.put(&topic(), &[puts[0].clone(), puts[299].clone()]).await.unwrap().value;
    let due = past(0);
    assert_eq!(again, [PutResult::Replaced { due, was_running: false }, PutResult::Created { due }]);
}

#[tokio::test]
async fn a_put_behind_hundreds_of_locked_ids_gets_its_turn() {
    let (store, mut other) = fresh().await;
    other.run("BEGIN").await;
    other.run(insert_uncommitted("generate_series(0, 199) AS n, lpad(n::text, 22, '0') AS id")).await;
    let puts = numbered(0..201, past);
    dq_harness::eventually("the free id is written", || async {
        let results = store.put(&topic(), &puts).await.unwrap().value;
        assert_eq!(results[..200], [PutResult::Busy; 200]);
        results[200] == PutResult::Created { due: past(200) }
    })
    .await;
}

#[tokio::test]
async fn a_locked_record_stalls_no_other_ack_lease_or_cancel() {
    let (store, mut other) = fresh().await;
    put_all(&store, &[message("locked", past(0)), message("free", past(1)), message("third", past(2))]).await;
    let running = claim(&store, claim_of(2)).await.records;
    other.run("BEGIN; DELETE FROM messages WHERE id = 'locked'").await;

    for action in [Action::Extend { lease: HOUR }, Action::Remove] {
        assert_eq!(settle(&store, &running, &action).await, [Settled::Busy, Settled::Applied]);
    }
    let cancels = [Remove::new(id("locked")), Remove::new(id("third"))];
    let removed = store.remove(&topic(), Shelf::Live, &cancels).await.unwrap().value;
    assert_eq!(removed, [Removed::Busy, Removed::Deleted { was_running: false }]);

    other.run("ROLLBACK").await;
    ack(&store, &running[..1]).await;
}

#[tokio::test]
async fn a_locked_parked_copy_makes_only_its_own_settlement_busy() {
    let (store, mut other) = fresh().await;
    let fail_both = async || {
        put_all(&store, &[message("a", past(0)), message("b", past(1))]).await;
        let all =
            settlements(&claim(&store, claim_of(2)).await.records, &Action::Remove).into_iter().map(|one| {
                let copy = ParkedCopy::new(one.id.clone(), Stamp(1), "".into());
                one.with_park(copy)
            });
        store.settle(&topic(), &Vec::from_iter(all)).await.unwrap().value
    };
    assert_eq!(fail_both().await, [Settled::Applied; 2]);
    other.run("BEGIN; DELETE FROM parked WHERE id = 'a'").await;
    assert_eq!(fail_both().await, [Settled::Busy, Settled::Applied]);
    assert!(store.get(&topic(), Shelf::Live, &id("a")).await.unwrap().value.is_some());
}

#[tokio::test]
async fn the_mark_waits_for_a_row_that_was_just_skipped() {
    let (store, mut other) = fresh().await;
    put_all(&store, &[message("skipped", past(0)), message("taken", past(100))]).await;
    other.run("BEGIN; SELECT 1 FROM messages WHERE id = 'skipped' FOR UPDATE").await;
    let full = claim(&store, claim_of(1)).await;
    assert_eq!((ids(&full.records), full.mark), (vec!["taken"], past(0)));
    other.run("ROLLBACK").await;
    assert_eq!(ids(&claim(&store, claim_of(1).with_mark(full.mark)).await.records), ["skipped"]);
}

#[tokio::test]
async fn a_claim_that_skipped_a_row_just_due_asks_to_come_back() {
    let (store, mut other) = fresh().await;
    // The rule covers a quarter of a second, which a loaded machine may take several tries to meet.
    loop {
        let mut put = message("skipped", past(0));
        put.due = When::After(Duration::ZERO);
        let due = store.put(&topic(), &[put]).await.unwrap().now.round_up();
        other.run("BEGIN; SELECT 1 FROM messages FOR UPDATE; SELECT pg_sleep(0.002)").await;
        let reply = store.claim(&topic(), &claim_of(10)).await.unwrap();
        other.run("ROLLBACK").await;
        if reply.now.since(due) < Duration::from_millis(250) {
            assert_eq!((reply.value.records.len(), reply.value.mark), (0, due));
            let next = reply.value.next.unwrap();
            assert!(next > reply.now && next <= reply.now + Duration::from_millis(10));
            break;
        }
    }
}

#[tokio::test]
async fn a_row_locked_for_long_holds_nothing_back_and_is_found_afterwards() {
    let (store, mut other) = fresh().await;
    put_all(&store, &[message("locked", past(0)), message("free", past(1))]).await;
    other.run("BEGIN; DELETE FROM messages WHERE id = 'locked'").await;
    let claimed = claim(&store, claim_of(10)).await;
    assert_eq!((ids(&claimed.records), claimed.next), (vec!["free"], None));
    assert!(claimed.mark > past(1));
    assert_eq!(claim(&store, claim_of(0)).await.next, None);

    other.run("ROLLBACK").await;
    assert_eq!(claim(&store, claim_of(0)).await.next, Some(past(0)));
}

#[tokio::test]
async fn rows_that_a_claim_locked_but_left_are_hinted() {
    let (store, _) = fresh().await;
    put_all(&store, &numbered(0..3, past)).await;
    let mut hints = watch(&store).await;
    let claimed = claim(&store, claim_of(3).with_max_bytes(1)).await;
    assert!(claimed.records.len() == 1 && (Timestamp::MIN..=past(1)).contains(&claimed.mark));
    assert_eq!(next_hint(&mut hints).await, Hint::Due(past(1)));
}

#[tokio::test]
async fn rows_left_at_the_marks_own_time_are_not_hinted_and_stay_ahead_of_the_mark() {
    let (store, _) = fresh().await;
    put_all(&store, &numbered(0..300, |_| past(0))).await;
    let mut hints = watch(&store).await;
    let first = claim(&store, claim_of(300).with_max_bytes(20_000).with_mark(past(0))).await;
    assert!(first.records.len() == 200 && first.tiebreak > 0);
    let rest = claim(&store, claim_of(300).with_mark(first.mark).with_tiebreak(first.tiebreak)).await;
    assert_eq!(rest.records.len(), 100);
    put_all(&store, &[message("next", past(1))]).await;
    assert_eq!(next_hint(&mut hints).await, Hint::Due(past(1)));
}

#[tokio::test]
async fn the_tiebreak_waits_for_a_row_that_was_just_skipped() {
    let (store, mut other) = fresh().await;
    let puts = numbered(0..300, |_| past(0));
    put_all(&store, &puts).await;
    other.run(format!("BEGIN; SELECT 1 FROM messages WHERE id = '{}' FOR UPDATE", puts[70].id)).await;
    let full = claim(&store, claim_of(299)).await;
    other.run("ROLLBACK").await;
    assert!(full.records.len() == 299 && full.tiebreak > 0);
    let next = claim(&store, claim_of(1).with_mark(full.mark).with_tiebreak(full.tiebreak)).await;
    assert_eq!(ids(&next.records), [puts[70].id.as_str()]);
}

#[tokio::test]
async fn a_locked_table_fails_calls_instead_of_collecting_them() {
    let (store, mut other) = fresh().await;
    other.run("BEGIN; LOCK TABLE messages").await;
    let (topic, request, page) = (topic(), claim_of(1), Default::default());
    let (claimed, listed) =
        tokio::join!(store.claim(&topic, &request), store.list(&topic, Shelf::Live, &page));
    for error in [claimed.unwrap_err(), listed.unwrap_err()] {
        assert!(error.is_transient() && !error.may_have_applied(), "{error}");
    }
}
