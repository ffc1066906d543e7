use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use dq_harness::{PostgresServer, Process, RedisServer, wait_until};

fn listens(port: u16) -> bool {
    TcpStream::connect(("127.0.0.1", port)).is_ok()
}

fn shell(script: &str) -> Process {
    Process::spawn(Command::new("sh").args(["-c", script]))
}

#[test]
fn a_dropped_server_leaves_nothing() {
    let redis = RedisServer::start_tls();
    let (port, authority) = (redis.port(), redis.ca_path());
    drop(redis);
    assert!(!listens(port) && !authority.parent().unwrap().exists());
}

/// Runs itself again as the test process that is killed.
#[test]
fn a_killed_test_process_leaves_nothing() {
    const AS_VICTIM: &str = "DQ_HARNESS_VICTIM";
    if std::env::var_os(AS_VICTIM).is_some() {
        let postgres = PostgresServer::start();
        println!("\nserving {} {}", postgres.port(), postgres.psql("SHOW data_directory"));
        loop {
            std::thread::park();
        }
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    let mut victim =
        Process::spawn(command.args(["a_killed_test_process", "--nocapture"]).env(AS_VICTIM, "1"));
    let line = victim.wait_for_line("serving");
    let (port, data) = line.strip_prefix("serving ").unwrap().split_once(' ').unwrap();
    let (port, directory) = (port.parse().unwrap(), Path::new(data).parent().unwrap());
    assert!(listens(port) && directory.exists());
    victim.signal("KILL");
    wait_until("the server and its files are gone", || !listens(port) && !directory.exists());
}

#[test]
fn a_kill_reaches_the_children() {
    let mut parent = shell("sleep 600 & echo started; wait");
    parent.wait_for_line("started");
    parent.kill();
    // The output ends only when the child, which shares it, is dead too.
    assert_eq!(parent.next_line(), None);
}

#[test]
fn a_frozen_process_answers_after_its_thaw() {
    let mut process = shell("trap 'exit 3' USR1; echo started; while :; do sleep 0.05; done");
    process.wait_for_line("started");
    process.freeze();
    process.signal("USR1");
    std::thread::sleep(std::time::Duration::from_millis(200));
    assert_eq!(process.status(), None);
    process.thaw();
    assert_eq!(process.wait().code(), Some(3));
}
