//! Hints over pub/sub: one channel per topic, and one connection per primary for all of them.

mod listener;
mod watchers;

use std::sync::Arc;

use dq_core::store::{BoxStream, Hint, NodeId, Timestamp, TopicName};
use futures::future::join_all;
use tokio_util::task::AbortOnDropHandle;

use self::listener::Listener;
use self::watchers::Watchers;
use crate::layout::Keys;
use crate::net::{Slot, Topology};

pub(crate) struct Hints {
    keys: Keys,
    watchers: Arc<Watchers>,
    _listeners: AbortOnDropHandle<()>,
}

impl Hints {
    /// Opens no connection until a topic is watched.
    pub(crate) fn start(topology: Arc<Topology>, keys: Keys) -> Self {
        let watchers = Arc::new(Watchers::default());
        let listeners = tokio::spawn(listen_to_primaries(topology, Arc::clone(&watchers)));
        Self { keys, watchers, _listeners: AbortOnDropHandle::new(listeners) }
    }

    pub(crate) fn watch(&self, topic: &TopicName) -> BoxStream<'static, Hint> {
        self.watchers.add(self.keys.channel(topic), Slot::of(topic.as_str()))
    }
}

/// Runs a listener for each primary, and starts afresh whenever the routes change.
async fn listen_to_primaries(topology: Arc<Topology>, watchers: Arc<Watchers>) {
    let mut changes = topology.subscribe();
    loop {
        let routes = Arc::clone(&changes.borrow_and_update());
        let listeners = routes.servers().map(|server| {
            Listener { topology: &topology, routes: &routes, address: &server.address, watchers: &watchers }
                .run()
        });
        tokio::select! {
            _ = changes.changed() => {}
            _ = join_all(listeners), if routes.servers().next().is_some() => {}
        }
    }
}

/// Reads what `lua/lib/hint.lua` publishes. Anything unknown is a reason to look.
fn parse(message: &[u8]) -> Hint {
    let hint = str::from_utf8(message).ok().and_then(|text| match text.split_once(' ')? {
        ("due", millis) => Some(Hint::Due(Timestamp::from_millis(millis.parse().ok()?))),
        ("node", node) => Some(Hint::Assigned(NodeId::new(node).ok()?)),
        _ => None,
    });
    hint.unwrap_or(Hint::LookNow)
}
