//! `dq listen` without a command.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use dq_core::{Channel, Queue};
use dq_harness::wait_until;
use serde_json::{Value, json};

use crate::support::{Dq, column, fields, on_both_stores};

on_both_stores!(
    count_takes_no_more_and_settles_what_it_printed,
    segments_come_in_order_and_never_early,
    workers_are_listed_and_balanced_until_a_signal,
    a_closed_pipe_costs_the_unprinted_nothing,
);

fn count_takes_no_more_and_settles_what_it_printed(dq: Dq) {
    for id in 1..=4 {
        dq.one(&format!("send t p{id} --id {id} --at {}", 1_700_000_000 + id));
    }
    assert!(dq.all("listen t --count 0").is_empty());
    let taken = dq.all("listen t --count 3 --node me");
    assert_eq!(column(&taken, "id"), json!(["1", "2", "3"]));
    assert_eq!(
        fields(&taken[0], "payload due_ms attempt segment node"),
        json!(["p1", 1_700_000_001_000_u64, 1, null, "me"])
    );
    assert_eq!(fields(&dq.one("list t"), "id status attempt"), json!(["4", "due", 1]));
}

fn segments_come_in_order_and_never_early(dq: Dq) {
    let first = dq.one("send t x --after 100ms --segments 100MS,0,0.2s")["due_ms"].as_u64().unwrap();
    assert_eq!(fields(&dq.one("list t"), "segment segment_count"), json!([0, 3]));
    let taken = dq.all("listen t --count 3 --scheduler 20ms");
    assert_eq!(column(&taken, "segment"), json!([0, 1, 2]));
    assert_eq!(column(&taken, "due_ms"), json!([first, first + 100, first + 200]));
    assert!(taken.iter().all(|line| line["started_ms"].as_u64() >= line["due_ms"].as_u64()));
    assert_eq!(dq.counts("t"), [0; 4]);
}

fn workers_are_listed_and_balanced_until_a_signal(dq: Dq) {
    let mut workers =
        ["a", "b"].map(|name| dq.spawn("--json listen t --balancer round-robin --node", &[name]));
    wait_until("both are live", || column(&dq.all("nodes t"), "name") == json!(["a", "b"]));
    dq.run("nodes t").exits(0).prints("CAPACITY");
    dq.fill("t", 20, "x");
    wait_until("all are handled", || dq.counts("t") == [0; 4]);
    let mut printed = 0;
    for (worker, signal) in workers.iter_mut().zip(["INT", "TERM"]) {
        worker.signal(signal);
        assert_eq!(worker.wait().code(), Some(0));
        printed += std::iter::from_fn(|| worker.next_line()).count();
    }
    assert_eq!((printed, dq.all("nodes t").len()), (20, 0));
}

/// Its status and what it said on standard error.
fn ending(mut child: Child) -> (Option<i32>, String) {
    wait_until("it has ended", || child.try_wait().unwrap().is_some());
    (child.wait().unwrap().code(), std::io::read_to_string(child.stderr.take().unwrap()).unwrap())
}

/// Three messages, each too long for a pipe to hold, and a worker that is stuck on printing the first.
fn stuck_listener(dq: &Dq, flags: &[&str]) -> Child {
    dq.fill("t", 3, &"x".repeat(300_000));
    wait_until("all are due", || dq.counts("t") == [0, 3, 0, 0]);
    let mut command = dq.command("--json listen t --count 3 --retries 0", flags);
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until("all are taken", || dq.counts("t") == [0, 0, 3, 0]);
    child
}

fn a_closed_pipe_costs_the_unprinted_nothing(dq: Dq) {
    let mut child = stuck_listener(&dq, &[]);
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert_eq!(ending(child), (Some(0), String::new()));
    let (printed, left) = (serde_json::from_str::<Value>(&line).unwrap(), dq.all("list t"));
    assert_eq!(column(&left, "attempt"), json!([1, 1]));
    assert!(left.iter().all(|message| message["id"] != printed["id"] && message["status"] == "due"));
}

#[test]
fn a_slow_reader_fails_no_message() {
    let dq = Dq::at(dq_harness::redis_url());
    let mut child = stuck_listener(&dq, &["--timeout", "1ms"]);
    assert_eq!(BufReader::new(child.stdout.take().unwrap()).lines().count(), 3);
    assert_eq!((ending(child).0, dq.counts("t")), (Some(0), [0; 4]));
}

#[test]
fn every_command_ends_quietly_without_a_reader() {
    let dq = Dq::at(dq_harness::redis_url());
    for line in ["send t x", "list t", "stats", "listen idle", "cron @daily", "completions bash", "--help"] {
        let (_, writer) = std::io::pipe().unwrap();
        let child = dq.command(line, &[]).stdout(writer).stderr(Stdio::piped()).spawn().unwrap();
        assert_eq!(ending(child), (Some(0), String::new()), "{line}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_a_failure_that_loses_nothing() {
    let dq = Dq::at(dq_harness::redis_url());
    dq.one("send t x");
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let (code, said) =
        ending(dq.command("listen t", &[]).stdout(full).stderr(Stdio::piped()).spawn().unwrap());
    assert!(code == Some(1) && said.contains("standard output"), "{code:?} {said}");
    assert_eq!(fields(&dq.one("list t"), "status attempt"), json!(["due", 1]));
}

#[tokio::test]
async fn a_broadcast_to_everywhere_reaches_every_listener() {
    const NEWS: Channel<u32> = Channel::new("news");
    let dq = Dq::at(dq_harness::redis_url());
    let workers = [(); 2].map(|()| dq.spawn("--json listen news --count 1", &[]));
    wait_until("both are live", || dq.all("nodes news").len() == 2);
    let store = dq_redis::RedisStore::builder(&dq.url).namespace(&dq.namespace).connect().await.unwrap();
    let sent = Queue::new(store).broadcast(&NEWS, &7).everywhere().await.unwrap();
    for mut worker in workers {
        let line = serde_json::from_str(&worker.next_line().unwrap()).unwrap();
        assert_eq!(fields(&line, "id payload"), json!([sent.id, "7"]));
        assert!(worker.wait().success());
    }
    assert_eq!(dq.counts("news"), [0; 4]);
}
