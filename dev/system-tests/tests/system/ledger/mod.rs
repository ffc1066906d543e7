//! Handlers add to balances in a Postgres transaction, while their workers and the server are killed, frozen and
//! restarted.
//!
//! A run makes one round of [faults](faults::round). With `DQ_LEDGER_FOR=5m` it goes on for that long:
//!
//! ```sh
//! DQ_LEDGER_FOR=5m scripts/test --test system ledger:: -- --nocapture
//! ```

mod audit;
mod faults;
mod producer;
mod worker;

use std::sync::Arc;
use std::time::{Duration, Instant};

use dq_harness::PostgresServer;
use dq_system_tests::ledger::{Acks, Kind, Plan};
use futures::future::join_all;
use parking_lot::Mutex;

use self::audit::{Audit, Outcomes};
use self::producer::Producer;
use self::worker::LedgerWorker;

const WORKERS: usize = 4;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn with_the_ack_in_the_transaction_every_balance_is_exact() {
    let (audits, outcomes) = run(Acks::InTransaction).await;
    assert!(audits.iter().all(|audit| audit.entries > 0 && audit.is_exact()), "{audits:#?}");
    assert_eq!(outcomes.done_twice(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn with_an_ordinary_ack_every_kind_is_credited_too_much() {
    let (audits, _) = run(Acks::Ordinary).await;
    let is_too_much =
        |audit: &Audit| audit.doubles > 0 && audit.balance > audit.owed && audit.wrong_accounts > 0;
    assert!(audits.iter().all(is_too_much), "{audits:#?}");
}

async fn run(acks: Acks) -> ([Audit; 4], Outcomes) {
    let length = std::env::var("DQ_LEDGER_FOR").map(|text| dq_core::parse_duration(&text).unwrap());
    let server = PostgresServer::start();
    server.psql(audit::TABLES);
    let plan = Plan { url: server.url(), acks };
    let producer = Producer::start(&plan.url).await;

    let (began, length) = (Instant::now(), length.unwrap_or(Duration::ZERO));
    let rounds = (0..).take_while(move |&round| round == 0 || began.elapsed() < length);
    let (faults, server) =
        (Arc::new(Mutex::new(rounds.flat_map(faults::round).fuse())), Arc::new(Mutex::new(server)));
    let threads = (0..WORKERS).map(|_| {
        let (mut worker, faults, server) = (LedgerWorker::start(&plan), faults.clone(), server.clone());
        tokio::task::spawn_blocking(move || {
            let faults = std::iter::from_fn(|| faults.lock().next());
            (Vec::from_iter(faults.map(|fault| fault.inflict(&mut worker, &server))), worker)
        })
    });
    let (blows, workers): (Vec<_>, Vec<_>) = join_all(threads).await.into_iter().map(Result::unwrap).unzip();

    producer.stop_and_drain().await;
    let outcomes = Outcomes::from_iter(workers.into_iter().flat_map(LedgerWorker::end));
    let audits = Kind::ALL.map(|kind| Audit::of(kind, &server.lock()));
    println!("{acks:?}, {:.0?}: {:?}", began.elapsed(), audit::tally(blows.concat()));
    println!("{:?}", outcomes.tally());
    Kind::ALL.iter().zip(&audits).for_each(|(kind, audit)| println!("{kind:?}: {audit:?}"));
    (audits, outcomes)
}
