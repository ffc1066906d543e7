//! `PostgresStore` against real servers.

mod suite;
