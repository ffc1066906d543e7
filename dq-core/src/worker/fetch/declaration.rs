//! Telling the store a route's limits: before its first claim, and again if the store has lost them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::client::Client;
use crate::store::LimitsUpdate;
use crate::{Limits, StoreError, TopicName};

pub(in crate::worker) struct Declaration {
    client: Arc<Client>,
    topic: TopicName,
    limits: Limits,
    is_owed: AtomicBool,
}

impl Declaration {
    pub(in crate::worker) fn new(client: Arc<Client>, topic: TopicName, limits: Limits) -> Self {
        Self { client, topic, limits, is_owed: true.into() }
    }

    /// Whether a claim should take nothing from a topic that has no limits.
    pub(super) fn expects_limits(&self) -> bool {
        !self.limits.is_empty()
    }

    /// Declares the limits, unless the store is thought to have them.
    pub(in crate::worker) async fn make_if_owed(&self) -> Result<(), StoreError> {
        if !self.is_owed.load(SeqCst) {
            return Ok(());
        }
        let (topic, new) = (&self.topic, &self.limits);
        let old = self.update(LimitsUpdate::Read(None)).await?;
        if old != *new {
            self.update(LimitsUpdate::Declare(new.clone())).await?;
            tracing::info!(%topic, ?old, ?new, "limits changed");
        }
        self.is_owed.store(false, SeqCst);
        Ok(())
    }

    /// A claim has found no limits. That is an error, so that a store which never keeps them causes no spin.
    pub(super) fn note_lost(&self) -> StoreError {
        self.is_owed.store(true, SeqCst);
        tracing::warn!(topic = %self.topic, "the store has no limits any more; declaring them again");
        StoreError::unavailable("the store has lost the topic's limits")
    }

    async fn update(&self, update: LimitsUpdate) -> Result<Limits, StoreError> {
        Ok(self.client.once("limits", |store| store.limits(&self.topic, &update)).await?.value.declared)
    }
}
