//! `dq schema`.

use dq_core::store::Namespace;
use serde::Serialize;

use crate::output::{Format, print};

#[derive(Serialize)]
struct Statement {
    sql: String,
    /// Whether it may run in a transaction.
    transactional: bool,
}

pub(crate) fn run(namespace: &Namespace, format: Format) -> anyhow::Result<()> {
    let install = Statement { sql: dq_postgres::schema_sql(namespace.as_str())?, transactional: true };
    let concurrent = dq_postgres::concurrent_schema_sql(namespace.as_str())?;
    let concurrent = concurrent.into_iter().map(|sql| Statement { sql, transactional: false });
    for statement in [install].into_iter().chain(concurrent) {
        match format {
            Format::Json => format.report(&statement, "")?,
            Format::Text if statement.transactional => print(statement.sql.as_bytes())?,
            Format::Text => {
                print(format!("\n-- Run this outside a transaction.\n{}", statement.sql).as_bytes())?
            }
        }
    }
    Ok(())
}
