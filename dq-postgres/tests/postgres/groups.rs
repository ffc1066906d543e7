//! Groups beside open transactions, and what they leave in the tables. The conformance suite has their rules.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dq_harness::{PostgresServer, eventually, postgres_url};
use dq_postgres::store::{
    Action, Condition, Grouping, Hint, LimitsUpdate, PageRequest, PutResult, Record, Settled, When,
};
use dq_postgres::{InTransaction, PostgresStore, Priority, Queue, Rate, SchemaMode, Store};
use futures::StreamExt;
use futures::future::join_all;
use parking_lot::Mutex;

use crate::support::*;

async fn ordered() -> (PostgresStore, Session) {
    let (store, session) = fresh().await;
    declare(&store, |limits| limits.ordered = true).await;
    (store, session)
}

/// Begins a transaction that sends an overdue message. The first letter of its name is its group.
async fn begin_sending(store: &PostgresStore, session: &mut Session, name: &str) {
    session.run("BEGIN").await;
    let queue = Queue::new(store.clone());
    queue.send(&JOBS, &1).id(name).group(&name[..1]).at(past(0)).in_tx(&mut session.0).await.unwrap();
}

async fn begin_cancelling(store: &PostgresStore, session: &mut Session, name: &str) {
    session.run("BEGIN").await;
    assert!(Queue::new(store.clone()).cancel(&JOBS, name).in_tx(&mut session.0).await.unwrap().was_found());
}

/// Claims only at the times that claims name, until one takes something.
async fn follow_next(store: &PostgresStore) -> Vec<Record> {
    loop {
        let reply = store.claim(&topic(), &claim_of(100)).await.unwrap();
        if !reply.value.records.is_empty() {
            return reply.value.records;
        }
        let wait = reply.value.next.expect("nothing would bring a worker back").since(reply.now);
        assert!(wait < PATIENCE, "the next claim is in {wait:?}");
        tokio::time::sleep(wait).await;
    }
}

#[tokio::test]
async fn a_send_that_commits_as_its_groups_last_handler_ends_is_not_stranded() {
    let (store, mut sender) = ordered().await;
    for commit_at in 0..4 {
        put_grouped(&store, &["a1"]).await;
        let running = takes(&store, &["a1"]).await;
        begin_sending(&store, &mut sender, "a2").await;
        let mut next = Vec::new();
        for step in 0..4 {
            if step == commit_at {
                sender.run("COMMIT").await;
            }
            match step {
                0 => drop(takes(&store, &[]).await),
                1 => ack(&store, &running).await,
                _ => next.extend(claim(&store, claim_of(10)).await.records),
            }
        }
        assert_eq!(ids(&next), ["a2"], "with the commit before step {commit_at}");
        ack(&store, &next).await;
    }
}

#[tokio::test]
async fn transactions_that_commit_in_reverse_order_keep_the_limit_and_both_run() {
    let (store, mut first) = ordered().await;
    let mut second = Session::open(&postgres_url()).await;
    begin_sending(&store, &mut first, "a1").await;
    begin_sending(&store, &mut second, "a2").await;
    second.run("COMMIT").await;
    let running = takes(&store, &["a2"]).await;

    // Claims go on meanwhile, and must not move a mark or a horizon past the open transaction's turn.
    for _ in 0..5 {
        put_grouped(&store, &["b1"]).await;
        ack(&store, &takes(&store, &["b1"]).await).await;
    }
    put_grouped(&store, &["a3"]).await;
    takes(&store, &[]).await;
    let mut hints = watch(&store).await;
    first.run("COMMIT").await;
    assert!(matches!(next_hint(&mut hints).await, Hint::Due(_)));
    takes(&store, &[]).await;
    ack(&store, &running).await;
    ack(&store, &takes(&store, &["a1"]).await).await;
    takes(&store, &["a3"]).await;
}

#[tokio::test]
async fn a_locked_head_stops_its_line_and_no_other() {
    for (end, rest) in [("ROLLBACK", &["a2", "a3"][..]), ("COMMIT", &["a3"])] {
        let (store, mut other) = fresh().await;
        put_grouped(&store, &["a1", "a2", "a3", "b1"]).await;
        begin_cancelling(&store, &mut other, "a2").await;
        takes(&store, &["a1", "b1"]).await;
        takes(&store, &[]).await;
        other.run(end).await;
        assert_eq!(ids(&follow_next(&store).await), rest);
    }
}

#[tokio::test]
async fn an_ended_permit_waits_for_its_locked_record() {
    let (store, mut other) = ordered().await;
    put_grouped(&store, &["a1", "a2"]).await;
    let running = takes(&store, &["a1"]).await;
    settle(&store, &running, &Action::Extend { lease: Duration::ZERO }).await;
    begin_cancelling(&store, &mut other, "a1").await;
    other.run("SELECT pg_sleep(0.002)").await;
    assert_eq!(settle(&store, &running, &Action::Remove).await, [Settled::Busy]);
    takes(&store, &[]).await;
    other.run("ROLLBACK").await;
    assert_eq!(ids(&follow_next(&store).await), ["a1"]);
}

#[tokio::test]
async fn a_cancel_in_a_transaction_frees_the_group_at_its_commit() {
    let elsewhere = "elsewhere".parse().unwrap();
    for action in [
        Action::Wait { due: When::After(HOUR), state: "".into() },
        Action::Assign { node: elsewhere, lease: HOUR, state: "".into() },
    ] {
        let (store, mut other) = ordered().await;
        put_grouped(&store, &["a1", "a2"]).await;
        settle(&store, &takes(&store, &["a1"]).await, &action).await;
        begin_cancelling(&store, &mut other, "a1").await;
        takes(&store, &[]).await;
        let mut hints = watch(&store).await;
        other.run("COMMIT").await;
        assert!(matches!(next_hint(&mut hints).await, Hint::Due(_)));
        assert_eq!(store.groups(&topic(), &PageRequest::default()).await.unwrap().value.items[0].running, 0);
        takes(&store, &["a2"]).await;
    }
}

#[tokio::test]
async fn a_busy_put_makes_the_later_ones_of_its_group_busy() {
    let (store, mut other) = fresh().await;
    begin_sending(&store, &mut other, "a2").await;
    let mut puts = ["a1", "b1", "a2", "b2", "a3", "a4"]
        .map(|name| in_group(&name[..1], message(name, past(0))))
        .to_vec();
    puts[5].condition = Condition::IfAbsent;
    puts.push(message("plain", past(0)));
    let results = store.put(&topic(), &puts).await.unwrap().value;
    let are_busy = Vec::from_iter(results.iter().map(|result| *result == PutResult::Busy));
    assert_eq!(are_busy, [false, false, true, false, true, true, false]);
    takes(&store, &["a1", "b1", "b2", "plain"]).await;

    other.run("ROLLBACK").await;
    put_all(&store, &puts).await;
    assert_eq!(ids(&claim(&store, claim_of(10)).await.records), ["a2", "a3", "a4"]);
}

#[tokio::test]
async fn a_settlement_that_could_not_free_its_permit_is_in_doubt_and_its_repeat_does() {
    let (store, mut other) = ordered().await;
    put_grouped(&store, &["a1", "a2"]).await;
    let running = takes(&store, &["a1"]).await;
    other.run("BEGIN; SELECT lock_topic('jobs')").await;
    let error = store.settle(&topic(), &settlements(&running, &Action::Remove)).await.unwrap_err();
    assert!(error.is_transient() && error.may_have_applied(), "{error}");
    put_grouped(&store, &["a3"]).await;
    other.run("COMMIT").await;

    takes(&store, &[]).await;
    assert_eq!(settle(&store, &running, &Action::Remove).await, [Settled::Stale]);
    takes(&store, &["a2"]).await;
}

/// Each claimer follows only its next times and its hints: there is no safety poll to cover for them.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn racing_senders_and_claimers_keep_each_groups_order() {
    const EACH: usize = 100;
    let (store, _) = ordered().await;
    let seen = Arc::new(Mutex::new(BTreeMap::<String, (bool, Vec<String>)>::new()));
    let mut claimers = tokio::task::JoinSet::new();
    for limit in [1, 2, 50] {
        let (store, seen) = (store.clone(), Arc::clone(&seen));
        let mut hints = watch(&store).await.ready_chunks(1000);
        claimers.spawn(async move {
            loop {
                let reply = store.claim(&topic(), &claim_of(limit)).await.unwrap();
                for record in &reply.value.records {
                    let mut seen = seen.lock();
                    let (is_running, order) = seen.entry(record.group().unwrap().to_string()).or_default();
                    assert!(!std::mem::replace(is_running, true), "{} overlaps", record.id);
                    order.push(record.id.to_string());
                }
                for record in reply.value.records.chunks(1) {
                    tokio::task::yield_now().await;
                    seen.lock().get_mut(record[0].group().unwrap().as_str()).unwrap().0 = false;
                    ack(&store, record).await;
                }
                let pause = reply.value.next.map_or(HOUR, |next| next.since(reply.now));
                tokio::time::timeout(pause, hints.next()).await.ok();
            }
        });
    }
    let names = |group| Vec::from_iter((0..EACH).map(|n| format!("{group}{n}")));
    join_all(["a", "b", "c", "d"].map(async |group| {
        let mut session = Session::open(&postgres_url()).await;
        for (n, name) in names(group).iter().enumerate() {
            if n % 3 == 0 {
                begin_sending(&store, &mut session, name).await;
                session.run("COMMIT").await;
            } else {
                put_grouped(&store, &[name]).await;
            }
        }
    }))
    .await;
    let count = || seen.lock().values().map(|(_, order)| order.len()).sum::<usize>();
    eventually("all are taken", || async { count() >= 4 * EACH }).await;
    assert!(claimers.try_join_next().is_none(), "a claimer failed");
    for group in ["a", "b", "c", "d"] {
        assert_eq!(seen.lock()[group].1, names(group));
    }
}

#[tokio::test]
async fn nothing_remains_of_groups_that_were_used_once() {
    let (store, mut session) = fresh().await;
    declare(&store, |limits| (limits.ordered, limits.group_rate) = (true, Some(Rate::per_second(1)))).await;
    store.limits(&topic(), &LimitsUpdate::Pause(group("paused"))).await.unwrap();
    let puts = numbered(0..2000, past).into_iter().map(|put| in_group(put.id.clone(), put));
    put_all(&store, &Vec::from_iter(puts)).await;
    for _ in 0..2 {
        ack(&store, &claim(&store, claim_of(1000)).await.records).await;
    }
    let mut cancelled = in_group("cancelled", message("cancelled", past(0)));
    cancelled.due = When::After(HOUR);
    put_all(&store, &[cancelled]).await;
    Queue::new(store.clone()).cancel(&JOBS, "cancelled").await.unwrap();
    put_grouped(&store, &["running"]).await;
    takes(&store, &["running"]).await;

    let left = "SELECT concat_ws(' ', (SELECT count(*) FROM turns), (SELECT count(*) FROM permits),
                (SELECT count(*) FROM totals), (SELECT string_agg(name, ',' ORDER BY name) FROM groups))";
    let session = tokio::sync::Mutex::new(&mut session);
    eventually("safety polls leave only the two groups in use", || async {
        claim(&store, claim_of(0)).await;
        session.lock().await.run(left).await == "0 1 1 paused,r"
    })
    .await;
}

#[tokio::test]
async fn a_sweep_keeps_a_spent_rate() {
    let (store, mut session) = fresh().await;
    declare(&store, |limits| limits.group_rate = Some(Rate::per_hour(1))).await;
    put_grouped(&store, &["a1"]).await;
    ack(&store, &takes(&store, &["a1"]).await).await;
    session.run("UPDATE groups SET sweep_at = 0, visited_at = 0").await;
    claim(&store, claim_of(0)).await;
    assert_eq!(session.run("SELECT sweep_at = booked_until FROM groups").await, "t");
    put_grouped(&store, &["a2"]).await;
    takes(&store, &[]).await;
}

#[tokio::test]
async fn a_groups_distant_turns_do_not_pile_up() {
    let (store, mut session) = fresh().await;
    for n in 0..2000 {
        put_all(&store, &[in_group("a", message(n, past(9_000_000_000_000)))]).await;
    }
    takes(&store, &[]).await;
    assert_eq!(session.run("SELECT count(*) FROM turns").await, "1");
}

#[tokio::test]
async fn many_spare_turns_cut_a_claim_short_and_keep_priorities_strict() {
    let (store, mut session) = fresh().await;
    let with =
        |name, priority| message(name, past(0)).with_grouping(Grouping::new(Some(group(name)), priority));
    put_all(&store, &[with("low", Priority::Low)]).await;
    session.run("SELECT wake(wall_clock(), 'jobs', n::text) FROM generate_series(1, 7000) AS n").await;
    put_all(&store, &[with("high", Priority::High)]).await;
    let reply = store.claim(&topic(), &claim_of(10)).await.unwrap();
    assert_eq!(
        (reply.value.records, reply.value.next),
        (vec![], Some((reply.now + Duration::from_micros(1)).round_up()))
    );
    assert_eq!(ids(&follow_next(&store).await), ["high"]);
    assert_eq!(ids(&follow_next(&store).await), ["low"]);
}

#[tokio::test]
async fn a_declaration_reaches_thousands_of_groups() {
    let (store, _) = fresh().await;
    declare(&store, |limits| limits.group_rate = Some(Rate::per_hour(1))).await;
    let puts = numbered(0..5000, past).into_iter().zip(0..).map(|(put, n)| in_group(n % 2500, put));
    put_all(&store, &Vec::from_iter(puts)).await;
    for _ in 0..2 {
        let mut taken = 0;
        while taken < 2500 {
            taken += follow_next(&store).await.len();
        }
        takes(&store, &[]).await;
        declare(&store, |_| {}).await;
    }
}

#[tokio::test]
async fn the_safety_poll_finds_a_turn_that_a_clock_put_before_the_mark() {
    let (store, mut session) = ordered().await;
    put_grouped(&store, &["a1"]).await;
    session.run("UPDATE totals SET mark_ats[3] = wall_clock()").await;
    let poll = store.claim(&topic(), &claim_of(0)).await.unwrap();
    assert!(poll.value.next.is_some_and(|next| next <= poll.now));
    takes(&store, &["a1"]).await;
}

#[tokio::test]
async fn only_a_transaction_with_turns_holds_the_horizon_back() {
    let server = PostgresServer::start();
    let store = builder(server.url()).connect().await.unwrap();
    declare(&store, |limits| limits.ordered = true).await;
    let mut unrelated = Session::open(&server.url()).await;
    unrelated.run("BEGIN; CREATE TABLE orders ()").await;
    let horizon_after_a_poll = async || -> u64 {
        takes(&store, &[]).await;
        server.psql("SELECT pg_sleep(0.25)"); // a poll leaves younger proposals alone
        claim(&store, claim_of(0)).await;
        takes(&store, &[]).await;
        server.psql("SELECT horizon FROM dq.totals").parse().unwrap()
    };
    assert!(horizon_after_a_poll().await < horizon_after_a_poll().await);

    let mut sender = Session::open(&server.url()).await;
    begin_sending(&store, &mut sender, "a1").await;
    assert_eq!(horizon_after_a_poll().await, horizon_after_a_poll().await);
    sender.run("COMMIT").await;
    takes(&store, &["a1"]).await;
}

#[tokio::test]
async fn groups_need_only_the_manuals_grants_and_work_under_any_isolation_and_a_publication() {
    let server = PostgresServer::start_with(&["-c", "default_transaction_isolation=serializable"]);
    upgrade_by_hand(&server);
    server.psql("CREATE PUBLICATION everything FOR ALL TABLES");
    let url = add_role_without_ddl(&server);
    let store = builder(&url).schema_mode(SchemaMode::Require).connect().await.unwrap();
    declare(&store, |limits| limits.ordered = true).await;
    put_grouped(&store, &["a1"]).await;
    let mut sender = Session::open(&url).await;
    begin_sending(&store, &mut sender, "a2").await;
    sender.run("COMMIT").await;
    for name in ["a1", "a2"] {
        ack(&store, &takes(&store, &[name]).await).await;
    }
    server.psql("UPDATE dq.groups SET sweep_at = 0, visited_at = 0");
    assert_eq!(claim(&store, claim_of(0)).await.next, None);
    assert_eq!(server.psql("SELECT count(*) FROM dq.groups"), "0");
}
