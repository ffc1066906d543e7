//! Real worker processes on real servers. Every test but the ledger runs on Redis and on Postgres.
//!
//! Leases, assignments and timeouts are long unless a test needs them to end, so that a busy machine causes no
//! repeated deliveries.

/// Makes `name::redis` and `name::postgres` of each `async fn name(Backend)`.
macro_rules! on_each_backend {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn redis() {
                super::$test(crate::support::Backend::Redis).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn postgres() {
                super::$test(crate::support::Backend::Postgres).await;
            }
        }
    )*};
}

mod backlogs;
mod balancing;
mod crashes;
mod failing_nodes;
mod late_calls;
mod ledger;
mod outages;
mod stale_holders;
mod support;
