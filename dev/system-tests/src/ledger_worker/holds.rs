//! Holding one handler at the point that the test asks for.

use anyhow::Result;
use dq_system_tests::ledger::{Kind, Order, Point, Report};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::tell;

static WANTED: Mutex<Option<(Kind, Point)>> = Mutex::new(None);
static RELEASE: Notify = Notify::const_new();

/// Returns when the test has gone.
pub(crate) fn obey_orders() -> Result<()> {
    for line in std::io::stdin().lines() {
        match serde_json::from_str(&line?)? {
            Order::Hold(kind, point) => *WANTED.lock() = Some((kind, point)),
            Order::Release => RELEASE.notify_waiters(),
        }
    }
    Ok(())
}

pub(crate) async fn pass(kind: Kind, point: Point) {
    let is_wanted = WANTED.lock().take_if(|wanted| *wanted == (kind, point)).is_some();
    if is_wanted {
        let released = RELEASE.notified();
        tell(&Report::Held);
        released.await;
    }
}
