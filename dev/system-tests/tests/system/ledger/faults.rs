//! What is done to workers and the server, and when.

use std::process::Command;
use std::thread::sleep;

use dq_harness::{PostgresServer, wait_until};
use dq_system_tests::ledger::{IDLE_TIMEOUT, Kind, LEASE, Point};
use parking_lot::Mutex;

use super::worker::LedgerWorker;

/// A blow that falls while one handler is held at a point. It finds the others wherever they happen to be.
#[derive(Clone, Copy)]
pub(super) struct Fault(Blow, Kind, Point);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Blow {
    KillWorker,
    /// Its open transactions can still commit afterwards.
    FreezePastLease,
    /// The server ends its open transactions meanwhile.
    FreezePastIdleTimeout,
    KillServer,
    RestartServer,
}

/// A kill and a freeze for every kind at every point. The slower blows come once at every point, and change their
/// kind from round to round.
pub(super) fn round(number: usize) -> Vec<Fault> {
    let mut faults = Vec::new();
    let slow = [Blow::FreezePastIdleTimeout, Blow::KillServer, Blow::RestartServer];
    for (shift, point) in [Point::BeforeAck, Point::BeforeCommit, Point::AfterCommit].into_iter().enumerate()
    {
        for index in 0..Kind::ALL.len() {
            let kind = Kind::ALL[(index + shift + number) % Kind::ALL.len()];
            let blows = slow.get(index).into_iter().chain(&[Blow::FreezePastLease, Blow::KillWorker]);
            faults.extend(blows.map(|&blow| Fault(blow, kind, point)));
        }
    }
    faults
}

impl Fault {
    pub(super) fn inflict(self, worker: &mut LedgerWorker, server: &Mutex<PostgresServer>) -> Blow {
        let Self(blow, kind, point) = self;
        worker.hold(kind, point);
        match blow {
            Blow::KillWorker => worker.replace(),
            Blow::FreezePastLease => worker.while_frozen(|| sleep(LEASE * 3 / 2)),
            Blow::FreezePastIdleTimeout => worker.while_frozen(|| sleep(IDLE_TIMEOUT + LEASE / 2)),
            Blow::KillServer => server.lock().restart(),
            Blow::RestartServer => restart_cleanly(&mut server.lock()),
        }
        worker.release();
        blow
    }
}

fn restart_cleanly(server: &mut PostgresServer) {
    let pid = server.psql(r"SELECT split_part(pg_read_file('postmaster.pid'), E'\n', 1)");
    assert!(Command::new("sh").args(["-c", r#"kill -s INT "$0""#, pid.trim()]).status().unwrap().success());
    wait_until("the server has stopped", || server.log().contains("database system is shut down"));
    server.restart();
}
