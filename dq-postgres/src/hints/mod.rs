//! Hints: one `LISTEN` connection for all of a store's watchers, open while there are any.

mod listener;
mod mailbox;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use dq_core::store::{BoxStream, Hint, TopicName};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use self::listener::Listener;
use self::mailbox::Mailbox;
use crate::server::Server;

pub(crate) struct Hints {
    listener: Listener,
    watchers: Arc<Mutex<Watchers>>,
}

#[derive(Default)]
struct Watchers {
    by_topic: HashMap<TopicName, Vec<Arc<Mailbox>>>,
    task: Option<AbortOnDropHandle<()>>,
    subscribed: bool,
}

impl Hints {
    pub(crate) fn new(server: Server, channel: String, response_timeout: Duration) -> Self {
        Self { listener: Listener { server, channel, response_timeout }, watchers: Arc::default() }
    }

    pub(crate) fn watch(&self, topic: &TopicName) -> BoxStream<'static, Hint> {
        let watch =
            Watch { topic: topic.clone(), mailbox: Arc::default(), watchers: Arc::downgrade(&self.watchers) };
        let mut watchers = self.watchers.lock();
        // The task never returns, but it ends with the runtime that it was spawned on.
        if watchers.task.as_ref().is_none_or(AbortOnDropHandle::is_finished) {
            let task = tokio::spawn(self.listener.clone().run(Arc::downgrade(&self.watchers)));
            watchers.task = Some(AbortOnDropHandle::new(task));
            watchers.subscribed = false;
        }
        if watchers.subscribed {
            watch.mailbox.push(Hint::LookNow);
        }
        watchers.by_topic.entry(topic.clone()).or_default().push(Arc::clone(&watch.mailbox));
        Box::pin(futures::stream::unfold(watch, |watch| async { Some((watch.mailbox.next().await, watch)) }))
    }
}

impl Watchers {
    fn tell(&self, topic: &str, hint: &Hint) {
        for mailbox in self.by_topic.get(topic).into_iter().flatten() {
            mailbox.push(hint.clone());
        }
    }

    /// Hints were lost until now, so everyone has to look.
    fn on_subscribed(&mut self) {
        self.subscribed = true;
        for mailbox in self.by_topic.values().flatten() {
            mailbox.push(Hint::LookNow);
        }
    }
}

/// One stream's entry in `Watchers`, which is removed when it is dropped.
struct Watch {
    topic: TopicName,
    mailbox: Arc<Mailbox>,
    watchers: Weak<Mutex<Watchers>>,
}

impl Drop for Watch {
    fn drop(&mut self) {
        let Some(watchers) = self.watchers.upgrade() else { return };
        let mut watchers = watchers.lock();
        if let Some(mailboxes) = watchers.by_topic.get_mut(&self.topic) {
            mailboxes.retain(|mailbox| !Arc::ptr_eq(mailbox, &self.mailbox));
            if mailboxes.is_empty() {
                watchers.by_topic.remove(&self.topic);
            }
        }
        if watchers.by_topic.is_empty() {
            watchers.task = None;
        }
    }
}
