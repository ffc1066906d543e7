//! Getting an `everywhere` broadcast to every live node, as one copy each.
//!
//! The node that claims the broadcast stores a copy for each other node, and runs the original itself. Whoever claims
//! a copy hands it to its node.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, try_join_all};

use super::hand_off::hand_off;
use super::membership::Membership;
use crate::client::{Client, Outboxes};
use crate::message::Progress;
use crate::policy::Ending;
use crate::store::{Condition, Put, StoreError, When};
use crate::wire::encode_state;
use crate::worker::inbox::{Inbox, News};
use crate::worker::settle::Job;
use crate::{Id, Node, TopicName};

/// How long a broadcast waits when the node list is unknown or incomplete, or its copies cannot be stored.
const AFTER_A_FAILURE: Duration = Duration::from_secs(1);

pub(in crate::worker) struct Broadcaster {
    pub client: Arc<Client>,
    pub outboxes: Arc<Outboxes>,
    pub topic: TopicName,
    pub membership: Arc<Membership>,
    /// How long a copy waits for its node.
    pub assignment: Duration,
    pub inbox: Arc<Inbox>,
}

impl Broadcaster {
    /// Takes broadcasts that have no copies yet, and the copies of other nodes. Gives back the broadcasts, each now
    /// this node's copy.
    pub(in crate::worker) async fn spread(&self, jobs: Vec<Job>) -> Vec<Job> {
        if jobs.is_empty() {
            return jobs;
        }
        let Some(nodes) = self.membership.whole_view().await else {
            jobs.into_iter().for_each(|job| job.settle(Ending::Deferred(AFTER_A_FAILURE)));
            return Vec::new();
        };
        let (copies, originals): (Vec<_>, Vec<_>) =
            jobs.into_iter().partition(|job| job.progress.pinned.is_some());
        for copy in copies {
            match nodes.iter().find(|node| Some(node.id()) == copy.progress.pinned.as_ref()) {
                Some(node) => hand_off(copy, node.id().clone(), self.assignment),
                None => copy.settle(Ending::Orphaned),
            }
        }
        join_all(originals.into_iter().map(|original| self.copy(original, &nodes)))
            .await
            .into_iter()
            .flatten()
            .collect()
    }

    async fn copy(&self, mut job: Job, nodes: &[Node]) -> Option<Job> {
        let local = self.membership.local().id();
        let others = nodes.iter().map(Node::id).filter(|&node| node != local);
        let puts = others.map(|node| {
            // The same id for whoever copies it, so that a repeat after a crash adds no copy beside one that waits.
            let id = Id::trusted(&format!("{:016x}#{node}", job.stamp.0));
            let (origin, unknown) = (Some(job.id().clone()), job.progress.unknown.clone());
            let Progress { planned, replayed, .. } = job.progress;
            let copy = Progress {
                origin,
                pinned: Some(node.clone()),
                planned,
                replayed,
                unknown,
                ..Progress::default()
            };
            Put::new(id, self.client.entropy.stamp(), When::At(job.due), job.body.clone())
                .with_state(encode_state(&copy))
                .with_condition(Condition::IfAbsent)
                .with_even_when_full(true)
        });
        let store =
            |put: Put| async { self.outboxes.begin(&self.topic, Some(&put.id)).await?.put(put).await };
        let stored: Result<_, StoreError> = try_join_all(puts.map(store).collect::<Vec<_>>()).await;
        if stored.is_err() {
            job.settle(Ending::Deferred(AFTER_A_FAILURE));
            return None;
        }
        self.inbox.post(News { has_copies: true, ..News::due_at(job.due) });
        job.progress.pinned = Some(local.clone());
        Some(job)
    }
}
