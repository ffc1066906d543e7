//! Which calls wait for the disk, and what waits with them.

use dq_harness::{PostgresServer, eventually, postgres_url, unique_name};
use dq_postgres::store::{Action, Bytes, Remove, Settlement, Shelf};
use dq_postgres::{Durability, Store};

use crate::support::*;

#[tokio::test]
async fn each_setting_flushes_what_it_says() {
    for (durability, expected) in [
        (Durability::Full, "INSERT on, UPDATE on, DELETE on, INSERT on, UPDATE on, UPDATE on, DELETE on"),
        (
            Durability::Standard,
            "INSERT on, UPDATE off, DELETE on, INSERT on, UPDATE off, UPDATE off, DELETE on",
        ),
        (
            Durability::Relaxed,
            "INSERT on, UPDATE off, DELETE off, INSERT on, UPDATE off, UPDATE off, DELETE on",
        ),
    ] {
        let name = unique_name("durable");
        let store = builder(postgres_url()).namespace(&name).durability(durability).connect().await.unwrap();
        let mut session = Session::open(&postgres_url()).await;
        // The trigger is deferred, so it sees the setting that the commit does.
        let spy = format!(
            r#"SET search_path = "{name}";
            CREATE TABLE commits (n serial, what text);
            CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$ BEGIN
                INSERT INTO commits (what) VALUES (TG_OP || ' ' || current_setting('synchronous_commit'));
                RETURN NULL;
            END $$;
            CREATE CONSTRAINT TRIGGER spy AFTER INSERT OR UPDATE OR DELETE ON messages INITIALLY DEFERRED
                FOR EACH ROW EXECUTE FUNCTION note()"#
        );
        session.run(spy).await;
        deliver_one(&store).await;
        put_all(&store, &[message("a", past(0))]).await;
        let hand_off = Action::Assign { node: node(), lease: HOUR, state: Bytes::new() };
        let record = claim(&store, claim_of(1)).await.records.remove(0);
        let hand_off =
            Settlement::new(record.id.clone(), record.token().unwrap(), hand_off).with_hand_off(true);
        store.settle(&topic(), &[hand_off]).await.unwrap();
        store.remove(&topic(), Shelf::Live, &[Remove::new(id("a"))]).await.unwrap();
        assert_eq!(session.run("SELECT string_agg(what, ', ' ORDER BY n) FROM commits").await, expected);
    }
}

#[tokio::test]
async fn a_put_that_waits_for_its_commit_holds_up_no_notification() {
    let server = PostgresServer::start();
    let store = builder(server.url()).connect().await.unwrap();
    // Waiting for a standby that doesn't exist stands in for a slow disk.
    server.psql("ALTER SYSTEM SET synchronous_standby_names = 'absent'");
    server.psql("SELECT pg_reload_conf()");
    let sender = tokio::spawn(async move {
        loop {
            put_all(&store, &[message("a", past(0))]).await;
        }
    });
    let waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    eventually("a put waits", || async { server.psql(waiting) == "1" }).await;
    server.psql("SET synchronous_commit = off; SET lock_timeout = '10s'; NOTIFY application");
    sender.abort();
}
