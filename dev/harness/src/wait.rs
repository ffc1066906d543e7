//! Waiting for a condition instead of a length of time.

use std::time::{Duration, Instant};

/// Long enough for a loaded machine. Only a failing test waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);
const PAUSE: Duration = Duration::from_millis(20);

/// Waits until `condition` holds, and panics with `what` after 90 seconds.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let worker = tokio::spawn(async {});
/// dq_harness::eventually("the worker has ended", || async { worker.is_finished() }).await;
/// # }
/// ```
pub async fn eventually<F: Future<Output = bool>>(what: &str, mut condition: impl FnMut() -> F) {
    let checks = async {
        while !condition().await {
            tokio::time::sleep(PAUSE).await;
        }
    };
    assert!(tokio::time::timeout(PATIENCE, checks).await.is_ok(), "gave up waiting until {what}");
}

/// The blocking form of [`eventually`].
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    let mut pause = PAUSE / 4;
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(pause);
        // Many conditions run a program, which is too costly to do at a high rate for long.
        pause = (pause * 2).min(PAUSE * 5);
    }
}
