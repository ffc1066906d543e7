//! A connection that is opened on demand and replaced when it goes bad.

use std::sync::Arc;

use dq_core::StoreError;
use futures::future::{BoxFuture, FutureExt, Shared};
use parking_lot::Mutex;

use super::dial::Dialer;
use super::{Address, Connection};

type Attempt = Shared<BoxFuture<'static, Result<Arc<Connection>, StoreError>>>;

/// Callers share one attempt to connect, and its failure. They do their own backing off.
#[derive(Default)]
pub(super) struct Link {
    latest: Mutex<Option<Attempt>>,
}

impl Link {
    pub(super) async fn connection(
        &self,
        dialer: &Arc<Dialer>,
        address: &Address,
    ) -> Result<Arc<Connection>, StoreError> {
        let attempt = {
            let mut latest = self.latest.lock();
            // Poll it, since an attempt may have ended after all its callers were dropped.
            match latest.as_ref().map(|attempt| (attempt, attempt.clone().now_or_never())) {
                Some((_, Some(Ok(connection)))) if connection.is_usable() => return Ok(connection),
                Some((pending, None)) => pending.clone(),
                _ => latest.insert(start(Arc::clone(dialer), address.clone())).clone(),
            }
        };
        attempt.await
    }
}

/// The attempt is a task, so that it goes on when its first caller leaves.
fn start(dialer: Arc<Dialer>, address: Address) -> Attempt {
    let task = tokio::spawn(async move { dialer.dial(&address, drop).await.map(Arc::new) });
    let stopped = |_| Err(StoreError::unavailable("the runtime stopped while connecting to Redis"));
    task.map(move |ended| ended.unwrap_or_else(stopped)).boxed().shared()
}
