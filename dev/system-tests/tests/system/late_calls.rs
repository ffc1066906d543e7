//! Calls that reach the server after their client has given up on them.

use std::sync::Arc;
use std::time::Duration;

use dq_core::store::{Id, Put, Remove, Reply, Shelf, Stamp, Store, TopicName, When};
use dq_harness::Proxy;
use dq_system_tests::connect;

use crate::support::*;

on_each_backend!(a_late_put_undoes_no_later_send_or_cancel, a_late_removal_undoes_no_later_send);

struct Client {
    store: Arc<dyn Store>,
    topic: TopicName,
    proxy: Proxy,
    _server: Server,
}

impl Client {
    async fn start(backend: Backend) -> Self {
        let server = Server::start(backend);
        let proxy = Proxy::to(server.port());
        let url = server.url().replace(&server.port().to_string(), &proxy.port().to_string());
        let store = connect(&url, "dq", Duration::from_secs(4)).await.unwrap();
        Self { store, topic: TopicName::new("t").unwrap(), proxy, _server: server }
    }

    async fn put(&self, stamp: u64, ids: &[&str]) -> Reply<impl Sized> {
        let put = |id| Put::new(Id::new(id).unwrap(), Stamp(stamp), When::After(HOUR), "body".into());
        self.store.put(&self.topic, &Vec::from_iter(ids.iter().map(put))).await
    }

    async fn remove(&self, id: &str) -> Reply<impl Sized> {
        self.store.remove(&self.topic, Shelf::Live, &[Remove::new(Id::new(id).unwrap())]).await
    }

    async fn stamp_of(&self, id: &str) -> Option<u64> {
        let record = self.store.get(&self.topic, Shelf::Live, &Id::new(id).unwrap()).await.unwrap();
        record.value.map(|record| record.stamp.0)
    }

    /// Leaves `call` in the proxy. A first, like call has the server prepare it, so that it needs no further word.
    async fn strand<T, U>(&self, first: impl AsyncFn() -> Reply<T>, call: impl AsyncFn() -> Reply<U>) {
        eventually("the call was sent and not answered", || async {
            assert!(first().await.is_ok());
            self.proxy.hold_requests();
            let reply = call().await;
            self.proxy.heal();
            reply.is_err_and(|error| error.may_have_applied())
        })
        .await;
    }
}

async fn a_late_put_undoes_no_later_send_or_cancel(backend: Backend) {
    let client = Client::start(backend).await;
    let old = async || client.put(1, &["replaced", "cancelled"]).await;
    client.strand(async || client.put(0, &["other"]).await, old).await;
    assert!(old().await.is_ok() && client.put(2, &["replaced"]).await.is_ok());
    assert!(client.remove("cancelled").await.is_ok());

    client.proxy.deliver_held();
    assert_eq!([client.stamp_of("replaced").await, client.stamp_of("cancelled").await], [Some(2), None]);
}

async fn a_late_removal_undoes_no_later_send(backend: Backend) {
    let client = Client::start(backend).await;
    client.strand(async || client.remove("other").await, async || client.remove("sent").await).await;
    assert!(client.put(1, &["sent"]).await.is_ok());

    client.proxy.deliver_held();
    assert_eq!(client.stamp_of("sent").await, Some(1));
}
