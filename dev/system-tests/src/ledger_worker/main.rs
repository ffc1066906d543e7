//! The worker process of the ledger test. Usage: `ledger-worker PLAN`

mod holds;

use std::time::Duration;

use anyhow::{Context, Result};
use dq_postgres::sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use dq_postgres::sqlx::{self, PgConnection, PgPool};
use dq_postgres::{Delivery, Event, InTransaction, PostgresStore, Queue};
use dq_system_tests::ledger::{Acks, Credit, IDLE_TIMEOUT, Kind, LEASE, Plan, Point, Report, micros};

use crate::holds::{obey_orders, pass};

const CONCURRENCY: u32 = 4;

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<()> {
    let plan: Plan = serde_json::from_str(&std::env::args().nth(1).context("usage: ledger-worker PLAN")?)?;
    let options = plan.url.parse::<PgConnectOptions>()?;
    let pool = PgPoolOptions::new().max_connections(4 * CONCURRENCY).connect_lazy_with(
        options.options([("idle_in_transaction_session_timeout", IDLE_TIMEOUT.as_millis())]),
    );
    let routes = Kind::ALL.map(|kind| {
        let pool = pool.clone();
        let route = kind.topic().handle(move |credit| handle(credit, kind, plan.acks, pool));
        if kind == Kind::Ordered { route.ordered() } else { route }
    });
    // The budgets outlast any run, and what was handed to a dead worker soon returns.
    let builder = Queue::new(connect(&plan.url).await)
        .worker()
        .routes(routes)
        .on_event(tell_settled)
        .concurrency(CONCURRENCY as usize)
        .lease(LEASE)
        .retries(100_000)
        .max_deliveries(100_000)
        .retry_segments(true)
        .retry_after(Duration::from_millis(50))
        .poll_interval(Duration::from_millis(200))
        .heartbeat(Duration::from_millis(300))
        .assignment(Duration::from_millis(500));
    let _worker = builder.start().await?;
    tokio::task::spawn_blocking(obey_orders).await?
}

/// The server may be restarting.
async fn connect(url: &str) -> PostgresStore {
    loop {
        match PostgresStore::connect(url).await {
            Ok(store) => return store,
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}

/// Half of the credits are written before the ack, and half after it.
async fn handle(credit: Delivery<Credit>, kind: Kind, acks: Acks, pool: PgPool) -> Result<()> {
    let writes_first = credit.number % 2 == 0;
    let mut tx = pool.begin().await?;
    if writes_first {
        write(&credit, kind, &mut tx).await?;
    }
    pass(kind, Point::BeforeAck).await;
    if acks == Acks::InTransaction {
        credit.meta().ack().in_tx(&mut tx).await?;
    }
    if !writes_first {
        write(&credit, kind, &mut tx).await?;
    }
    pass(kind, Point::BeforeCommit).await;
    tx.commit().await?;
    pass(kind, Point::AfterCommit).await;
    Ok(())
}

/// The entry is numbered under the account's lock, so an account's entries are in the order of their commits.
async fn write(credit: &Delivery<Credit>, kind: Kind, tx: &mut PgConnection) -> Result<()> {
    let statement = "
        WITH credited AS (
            INSERT INTO accounts VALUES ($1, $2, $3)
            ON CONFLICT (kind, account) DO UPDATE SET balance = accounts.balance + $3 RETURNING kind, account
        )
        INSERT INTO entries (kind, account, number, step, started) SELECT kind, account, $4, $5, $6 FROM credited";
    let meta = credit.meta();
    let step = match kind {
        Kind::Series => micros(meta.planned()),
        _ => meta.segment().map_or(0, |segment| segment.index).try_into()?,
    };
    let query = sqlx::query(statement).bind(kind.name()).bind(credit.account).bind(credit.amount);
    query.bind(credit.number).bind(step).bind(micros(meta.started())).execute(tx).await?;
    Ok(())
}

fn tell_settled(event: Event) {
    let meta = event.meta();
    let credit = format!("{} {} {}", meta.topic(), meta.id(), micros(meta.planned()));
    tell(&Report::Settled { credit, outcome: event.outcome().to_string() });
}

fn tell(report: &Report) {
    println!("{}", serde_json::to_string(report).expect("a report serialises"));
}
