//! Postgres, and a pooler in front of it.

mod bouncer;
mod server;

pub use bouncer::{PgBouncer, PoolMode};
pub use server::PostgresServer;

fn url(port: u16) -> String {
    format!("postgres://postgres@127.0.0.1:{port}/postgres")
}
