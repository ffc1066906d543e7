//! The conformance suite, with hints and without.

use dq_harness::{postgres_url, unique_name};
use dq_postgres::PostgresStoreBuilder;

fn builder() -> PostgresStoreBuilder {
    crate::support::builder(postgres_url()).namespace(unique_name("suite"))
}

mod listening {
    dq_testkit::conformance!(async { super::builder().connect().await.unwrap() });
}

mod poll_only {
    dq_testkit::conformance!(async { super::builder().poll_only().connect().await.unwrap() });
}
