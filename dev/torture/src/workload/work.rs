//! A handler's work, which takes time and may stop half-way when it is interrupted.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use dq_core::Meta;
use futures::future::select_all;
use tokio::time::{Instant, sleep_until, timeout_at};

const BETWEEN_LOOKS: Duration = Duration::from_millis(20);

/// Whether the worker has been told to end. Asking `is_lease_lost()` instead would hide a fault in the other two ways
/// of learning that a lease is lost, since dq notes that it has answered.
#[derive(Clone, Default)]
pub(super) struct Stopping(Arc<AtomicBool>);

impl Stopping {
    pub(super) fn set(&self) {
        self.0.store(true, SeqCst);
    }

    fn is_set(&self) -> bool {
        self.0.load(SeqCst)
    }
}

/// How a handler learns of an interruption.
#[derive(Clone, Copy)]
pub(super) enum Watch {
    Never,
    IsLeaseLost,
    IsInterrupted,
    Interrupted,
}

/// Why work stopped half-way.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Interruption {
    LostLease,
    Shutdown,
}

/// Works until `end`, unless `watch` shows an interruption of one of `metas` first.
pub(super) async fn work(
    metas: &[&Meta],
    end: Instant,
    watch: Watch,
    stopping: &Stopping,
) -> Option<Interruption> {
    let any = |is_so: fn(&Meta) -> bool| metas.iter().any(|meta| is_so(meta));
    let is_interrupted = match watch {
        Watch::Never => look_until(end, Duration::MAX, || false).await,
        Watch::IsLeaseLost => look_until(end, BETWEEN_LOOKS, || any(Meta::is_lease_lost)).await,
        Watch::IsInterrupted => look_until(end, BETWEEN_LOOKS, || any(Meta::is_interrupted)).await,
        Watch::Interrupted => {
            let first = select_all(metas.iter().map(|meta| Box::pin(meta.interrupted())));
            Instant::now() < end && timeout_at(end, first).await.is_ok()
        }
    };
    let is_lost = || matches!(watch, Watch::IsLeaseLost) || !stopping.is_set() || any(Meta::is_lease_lost);
    is_interrupted.then(|| if is_lost() { Interruption::LostLease } else { Interruption::Shutdown })
}

/// Whether `look` gave true before `end`.
async fn look_until(end: Instant, pause: Duration, look: impl Fn() -> bool) -> bool {
    while Instant::now() < end {
        if look() {
            return true;
        }
        sleep_until(Instant::now().checked_add(pause).map_or(end, |next| next.min(end))).await;
    }
    false
}
