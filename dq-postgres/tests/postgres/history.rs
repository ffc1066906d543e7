//! What the conformance suite cannot see of a history and of a purge.

use dq_harness::{PostgresServer, eventually};
use dq_postgres::store::{
    Action, Grouping, HistoryUpdate, NewEntry, PageRequest, Place, Priority, Retention, Settled, Timestamp,
};
use dq_postgres::{DeliveryOutcome, InTransaction, PostgresStore, Queue, SchemaMode, Store};

use crate::support::*;

async fn keep(store: &PostgresStore, limit: u64) {
    store.history(&topic(), &HistoryUpdate::Declare(Retention::new(HOUR, limit))).await.unwrap();
}

fn entry(name: impl std::fmt::Display) -> NewEntry {
    NewEntry::new(id(name), None, "data".into())
}

async fn deliver_with_an_entry(store: &PostgresStore, name: &str) {
    put_all(store, &[message(name, past(0))]).await;
    let settlement = settlements(&takes(store, &[name]).await, &Action::Remove).remove(0);
    let settled = store.settle(&topic(), &[settlement.with_entries(vec![entry(name)])]).await.unwrap();
    assert_eq!(settled.value, [Settled::Applied]);
}

async fn entered(store: &PostgresStore) -> Vec<String> {
    let page = store.entries(&topic(), None, &PageRequest::default()).await.unwrap().value;
    page.items.iter().map(|stored| stored.entry.id.to_string()).collect()
}

async fn purge(store: &PostgresStore) {
    while !store.purge(&topic()).await.unwrap().value.is_done {}
}

#[tokio::test]
async fn a_cancel_in_a_transaction_is_entered_if_that_commits() {
    let (store, mut session) = fresh().await;
    keep(&store, 10).await;
    let queue = Queue::new(store.clone());
    queue.send(&JOBS, &1).id("a").after(HOUR).await.unwrap();
    for (ending, expected) in [("ROLLBACK", &[][..]), ("COMMIT", &[DeliveryOutcome::Cancelled])] {
        session.run("BEGIN").await;
        queue.cancel(&JOBS, "a").in_tx(&mut session.0).await.unwrap();
        session.run(ending).await;
        let history = queue.history(&JOBS, "a").await.unwrap();
        assert_eq!(Vec::from_iter(history.iter().map(|entry| entry.outcome)), expected);
    }
}

#[tokio::test]
async fn an_open_transaction_with_an_entry_holds_up_no_other_and_is_trimmed_later() {
    let (store, mut session) = fresh().await;
    keep(&store, 1).await;
    put_all(&store, &[message("slow", Timestamp::MAX)]).await;
    session.run("BEGIN").await;
    Queue::new(store.clone()).cancel(&JOBS, "slow").in_tx(&mut session.0).await.unwrap();
    for name in ["a", "b"] {
        deliver_with_an_entry(&store, name).await;
        store.history(&topic(), &HistoryUpdate::Trim).await.unwrap();
    }
    session.run("COMMIT").await;
    store.history(&topic(), &HistoryUpdate::Trim).await.unwrap();
    assert_eq!(entered(&store).await, ["b"]);
    assert_eq!(session.run("SELECT entries FROM history_sizes").await, "1");
}

#[tokio::test]
async fn a_locked_history_costs_entries_and_no_ack() {
    let (store, mut session) = fresh().await;
    keep(&store, 10).await;
    session.run("BEGIN; LOCK history").await;
    deliver_with_an_entry(&store, "meanwhile").await;
    session.run("COMMIT").await;
    deliver_with_an_entry(&store, "after").await;
    assert_eq!(entered(&store).await, ["after"]);
}

/// Routines of later releases must read these values, and the fingerprint of a step doesn't cover them.
#[tokio::test]
async fn a_history_is_stored_as_step_3_stores_it() {
    let (store, mut session) = fresh().await;
    keep(&store, 10).await;
    let entries =
        vec![NewEntry::new(id("a"), Some(group("g")), "x".into()), NewEntry::new(id("b"), None, "".into())];
    let at = store.history(&topic(), &HistoryUpdate::Add(entries)).await.unwrap().now.as_millis();
    for (rows, expected) in [
        ("SELECT * FROM retentions", "(3600000,10,jobs)".into()),
        (
            "SELECT number, at, topic, id, group_name, encode(data, 'escape') FROM history",
            format!("(1,{at},jobs,a,g,x) (2,{at},jobs,b,,\"\")"),
        ),
        (
            "SELECT entries + (SELECT coalesce(sum(added), 0) FROM history_tallies) FROM history_sizes",
            "(2)".into(),
        ),
    ] {
        let text = format!("SELECT string_agg(r::text, ' ' ORDER BY r::text) FROM ({rows}) AS r");
        assert_eq!(session.run(text).await, expected);
    }
}

#[tokio::test]
async fn an_older_schema_refuses_by_name_and_the_manuals_grants_cover_the_upgrade() {
    let server = PostgresServer::start();
    server.psql(&version_1("dq"));
    let store =
        builder(add_role_without_ddl(&server)).schema_mode(SchemaMode::Require).connect().await.unwrap();
    let place = Some(Place::new(past(0), 1 << 40));
    let grouping = Grouping::new(Some(group("g")), Priority::Normal).map(|one| one.with_place(place));
    let copy = [message("copy", past(0)).with_grouping(grouping)];
    let declaration = HistoryUpdate::Declare(Retention::new(HOUR, 10));
    for error in [
        store.history(&topic(), &declaration).await.unwrap_err(),
        store.put_parked(&topic(), &copy).await.unwrap_err(),
        store.purge(&topic()).await.unwrap_err(),
    ] {
        assert_says(error, "dq schema --namespace=dq");
    }
    deliver_with_an_entry(&store, "before").await;
    assert_eq!(entered(&store).await, [""; 0]);

    upgrade_by_hand(&server);
    keep(&store, 10).await;
    deliver_with_an_entry(&store, "after").await;
    store.history(&topic(), &HistoryUpdate::Trim).await.unwrap();
    assert_eq!(entered(&store).await, ["after"]);
    store.put_parked(&topic(), &copy).await.unwrap();
    purge(&store).await;
}

#[tokio::test]
async fn a_purge_leaves_no_row() {
    let (store, mut session) = fresh().await;
    keep(&store, 10).await;
    deliver_with_an_entry(&store, "done").await;
    declare(&store, |limits| limits.ordered = true).await;
    put_grouped(&store, &["a1", "a2", "b1"]).await;
    takes(&store, &["a1", "b1"]).await;
    store.set_paused(&topic(), true).await.unwrap();
    purge(&store).await;

    let tables = "SELECT string_agg(table_name, ' ') FROM information_schema.columns \
                  WHERE table_schema = current_schema AND column_name = 'topic'";
    let tables = session.run(tables).await;
    assert_says(&tables, "messages");
    for table in tables.split(' ') {
        assert_eq!(session.run(format!("SELECT count(*) FROM {table}")).await, "0", "{table}");
    }
}

#[tokio::test]
async fn a_send_that_commits_just_after_a_purge_is_delivered_and_listed() {
    let (store, mut session) = fresh().await;
    let queue = Queue::new(store.clone());
    queue.send(&JOBS, &1).group("g").await.unwrap();
    session.run("BEGIN").await;
    queue.send(&JOBS, &2).group("g").in_tx(&mut session.0).await.unwrap();
    purge(&store).await;
    session.run("COMMIT").await;

    assert_eq!(Consumer::start(&queue).await.next().await, 2);
    eventually("the topic is listed", || async {
        store.topics(&PageRequest::default()).await.unwrap().value.items == ["jobs"]
    })
    .await;
}
