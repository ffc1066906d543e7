//! Building indexes concurrently, in one instance at a time.
//!
//! Two builds on one table can deadlock. A session's advisory lock would keep them apart, but not behind a pooler in
//! transaction mode, so a second connection holds a transaction's advisory lock. That transaction has no snapshot
//! for the build to wait for. If its client dies and the server goes on building, `retire_index.sql` notices that.

use std::pin::pin;
use std::time::Duration;

use dq_core::StoreError;
use futures::future::{Either, select};
use sqlx::{AssertSqlSafe, PgConnection, Row};

use super::Upgrader;
use super::release::Index;
use crate::error;

/// The server ends the transaction, and frees the lock, when it has heard nothing from its client for 10 s.
const TRY_LOCK: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '10s';
    SELECT pg_try_advisory_xact_lock(hashtextextended('@channel@', 1))";

const KEEP_ALIVE: Duration = Duration::from_secs(2);

impl Upgrader {
    /// Builds the indexes that are missing, unless another instance is doing so. `holder` takes the lock.
    pub(super) async fn build_indexes(&self, mut holder: PgConnection) -> Result<(), StoreError> {
        let try_lock = async { sqlx::raw_sql(self.schema.statement(TRY_LOCK)).fetch_all(&mut holder).await };
        let rows = self.within(self.timeout, try_lock).await?;
        let mut built = Ok(());
        if rows.last().is_some_and(|row| matches!(row.try_get(0), Ok(true))) {
            let missing = self.read(&mut holder).await?.missing_indexes(self.release);
            built = match select(pin!(self.build(missing)), pin!(self.keep_alive(&mut holder))).await {
                Either::Left((built, _)) => built,
                Either::Right((lost, _)) => return Err(lost),
            };
        }
        self.within(self.timeout, sqlx::raw_sql("COMMIT").execute(&mut holder)).await?;
        super::close(holder, self.timeout).await;
        built
    }

    /// It has no deadline, since a build waits for every older transaction to end.
    async fn build(&self, indexes: Vec<&'static Index>) -> Result<(), StoreError> {
        let mut connection = self.server.connect_without_timeouts().await?;
        for index in indexes {
            for statement in index.build_sql(&self.schema) {
                let done = sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut connection).await;
                done.map_err(|cause| error::call_failed(&self.schema, cause))?;
            }
            tracing::info!(schema = self.schema.name(), index = index.name, "built an index");
        }
        super::close(connection, self.timeout).await;
        Ok(())
    }

    /// Runs until the connection fails.
    async fn keep_alive(&self, holder: &mut PgConnection) -> StoreError {
        loop {
            tokio::time::sleep(KEEP_ALIVE).await;
            if let Err(error) = self.within(self.timeout, sqlx::raw_sql("SELECT").execute(&mut *holder)).await
            {
                return error;
            }
        }
    }
}
