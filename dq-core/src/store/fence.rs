//! Stops a call that timed out from being applied after a newer one.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::Reply;

/// Numbers the puts and removals of one client, so that a server can refuse those that come too late.
///
/// A request that timed out may still be on its way, in a proxy or a kernel's buffer. If it lands after its repeat
/// and a newer send, it overwrites that send. So a networked store passes a [`Pass`] with each put and removal. For at
/// least an hour the server remembers the highest epoch that the client has used, on that topic or on all. It refuses
/// a call with a lower one, whole, as [`unavailable`](super::StoreError::unavailable).
///
/// **Invariant:** once a call has been dropped, or has failed and may have been applied, every call that the client
/// begins has a higher epoch. Of two calls that write the same record, the one with the lower epoch never lands last.
///
/// | what happens | the client's epoch | the server's |
/// | --- | --- | --- |
/// | a put of X leaves with epoch 0, and is held up in a proxy | 0 | 0 |
/// | it times out | 1 | 0 |
/// | a newer put of X leaves with epoch 1, and is applied | 1 | 1 |
/// | the first put arrives, and is refused because 0 is below 1 | 1 | 1 |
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

/// The client and epoch that a call sends to the server. See [`Fence`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pass {
    /// Random, and the same for all calls through one fence.
    pub client: u64,
    /// From 0, and higher than that of every earlier call that was dropped, or failed and may have been applied.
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
        let mut guard = EpochGuard { fence: self, next_epoch: epoch + 1 };
        let reply = call(Pass { client: self.client, epoch }).await;
        if !reply.as_ref().is_err_and(|error| error.may_have_applied()) {
            guard.next_epoch = epoch;
        }
        reply
    }
}

impl Default for Fence {
    fn default() -> Self {
        Self::new()
    }
}

/// Raises the epoch on drop, so that a call whose future is dropped raises it too.
struct EpochGuard<'a> {
    fence: &'a Fence,
    next_epoch: u64,
}

impl Drop for EpochGuard<'_> {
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
    fn only_an_unknown_outcome_raises_the_epoch() {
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
