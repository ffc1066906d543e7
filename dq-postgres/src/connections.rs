//! The store's own connections. sqlx's pool would add a round trip to every call.

use std::time::Duration;

use dq_core::StoreError;
use parking_lot::Mutex;
use sqlx::postgres::PgRow;
use sqlx::{Connection, PgConnection};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use crate::calls::Query;
use crate::error;
use crate::schema::Schema;
use crate::server::Server;

/// A connection that has rested this long may have outlived its server.
const TRUSTED_FOR: Duration = Duration::from_millis(100);

/// A connection that has rested this long is closed when the store is next used.
const KEPT_FOR: Duration = Duration::from_secs(300);

/// Calls of one kind wait only for each other.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Write,
    Claim,
    Settle,
    SafetyPoll,
    Inspect,
}

/// Whether a call is worth a round trip that finds a stale connection before the call does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Check {
    /// Someone would see the failure: a cancel can't be repeated, for one.
    First,
    /// dq-core tries again, and time matters.
    Skip,
}

pub(crate) struct Connections {
    server: Server,
    schema: Schema,
    timeout: Duration,
    turns: [Semaphore; 5],
    /// Shared by all kinds and used from the back, so that a quiet store needs few.
    idle: Mutex<Vec<(PgConnection, Instant)>>,
}

impl Connections {
    pub(crate) fn new(server: Server, schema: Schema, timeout: Duration, per_kind: usize) -> Self {
        let turns = std::array::from_fn(|_| Semaphore::new(per_kind));
        Self { server, schema, timeout, turns, idle: Mutex::default() }
    }

    pub(crate) fn server(&self) -> &Server {
        &self.server
    }

    /// Runs one statement. The future owns its connection, so one whose call is dropped is closed.
    pub(crate) async fn run(&self, kind: Kind, check: Check, query: Query) -> Result<Vec<PgRow>, StoreError> {
        let limit = self.timeout;
        let Ok(Ok(_turn)) = timeout(limit, self.turns[kind as usize].acquire()).await else {
            return Err(StoreError::unavailable(format_args!(
                "no connection to Postgres came free within {limit:?}"
            )));
        };
        let mut connection = self.take(check).await?;
        let Ok(answer) = timeout(limit, query.fetch_all(&mut connection)).await else {
            self.close_idle();
            return Err(error::no_answer(limit));
        };
        match &answer {
            Err(cause) if error::spoils_connection(cause) => self.close_idle(),
            _ => self.keep(connection),
        }
        answer.map_err(|cause| error::call_failed(&self.schema, cause))
    }

    async fn take(&self, check: Check) -> Result<PgConnection, StoreError> {
        let rested = self.idle.lock().pop();
        if let Some((mut connection, since)) = rested.filter(|(_, since)| since.elapsed() < KEPT_FOR) {
            if check == Check::Skip || since.elapsed() < TRUSTED_FOR {
                return Ok(connection);
            }
            // A part of the timeout, which leaves time for the call itself.
            if let Ok(Ok(())) = timeout(self.timeout / 3, connection.ping()).await {
                return Ok(connection);
            }
            self.close_idle();
        }
        self.server.connect().await
    }

    pub(crate) fn keep(&self, connection: PgConnection) {
        let mut idle = self.idle.lock();
        idle.retain(|(_, since)| since.elapsed() < KEPT_FOR);
        idle.push((connection, Instant::now()));
    }

    /// What broke one connection has most likely broken them all.
    fn close_idle(&self) {
        self.idle.lock().clear();
    }
}
