//! The store's own connections. sqlx's pool would add a round trip to every call.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use dq_core::StoreError;
use futures::TryStreamExt;
use parking_lot::Mutex;
use sqlx::postgres::PgRow;
use sqlx::{Connection, PgConnection};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use crate::calls::Query;
use crate::error;
use crate::schema::Schema;
use crate::server::Server;

/// A connection that has been idle this long is pinged first, since the server may have restarted.
const TRUSTED_FOR: Duration = Duration::from_millis(100);

/// A connection that has been idle this long is closed when the store is next used.
const KEPT_FOR: Duration = Duration::from_secs(300);

/// Each kind of call has its own limit on connections, so that it never waits for another kind.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Write,
    Claim,
    Settle,
    SafetyPoll,
    Inspect,
}

/// Whether to ping an idle connection before a call uses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Check {
    /// For a call whose failure the application would see, such as a cancel, which can't be repeated.
    First,
    /// For a call that dq-core repeats, and that must be fast.
    Skip,
}

pub(crate) struct Connections {
    server: Server,
    schema: Schema,
    timeout: Duration,
    turns: [Semaphore; 5],
    /// Whether the last call of each kind failed on a lock.
    met_lock: [AtomicBool; 5],
    /// Shared by all kinds and used from the back, so that a quiet store needs few.
    idle: Mutex<Vec<(PgConnection, Instant)>>,
}

impl Connections {
    pub(crate) fn new(server: Server, schema: Schema, timeout: Duration, per_kind: usize) -> Self {
        let turns = std::array::from_fn(|_| Semaphore::new(per_kind));
        Self { server, schema, timeout, turns, met_lock: Default::default(), idle: Mutex::default() }
    }

    pub(crate) fn server(&self) -> &Server {
        &self.server
    }

    /// Runs one statement. The future owns its connection, so one whose call is dropped is closed.
    ///
    /// If the statement `commits_first`, its row proves that its work is done, and a later error can only be its
    /// hint's.
    pub(crate) async fn run(
        &self,
        kind: Kind,
        check: Check,
        query: Query,
        commits_first: bool,
    ) -> Result<PgRow, StoreError> {
        let (limit, met_lock) = (self.timeout, &self.met_lock[kind as usize]);
        let Ok(Ok(_turn)) = timeout(limit, self.turns[kind as usize].acquire()).await else {
            let why = if met_lock.load(Relaxed) { "; earlier calls found a table or row locked" } else { "" };
            return Err(StoreError::unavailable(format_args!(
                "no connection to Postgres came free within {limit:?}{why}"
            )));
        };
        let mut connection = self.take(check).await?;
        let mut row = None;
        let read = query.fetch(&mut connection).try_for_each(|received| {
            row = Some(received);
            std::future::ready(Ok(()))
        });
        let ended = timeout(limit, read).await;
        met_lock.store(matches!(&ended, Ok(Err(cause)) if error::is_lock_timeout(cause)), Relaxed);
        match &ended {
            Ok(Err(cause)) if error::spoils_connection(cause) => self.close_idle(),
            Ok(_) => self.keep(connection),
            Err(_) => self.close_idle(),
        }
        let error = match ended {
            Ok(Ok(())) => return row.ok_or_else(|| error::unreadable("it has no row")),
            Ok(Err(cause)) => error::call_failed(&self.schema, cause),
            Err(_) => error::no_answer(limit),
        };
        let Some(row) = row.filter(|_| commits_first) else { return Err(error) };
        tracing::debug!(%error, "a call took effect, but its hint may be lost");
        Ok(row)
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
