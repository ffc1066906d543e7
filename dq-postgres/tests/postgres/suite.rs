//! The conformance suite.

use dq_harness::{postgres_url, unique_name};
use dq_postgres::PostgresStoreBuilder;

fn builder() -> PostgresStoreBuilder {
    crate::support::builder(postgres_url()).namespace(unique_name("suite"))
}

dq_testkit::conformance!(async { builder().connect().await.unwrap() });

/// A store that only polls differs in its hints and its marks, and in nothing else.
#[test]
fn a_store_that_only_polls_conforms_too() {
    for group in ["hints", "marks", "next", "model", "balancing", "recovery", "scheduling"] {
        let cases = Vec::from_iter(dq_testkit::conformance::cases().filter(|case| case.group() == group));
        assert!(!cases.is_empty(), "there is no group {group}");
        for case in cases {
            case.run(async || builder().poll_only().connect().await.unwrap()).unwrap();
        }
    }
}
