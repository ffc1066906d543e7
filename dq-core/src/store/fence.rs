//! Keeping a call that was given up on from landing after a later one.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::Reply;

/// Numbers the puts and removals of one client, so that a server can refuse those that come too late.
///
/// A request that timed out may still be on its way, in a proxy or a kernel's buffer. If it lands after its repeat
/// and a newer send, it overwrites that send. So a networked store passes a [`Pass`] with each put and removal. For at
/// least an hour the server remembers the highest epoch that the client has used, on that topic or on all. It refuses
/// a call with a lower one, whole, as [`unavailable`](super::StoreError::unavailable).
///
/// ```
/// use dq_core::store::{Fence, Reply, StoreError, Timed, Timestamp};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), StoreError> {
/// let fence = Fence::new();
/// let lost: Reply<()> = fence.guard(|_| async { Err(StoreError::interrupted("no answer")) }).await;
/// let next = fence.guard(|pass| async move { Ok(Timed::new(Timestamp::MIN, pass.epoch)) }).await?;
/// assert_eq!((lost.is_err(), next.value), (true, 1));
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Fence {
    client: u64,
    epoch: AtomicU64,
}

/// What a call shows the server. See [`Fence`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pass {
    /// Random, and the same for all calls through one fence.
    pub client: u64,
    /// From 0, and higher than that of every call that had ended in doubt when this one began.
    pub epoch: u64,
}

impl Fence {
    /// A fence for a new client.
    pub fn new() -> Self {
        Self { client: crate::hash::system_seed(), epoch: AtomicU64::new(0) }
    }

    /// Makes a call. If that is dropped, or fails and may have been applied, later calls get a higher epoch.
    pub async fn guard<T, F: Future<Output = Reply<T>>>(&self, call: impl FnOnce(Pass) -> F) -> Reply<T> {
        let epoch = self.epoch.load(SeqCst);
        let mut doubt = Doubt { fence: self, next_epoch: epoch + 1 };
        let reply = call(Pass { client: self.client, epoch }).await;
        if !reply.as_ref().is_err_and(|error| error.may_have_applied()) {
            doubt.next_epoch = epoch;
        }
        reply
    }
}

impl Default for Fence {
    fn default() -> Self {
        Self::new()
    }
}

struct Doubt<'a> {
    fence: &'a Fence,
    next_epoch: u64,
}

impl Drop for Doubt<'_> {
    fn drop(&mut self) {
        self.fence.epoch.fetch_max(self.next_epoch, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::store::{StoreError, Timed, Timestamp};

    #[test]
    fn only_doubt_raises_the_epoch() {
        let fence = Fence::new();
        let epoch = || {
            let call = fence.guard(|pass| async move { Ok(Timed::new(Timestamp::MIN, pass.epoch)) });
            call.now_or_never().unwrap().unwrap().value
        };
        let fail = |error| drop(fence.guard::<(), _>(|_| async { Err(error) }).now_or_never());
        fail(StoreError::unavailable("down"));
        assert_eq!([epoch(), epoch()], [0, 0]);
        fail(StoreError::interrupted("silent"));
        assert_eq!(epoch(), 1);
        assert!(fence.guard::<(), _>(|_| std::future::pending()).now_or_never().is_none());
        assert_eq!(epoch(), 2);
    }
}
