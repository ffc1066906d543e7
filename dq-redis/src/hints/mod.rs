//! Hints over pub/sub: one channel per topic, and one connection per primary for all of them.

mod channels;
mod listener;

use std::sync::Arc;

use dq_core::store::{BoxStream, Hint, NodeId, Timestamp, TopicName};
use futures::future::join_all;
use tokio_util::task::AbortOnDropHandle;

use self::channels::Channels;
use self::listener::Listener;
use crate::layout::Keys;
use crate::net::{Slot, Topology};

pub(crate) struct Hints {
    keys: Keys,
    channels: Arc<Channels>,
    _listeners: AbortOnDropHandle<()>,
}

impl Hints {
    /// Opens no connection until a topic is watched.
    pub(crate) fn start(topology: Arc<Topology>, keys: Keys) -> Self {
        let channels = Arc::new(Channels::default());
        let listeners = tokio::spawn(listen_to_primaries(topology, Arc::clone(&channels)));
        Self { keys, channels, _listeners: AbortOnDropHandle::new(listeners) }
    }

    pub(crate) fn watch(&self, topic: &TopicName) -> BoxStream<'static, Hint> {
        self.channels.watch(self.keys.channel(topic), Slot::of(topic.as_str()))
    }
}

/// Runs a listener for each primary, and starts afresh whenever the routes change.
async fn listen_to_primaries(topology: Arc<Topology>, channels: Arc<Channels>) {
    let mut changes = topology.subscribe();
    loop {
        let routes = Arc::clone(&changes.borrow_and_update());
        let listeners = routes.servers().map(|server| {
            Listener { topology: &topology, routes: &routes, address: &server.address, channels: &channels }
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
