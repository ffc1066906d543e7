//! Sends, cancels and acknowledgements inside the application's own transaction.

use std::slice;
use std::sync::Arc;

use dq_core::Result;
use dq_core::store::{
    Id, NewEntry, Put, PutResult, Record, Remove, Removed, Reply, StoreError, Timed, TopicName, Transaction,
    WriteThrough, Writer, async_trait,
};
use sqlx::PgConnection;

use crate::calls::transaction::TransactionId;
use crate::calls::{Answer, Query, history, put, records, remove, transaction};
use crate::error;
use crate::postgres_store::PostgresStore;

/// Adds [`in_tx`](Self::in_tx) to a queue's `send`, `broadcast`, `cancel`, `repeat`, `reschedule` and `trigger`, and
/// to a delivery's [`ack`](dq_core::Meta::ack).
///
/// ```
/// use std::time::Duration;
/// use dq_postgres::{InTransaction, PostgresStore, Queue, Topic, sqlx};
///
/// const EXPIRE: Topic<i64> = Topic::new("orders.expire");
///
/// # #[tokio::main] async fn main() -> Result<(), dq_postgres::BoxError> {
/// # let pool = sqlx::pool::PoolOptions::new().max_connections(1).connect(&dq_harness::postgres_url()).await?;
/// # sqlx::query("CREATE TEMPORARY TABLE orders (id bigint)").execute(&pool).await?;
/// let queue = Queue::new(PostgresStore::from_pool(pool.clone()).await?);
///
/// let mut tx = pool.begin().await?;
/// sqlx::query("INSERT INTO orders (id) VALUES (17)").execute(&mut *tx).await?;
/// queue.send(&EXPIRE, &17).id(17).after(Duration::from_mins(30)).in_tx(&mut tx).await?;
/// tx.commit().await?;
///
/// assert!(queue.cancel(&EXPIRE, 17).await?.was_found());
/// # Ok(()) }
/// ```
///
/// A handler that acknowledges in its transaction commits its writes exactly once:
///
/// ```
/// use dq_postgres::{Delivery, HandlerResult, InTransaction, sqlx};
///
/// async fn credit(cents: Delivery<i64>, pool: sqlx::PgPool) -> HandlerResult<()> {
///     let mut tx = pool.begin().await?;
///     sqlx::query("UPDATE ledger SET balance = balance + $1").bind(*cents).execute(&mut *tx).await?;
///     cents.meta().ack().in_tx(&mut tx).await?;
///     Ok(tx.commit().await?)
/// }
/// ```
pub trait InTransaction: WriteThrough + Sized {
    /// Does it as part of `tx`, so that it takes effect if and only if `tx` commits.
    ///
    /// `tx` must be on the store's database. A delay counts from this call, not from the commit. Like any other
    /// statement, the call waits for another transaction that has written the same message, and an error from
    /// the server aborts `tx`. It changes none of the transaction's settings.
    ///
    /// An ack's [`LeaseLost`](dq_core::Error::LeaseLost) leaves `tx` usable, so that a batch can go on with its other
    /// deliveries. Committing that delivery's writes all the same would make them twice.
    ///
    /// On a queue whose store is not a [`PostgresStore`] it fails, and leaves `tx` alone.
    fn in_tx(self, tx: &mut PgConnection) -> impl Future<Output = Result<Self::Output>> + Send;
}

impl<W: WriteThrough> InTransaction for W {
    async fn in_tx(self, tx: &mut PgConnection) -> Result<Self::Output> {
        let Some(store) = self.store().find::<PostgresStore>().cloned() else {
            return Err(StoreError::unsupported("in_tx, which needs a queue on a PostgresStore").into());
        };
        self.write_through(&mut TransactionWriter { store, tx, id: None }).await
    }
}

struct TransactionWriter<'a> {
    store: PostgresStore,
    tx: &'a mut PgConnection,
    /// Known once it has written.
    id: Option<TransactionId>,
}

struct WrittenTransaction {
    store: PostgresStore,
    id: TransactionId,
}

#[async_trait]
impl Transaction for WrittenTransaction {
    async fn has_committed(&self) -> Reply<Option<bool>> {
        self.store.has_committed(&self.id).await
    }
}

impl TransactionWriter<'_> {
    async fn run(&mut self, query: Query) -> Result<Answer, StoreError> {
        let row = query
            .fetch_all(&mut *self.tx)
            .await
            .and_then(|mut rows| rows.pop().ok_or(sqlx::Error::RowNotFound));
        Answer::new(row.map_err(|cause| match error::call_failed(&self.store.inner.schema, cause) {
            error if error::is_not_installed(&error) => {
                StoreError::refused(format_args!("{error}; the transaction must be on the store's database"))
            }
            error => self.store.learn_from(error),
        })?)
    }

    async fn write(&mut self, query: Query) -> Result<Answer, StoreError> {
        let answer = self.run(query).await?;
        self.id = transaction::read_id(&answer)?;
        Ok(answer)
    }
}

#[async_trait]
impl Writer for TransactionWriter<'_> {
    async fn put(&mut self, topic: &TopicName, put: &Put) -> Reply<PutResult> {
        let puts = slice::from_ref(put);
        let statements = self.store.statements_for(put::needs_groups(puts)).await?;
        let query = put::query(statements, &statements.put_in_transaction, topic, puts)?;
        let Timed { now, mut value, .. } = put::read(&self.write(query).await?, puts)?;
        Ok(Timed::new(now, value.pop().ok_or_else(|| error::unreadable("it has no result"))?))
    }

    async fn remove(&mut self, topic: &TopicName, remove: &Remove) -> Reply<Removed> {
        let query = remove::query_one(self.store.statements(), topic, remove);
        remove::read_one(&self.write(query).await?)
    }

    async fn get(&mut self, topic: &TopicName, id: &Id) -> Reply<Option<Record>> {
        let query = records::get_in_transaction_query(self.store.statements(), topic, id);
        records::read_one(self.run(query).await?)
    }

    async fn enter(&mut self, topic: &TopicName, entries: &[NewEntry]) -> Result<(), StoreError> {
        let Some(later) = &self.store.statements().later else { return Ok(()) };
        self.run(history::enter_query(later, topic, entries)).await.map(drop)
    }

    fn transaction(&self) -> Option<Arc<dyn Transaction>> {
        Some(Arc::new(WrittenTransaction { store: self.store.clone(), id: self.id.clone()? }))
    }
}
