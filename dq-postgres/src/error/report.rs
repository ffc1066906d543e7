//! The server's report of an error, printed without the driver's addition.
//!
//! sqlx appends a line number of Postgres's own source code. A `StoreError` leaves out the causes that its message
//! quotes, so with that addition the report would be shown again.

use std::borrow::Cow;
use std::error::Error;
use std::fmt;

use sqlx::error::{DatabaseError, ErrorKind};

/// The same error, which can still be downcast to `PgDatabaseError`.
pub(super) fn without_line(error: sqlx::Error) -> sqlx::Error {
    match error {
        sqlx::Error::Database(report) => sqlx::Error::Database(Box::new(Report(report))),
        other => other,
    }
}

#[derive(Debug)]
struct Report(Box<dyn DatabaseError>);

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.message())
    }
}

impl Error for Report {}

impl DatabaseError for Report {
    fn message(&self) -> &str {
        self.0.message()
    }

    fn code(&self) -> Option<Cow<'_, str>> {
        self.0.code()
    }

    fn constraint(&self) -> Option<&str> {
        self.0.constraint()
    }

    fn table(&self) -> Option<&str> {
        self.0.table()
    }

    fn kind(&self) -> ErrorKind {
        self.0.kind()
    }

    fn as_error(&self) -> &(dyn Error + Send + Sync + 'static) {
        self.0.as_error()
    }

    fn as_error_mut(&mut self) -> &mut (dyn Error + Send + Sync + 'static) {
        self.0.as_error_mut()
    }

    fn into_error(self: Box<Self>) -> Box<dyn Error + Send + Sync + 'static> {
        self.0.into_error()
    }
}
