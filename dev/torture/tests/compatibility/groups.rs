//! A topic with groups, priorities or limits shuts the first release out, and no other topic does.

use std::process::Stdio;

use dq_harness::wait_until;

use crate::dq::Dq;
use crate::messages;
use crate::traffic::Traffic;

/// Each topic, and the command that first uses something new on it.
const FIRST_USES: [(&str, &str); 5] = [
    ("grouped", "send grouped job --id b --group g --after 1h"),
    ("urgent", "send urgent job --id b --priority high --after 1h"),
    ("overridden", "limit overridden --concurrency 2"),
    ("stopped", "pause stopped --group g"),
    ("declared", "listen declared --ordered --for 1s"),
];

pub(crate) fn shut_out_the_old_release(old: &Dq, new: &Dq) {
    let mut traffic = Traffic::default();
    traffic.join(old, 2);
    traffic.wait_for_every_listener();
    refuse_a_running_listener(old, new);
    for (topic, first_use) in FIRST_USES {
        old.one(&format!("send {topic} job --id a --after 1h"));
        new.run(first_use);
        refuse_every_command(old, new, topic);
    }
    traffic.wait_for_every_listener();
    traffic.finish(old);
    messages::pass_every_kind(old, new);
}

fn refuse_every_command(old: &Dq, new: &Dq, topic: &str) {
    let before = new.run(&format!("list {topic}"));
    assert_eq!(before[0]["id"], "a", "the old release's message should stay");
    for (command, rest) in [
        ("send", "job --id c"),
        ("get", "a"),
        ("list", ""),
        ("stats", ""),
        ("reschedule", "a --after 2h"),
        ("cancel", "a"),
        ("pause", ""),
    ] {
        let log = old.refusal(&format!("{command} {topic} {rest}"));
        assert!(log.contains("groups"), "old dq {command} {topic} should name the cause: {log}");
    }
    assert_eq!(new.run(&format!("list {topic}")), before, "a refused command changed {topic}");
    assert_eq!(new.one(&format!("stats {topic}"))["paused"], false);
}

/// It takes nothing, and today's release then finds the group whole and in order.
fn refuse_a_running_listener(old: &Dq, new: &Dq) {
    let mut listener = old.spawn("listen hooks", Stdio::null());
    old.one("send hooks plain");
    wait_until("the old listener works", || !listener.new_objects().is_empty());
    wait_until("its ack is stored", || old.run("list hooks").is_empty());
    let ids = ["c", "b", "a"];
    for id in ids {
        new.one(&format!("send hooks job --id {id} --group g"));
    }
    wait_until("the old listener names the cause", || listener.log().contains("groups"));
    let deliveries = new.run("listen hooks --ordered --count 3 --for 60s");
    assert_eq!(Vec::from_iter(deliveries.iter().map(|one| one["id"].as_str().unwrap())), ids);
    assert!(deliveries.iter().all(|one| one["attempt"] == 1), "{deliveries:?}");
    assert!(listener.new_objects().is_empty(), "the old listener took a message of a group");
}
