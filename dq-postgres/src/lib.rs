//! The Postgres backend of the dq delay queue. It re-exports dq-core and sqlx, so it is the only dependency
//! that an application needs.
//!
//! [`PostgresStore`] keeps a queue in a schema of its own, and [`InTransaction::in_tx`] makes a send or a cancel
//! part of the application's transaction.
//!
//! # Features
//!
//! - `tls`: TLS through rustls, as the URL's `sslmode` and `sslrootcert` ask.

#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod builder;
mod calls;
mod connections;
mod error;
mod hints;
mod postgres_store;
mod schema;
mod server;
mod transaction;

pub use dq_core::*;
pub use sqlx;

pub use crate::builder::{Durability, PostgresStoreBuilder};
pub use crate::postgres_store::PostgresStore;
pub use crate::schema::{SchemaMode, schema_sql};
pub use crate::transaction::InTransaction;
