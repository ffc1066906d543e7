//! Puts back index entries that were evicted or deleted by hand. No claim would find their records otherwise.

use std::sync::Arc;

use dq_core::StoreError;
use dq_core::store::TopicName;

use super::{Calls, script};

impl Calls {
    /// Repairs the topic in the background, unless that is under way.
    pub(super) fn start_repair(self: &Arc<Self>, topic: &TopicName, unindexed: i64) {
        if !self.repairing.lock().insert(topic.clone()) {
            return;
        }
        tracing::warn!(%topic, count = unindexed, "messages vanished from their index in Redis; restoring them");
        let (calls, topic) = (Arc::clone(self), topic.clone());
        tokio::spawn(async move {
            match calls.reindex(&topic).await {
                Ok(count) => tracing::info!(%topic, count, "restored messages to their index"),
                Err(error) => tracing::warn!(%topic, %error, "could not restore the index yet"),
            }
            calls.repairing.lock().remove(&topic);
        });
    }

    async fn reindex(&self, topic: &TopicName) -> Result<u64, StoreError> {
        let (mut cursor, mut restored) = (0, 0);
        loop {
            let mut call = self.call(&script::REINDEX, topic);
            call.command.arg(cursor);
            let (next, count): (u64, u64) = self.run(call).await?;
            (cursor, restored) = (next, restored + count);
            if cursor == 0 {
                return Ok(restored);
            }
        }
    }
}
