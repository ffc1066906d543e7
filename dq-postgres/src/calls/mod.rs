//! Each call as one statement: its arguments on the way in, its answer on the way out. The work is in `sql/`.

pub(crate) mod claim;
mod packed;
pub(crate) mod put;
pub(crate) mod records;
pub(crate) mod remove;
pub(crate) mod settle;
pub(crate) mod topics;

use std::time::Duration;

use dq_core::store::{Pass, Shelf, StoreError, Timestamp, Version, When};
use sqlx::postgres::{PgArguments, PgRow};
use sqlx::{ColumnIndex, Decode, Postgres, Row, SqlStr, Type};

use crate::error::unreadable;
use crate::schema::Schema;

pub(crate) type Query = sqlx::query::Query<'static, Postgres, PgArguments>;

/// The statements of one schema. The first column of each answer is the server's time.
pub(crate) struct Statements {
    pub(crate) put: SqlStr,
    pub(crate) put_in_transaction: SqlStr,
    remove_in_transaction: SqlStr,
    look: SqlStr,
    claim: SqlStr,
    settle: SqlStr,
    stats: SqlStr,
    topics: SqlStr,
    set_paused: SqlStr,
    nodes: SqlStr,
    live: ShelfStatements,
    parked: ShelfStatements,
}

pub(crate) struct ShelfStatements {
    remove: SqlStr,
    get: SqlStr,
    list: SqlStr,
}

impl Statements {
    pub(crate) fn new(schema: &Schema) -> Self {
        let invoke = |verb: &str, routine: &str, arguments: usize| {
            let arguments: String = (1..=arguments).map(|n| format!(", ${n}")).collect();
            schema.statement(&format!("{verb} @schema@.{routine}(@now@{arguments})"))
        };
        // The outer join gives the time even when there is no record.
        let records = |source: String| {
            schema.statement(&format!("SELECT * FROM @now@ LEFT JOIN @schema@.{source} ON true"))
        };
        let shelf = |table: &str| ShelfStatements {
            remove: invoke("CALL", &format!("remove_{table}"), 7),
            get: records(format!("get_{table}($1, $2)")),
            list: records(format!("list_{table}($1, $2, $3, $4, $5, $6)")),
        };
        Self {
            put: invoke("CALL", "put", 13),
            put_in_transaction: invoke("SELECT * FROM", "put_in_transaction", 11),
            remove_in_transaction: invoke("SELECT * FROM", "remove_in_transaction", 5),
            look: invoke("CALL", "look", 2),
            claim: invoke("CALL", "claim", 9),
            settle: invoke("CALL", "settle", 12),
            stats: invoke("SELECT * FROM", "stats", 3),
            topics: schema.statement("SELECT @now@, @schema@.list_topics($1, $2) AS topics"),
            set_paused: invoke("CALL", "set_paused", 2),
            nodes: invoke("CALL", "update_nodes", 4),
            live: shelf("messages"),
            parked: shelf("parked"),
        }
    }

    pub(crate) fn shelf(&self, shelf: Shelf) -> Result<&ShelfStatements, StoreError> {
        match shelf {
            Shelf::Live => Ok(&self.live),
            Shelf::Parked => Ok(&self.parked),
            other => Err(StoreError::unsupported(format_args!("the shelf {other:?}"))),
        }
    }
}

/// The rows of an answer, of which there is at least one.
pub(crate) struct Answer {
    pub(crate) now: Timestamp,
    rows: Vec<PgRow>,
}

impl Answer {
    pub(crate) fn new(rows: Vec<PgRow>) -> Result<Self, StoreError> {
        let mut answer = Self { now: Timestamp::MIN, rows };
        answer.now = Timestamp::from_micros(answer.get::<i64>(0)?.try_into().unwrap_or(0));
        Ok(answer)
    }

    /// A column of the first row.
    fn get<'a, T>(&'a self, name: impl ColumnIndex<PgRow>) -> Result<T, StoreError>
    where
        T: Decode<'a, Postgres> + Type<Postgres>,
    {
        column(self.rows.first().ok_or_else(|| unreadable("it has no row"))?, name)
    }

    /// An array with one item for each of `count` inputs.
    fn each<T>(&self, name: &str, count: usize) -> Result<Vec<T>, StoreError>
    where
        Vec<T>: for<'a> Decode<'a, Postgres> + Type<Postgres>,
    {
        self.each_or_null(name, count)?.ok_or_else(|| unreadable(format_args!("it has no {name}")))
    }

    /// Null spares the server an array when every input had the usual result.
    fn each_or_null<T>(&self, name: &str, count: usize) -> Result<Option<Vec<T>>, StoreError>
    where
        Vec<T>: for<'a> Decode<'a, Postgres> + Type<Postgres>,
    {
        match self.get::<Option<Vec<T>>>(name)? {
            Some(items) if items.len() != count => {
                Err(unreadable(format_args!("it has {} {name} instead of {count}", items.len())))
            }
            items => Ok(items),
        }
    }
}

fn column<'a, T>(row: &'a PgRow, name: impl ColumnIndex<PgRow>) -> Result<T, StoreError>
where
    T: Decode<'a, Postgres> + Type<Postgres>,
{
    row.try_get(name).map_err(unreadable)
}

/// An array argument that ends after its last value, since Postgres reads the rest as null anyway.
struct Sparse<T>(Vec<Option<T>>);

impl<T> Default for Sparse<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Sparse<T> {
    /// Positions must rise from one call to the next.
    fn set(&mut self, position: usize, value: T) {
        self.0.resize_with(position, || None);
        self.0.push(Some(value));
    }

    /// Null rather than empty, which spares the server an array.
    fn array(self) -> Option<Vec<Option<T>>> {
        Some(self.0).filter(|items| !items.is_empty())
    }
}

/// Adds three arguments: the stamps, revisions and tokens that records must have.
fn bind_versions(query: Query, versions: impl IntoIterator<Item = Option<Version>>) -> Query {
    let (mut stamps, mut revisions, mut tokens) = <(Sparse<_>, Sparse<_>, Sparse<_>)>::default();
    for (position, version) in versions.into_iter().enumerate() {
        let Some(version) = version else { continue };
        stamps.set(position, version.stamp.0.cast_signed());
        revisions.set(position, version.revision.cast_signed());
        if let Some(token) = version.token {
            tokens.set(position, token.0.cast_signed());
        }
    }
    query.bind(stamps.array()).bind(revisions.array()).bind(tokens.array())
}

/// Adds the last two arguments of a put or removal on the store's own connections.
pub(crate) fn bind_pass(query: Query, pass: Pass) -> Query {
    query.bind(pass.client.cast_signed()).bind(bigint(pass.epoch))
}

/// A letter as Postgres's one-byte `"char"`.
const fn code(letter: u8) -> i8 {
    letter.cast_signed()
}

fn unknown_code(letter: u8) -> StoreError {
    unreadable(format_args!("it has the unknown result {:?}", char::from(letter)))
}

fn time(millis: i64) -> Timestamp {
    Timestamp::from_millis(millis.try_into().unwrap_or(0))
}

/// Stops at some 8,000 years, so that the server can add it to its time.
fn micros(duration: Duration) -> i64 {
    (Timestamp::MIN + duration).as_micros().cast_signed()
}

/// Whether it is a delay, and its microseconds.
fn split(when: When) -> (bool, i64) {
    match when {
        When::After(delay) => (true, micros(delay)),
        When::At(time) => (false, time.as_micros().cast_signed()),
    }
}

fn row_limit(limit: usize) -> i32 {
    limit.clamp(1, 1 << 30) as i32
}

fn bigint(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
