//! A Postgres schema that the old release installed, upgraded under its load.

use std::io::{Seek, Write};
use std::process::Stdio;

use dq_harness::{PostgresServer, wait_until};
use serde_json::json;

use crate::dq::{Dq, seen_by_both};
use crate::messages;
use crate::traffic::Traffic;

const BACKLOG: usize = 10_000;
const NEW_LISTENERS: usize = 5;

/// Every routine, column and usable index of the schema `dq`.
const DEFINITIONS: &str = "
    SELECT oid::regprocedure || ' ' || md5(pg_get_functiondef(oid)) FROM pg_proc
    WHERE pronamespace = to_regnamespace('dq')
    UNION ALL
    SELECT concat_ws(' ', table_name, column_name, data_type, is_nullable, column_default)
    FROM information_schema.columns WHERE table_schema = 'dq'
    UNION ALL
    SELECT pg_get_indexdef(indexrelid) FROM pg_index JOIN pg_class ON oid = indexrelid
    WHERE relnamespace = to_regnamespace('dq') AND indisvalid
    ORDER BY 1";

#[test]
fn new_instances_upgrade_a_schema_under_the_load_of_old_ones() {
    let server = PostgresServer::start();
    let (old, new) = Dq::old_and_new(&server.url(), "dq");
    store_a_backlog(&old);
    let (released, backlog) = (server.psql(DEFINITIONS), old.run("list backlog"));
    assert_eq!(backlog.len(), BACKLOG);

    // The upgrade must end in what today's release installs in an empty database.
    let empty_server = PostgresServer::start();
    let installer = Dq::old_and_new(&empty_server.url(), "dq").1;
    installer.one("send idle job --after 1h");
    // It stays connected for any index that is built in the background.
    let idle = installer.spawn("listen idle", Stdio::null());
    // An upgrade drops no routine, so the upgraded schema may have more.
    let missing = || -> Vec<String> {
        let (present, wanted) = (server.psql(DEFINITIONS), empty_server.psql(DEFINITIONS));
        wanted.lines().filter(|line| present.lines().all(|other| other != *line)).map(Into::into).collect()
    };
    assert!(!missing().is_empty(), "both install the same schema, so nothing is upgraded");

    let mut traffic = Traffic::default();
    traffic.join(&old, 2);
    traffic.wait_for_every_listener();
    assert_eq!(server.psql(DEFINITIONS), released);
    traffic.join(&new, NEW_LISTENERS);
    traffic.wait_for_every_listener();
    let mut shown = Vec::new();
    wait_until("the schema has all that today's release installs", || {
        let left = missing();
        if left != shown && !left.is_empty() {
            println!("the upgraded schema still lacks {left:#?}");
        }
        shown = left;
        shown.is_empty()
    });

    traffic.join(&old, 1);
    traffic.wait_for_every_listener();
    println!("{} messages through the upgrade", traffic.finish(&old));
    assert!(seen_by_both(&old, &new, "list backlog") == backlog, "the backlog has changed");
    messages::pass_every_kind(&old, &new);
    assert_eq!(missing(), [""; 0], "an old instance undid the upgrade");
    idle.stop();
}

fn store_a_backlog(dq: &Dq) {
    let mut lines = tempfile::tempfile().unwrap();
    for number in 0..BACKLOG {
        let line =
            json!({"id": number, "payload": {"order": number}, "after": format!("{}s", 3600 + number)});
        lines.write_all(format!("{line}\n").as_bytes()).unwrap();
    }
    lines.rewind().unwrap();
    dq.spawn("import backlog -", lines).wait();
}
