//! Keeping a message that may be killing its process from taking others with it.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::job::Admitted;
use crate::policy::Ending;

/// Lets a worker run only one message at a time that may be killing its process.
pub(super) struct Quarantine {
    room: Arc<Semaphore>,
    /// Those that are turned away come back one by one, rather than all be claimed and turned away again.
    next_visit: Mutex<Instant>,
}

impl Default for Quarantine {
    fn default() -> Self {
        Self { room: Arc::new(Semaphore::new(1)), next_visit: Mutex::new(Instant::now()) }
    }
}

impl Quarantine {
    fn wait_for_a_visit(&self) -> Duration {
        let mut next_visit = self.next_visit.lock();
        let now = Instant::now();
        *next_visit = (*next_visit).max(now) + Duration::from_millis(20);
        *next_visit - now
    }
}

/// Chooses at most one suspect to run. The others are given back first: if they were still held when it kills the
/// process, that would count against them too.
pub(super) async fn isolate(suspects: Vec<Admitted>) -> Option<Admitted> {
    let mut chosen = None;
    let mut turned_away = Vec::new();
    for (mut job, failure) in suspects {
        let shared = job.station().shared.clone();
        job.quarantine = shared.quarantine.room.clone().try_acquire_owned().ok();
        if job.quarantine.is_some() {
            chosen = Some((job, failure));
        } else {
            turned_away.push(job.settle_and_wait(Ending::Deferred(shared.quarantine.wait_for_a_visit())));
        }
    }
    join_all(turned_away).await;
    chosen
}
