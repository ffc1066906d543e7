//! Getting an `everywhere` broadcast to every live node, as one copy each.

use std::time::Duration;

use futures::future::try_join_all;

use super::job::Job;
use super::outlook::Known;
use crate::message::Progress;
use crate::message::wire::encode_state;
use crate::policy::Ending;
use crate::store::{Bytes, Condition, Put, Stamp, StoreError, When};
use crate::{Id, Node};

/// How long a broadcast waits when the node list is unknown or incomplete, or its copies cannot be stored.
const AFTER_A_FAILED_FAN_OUT: Duration = Duration::from_secs(1);

/// A broadcast that has no copies yet, with what they need of its record.
pub(super) struct Original {
    pub job: Box<Job>,
    pub stamp: Stamp,
    pub body: Bytes,
}

/// Hands another node's copy to it, or drops the copy if that node is gone.
pub(super) fn forward_copy(copy: Box<Job>, nodes: Option<&[Node]>) {
    let Some(nodes) = nodes else { return copy.settle(Ending::Deferred(AFTER_A_FAILED_FAN_OUT), None) };
    match nodes.iter().find(|node| Some(node.id()) == copy.progress.pinned.as_ref()) {
        Some(node) => copy.hand_off(node.id().clone()),
        None => copy.settle(Ending::Orphaned, None),
    }
}

/// Stores a copy of an `everywhere` broadcast for each other node. The original becomes this node's copy.
pub(super) async fn fan_out(original: Original, nodes: Option<&[Node]>) -> Option<Box<Job>> {
    let Original { mut job, stamp, body } = original;
    let station = job.station().clone();
    let others = nodes.unwrap_or_default().iter().map(Node::id).filter(|&node| node != station.node());
    let puts = others.map(|node| {
        // The same id for whoever fans out, so that a repeat after a crash adds no copy beside one that waits.
        let id = Id::trusted(&format!("{:016x}#{node}", stamp.0));
        let (origin, unknown) = (Some(job.id().clone()), job.progress.unknown.clone());
        let copy = Progress { origin, pinned: Some(node.clone()), unknown, ..Progress::default() };
        let put = Put::new(id, station.queue().0.entropy.stamp(), When::At(job.due), body.clone());
        put.with_state(encode_state(&copy)).with_condition(Condition::IfAbsent).with_even_when_full(true)
    });
    let store =
        |put: Put| async { station.queue().begin(station.topic(), Some(&put.id)).await?.put(put).await };
    let stored: Result<_, StoreError> = try_join_all(puts.map(store).collect::<Vec<_>>()).await;
    if nodes.is_none() || stored.is_err() {
        job.settle(Ending::Deferred(AFTER_A_FAILED_FAN_OUT), None);
        return None;
    }
    station.outlook.merge(Known::due_at(job.due));
    job.progress.pinned = Some(station.node().clone());
    Some(job)
}
