//! One test's namespace, as its producer sees it.

use std::collections::BTreeSet;
use std::time::Duration;

use dq_core::{AnyTopic, Message, Queue, SendBuilder, Settings};
use dq_harness::{postgres_url, redis_url, unique_name};
use dq_system_tests::{Metered, connect};

use super::{Backend, LONG, Launch, TASKS, Task, eventually};

pub(crate) struct Site {
    pub queue: Queue,
    pub store: Metered,
    url: String,
    namespace: String,
}

impl Site {
    pub(crate) async fn shared(backend: Backend) -> Self {
        Self::at(match backend {
            Backend::Redis => redis_url(),
            Backend::Postgres => postgres_url(),
        })
        .await
    }

    pub(crate) async fn at(url: String) -> Self {
        Self::open(url, unique_name("system")).await
    }

    /// Another producer in the same namespace, with connections and counts of its own.
    pub(crate) async fn reopen(&self) -> Self {
        Self::open(self.url.clone(), self.namespace.clone()).await
    }

    async fn open(url: String, namespace: String) -> Self {
        let timeout = Duration::from_mins(1);
        let store = Metered::new(connect(&url, &namespace, timeout).await.unwrap(), None);
        let mut settings = Settings::default();
        settings.store_timeout = Some(timeout);
        Self {
            queue: Queue::builder(store.clone()).settings(settings).build().unwrap(),
            store,
            url,
            namespace,
        }
    }

    pub(crate) fn worker(&self, name: &str) -> Launch {
        let launch = Launch::new(&self.url, &self.namespace).set("node", name);
        let launch = launch.time("poll_interval", super::POLL_INTERVAL);
        ["lease", "assignment", "heartbeat", "store_timeout", "grace"]
            .into_iter()
            .fold(launch, |launch, setting| launch.time(setting, LONG))
    }

    pub(crate) fn task(&self, id: &str, task: Task) -> SendBuilder {
        self.queue.send(&TASKS, &task).id(id)
    }

    pub(crate) async fn send(&self, ids: &BTreeSet<String>, task: Task, delay: Duration) {
        self.send_all(ids.iter().map(|id| self.task(id, task).after(delay))).await;
    }

    pub(crate) async fn send_all(&self, sends: impl IntoIterator<Item = SendBuilder>) {
        for receipt in self.queue.send_all(sends).await {
            receipt.unwrap();
        }
    }

    pub(crate) async fn get(&self, id: &str) -> Option<Message<Task>> {
        self.queue.get(&TASKS, id).await.unwrap()
    }

    pub(crate) async fn has_live_messages(&self, topic: &impl AnyTopic) -> bool {
        let stats = self.queue.stats_up_to(topic, 1).await.unwrap();
        [stats.waiting, stats.due, stats.running].iter().any(|count| count.get() > 0)
    }

    /// Waits until every task is gone, and checks that none was parked.
    pub(crate) async fn drained(&self) {
        eventually("no task is left", || async { !self.has_live_messages(&TASKS).await }).await;
        assert_eq!(self.queue.stats(&TASKS).await.unwrap().parked, 0);
    }
}
