//! A whole queue over the store under test, whose handlers wait for the case to tell them how to end.
//!
//! Leases, assignments and deadlines are so long that no load on the machine can end one by accident.

use std::fmt::Debug;
pub(super) use std::time::Duration;
use std::time::SystemTime;

pub(super) use anyhow::anyhow;
pub(super) use dq_core::*;
use futures::future::BoxFuture;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::time::timeout;

use super::Kit;
use super::kit::unique;
pub(super) use crate::fixtures::HOUR;
use crate::patient::{PATIENCE, Tries};

pub(super) const ORDERS: Topic<String, Raw> = Topic::new("orders");
/// Long enough to tell from "now", and short enough to wait for on real time.
pub(super) const SOON: Duration = Duration::from_millis(40);

pub(super) struct App {
    pub(super) queue: Queue,
    door: mpsc::UnboundedSender<Visit>,
    visits: Mutex<mpsc::UnboundedReceiver<Visit>>,
}

/// A handler that is running. Dropping this lets it succeed.
#[derive(Debug)]
pub(super) struct Visit {
    pub(super) payload: String,
    pub(super) meta: Meta,
    /// By the store's clock.
    pub(super) started: SystemTime,
    /// What the final handler was told, if this is one.
    pub(super) failure: Option<Failure>,
    reply: oneshot::Sender<HandlerResult>,
}

impl Visit {
    pub(super) fn end(self, result: HandlerResult) {
        let _ = self.reply.send(result);
    }

    pub(super) fn fail(self, error: &'static str) {
        self.end(Err(anyhow!(error)));
    }

    pub(super) fn node(&self) -> String {
        self.meta.node().name().to_owned()
    }
}

async fn visit(
    door: mpsc::UnboundedSender<Visit>,
    delivery: Delivery<String>,
    failure: Option<Failure>,
) -> HandlerResult {
    let meta = delivery.meta().clone();
    let started = meta.queue().now().await?;
    let (reply, result) = oneshot::channel();
    let _ = door.send(Visit { payload: delivery.into_payload(), meta, started, failure, reply });
    result.await.unwrap_or(Ok(Outcome::done()))
}

type Running<O> = BoxFuture<'static, HandlerResult<O>>;

impl App {
    pub(super) fn new(kit: &Kit) -> Self {
        let (door, visits) = mpsc::unbounded_channel();
        Self { queue: Self::instance(kit).build().unwrap(), door, visits: Mutex::new(visits) }
    }

    /// The queue of one more instance of the application.
    pub(super) fn instance(kit: &Kit) -> QueueBuilder {
        Queue::builder(kit.store().clone()).store_timeout(PATIENCE).seed(unique())
    }

    pub(super) fn send(&self, id: &str) -> SendBuilder {
        self.queue.send(&ORDERS, &id.to_owned()).id(id)
    }

    pub(super) async fn send_each(&self, ids: &[&str]) {
        self.queue.send_all(ids.iter().map(|id| self.send(id))).await.into_result().unwrap();
    }

    pub(super) fn route(&self) -> HandlerRoute<String> {
        let door = self.door.clone();
        ORDERS.handle(move |delivery| visit(door, delivery, None))
    }

    pub(super) fn route_with_final(&self, verdict: Final) -> HandlerRoute<String> {
        let door = self.door.clone();
        self.route().on_final(move |delivery, failure| async move {
            visit(door, delivery, Some(failure)).await.map(|_| verdict)
        })
    }

    pub(super) fn listener(&self) -> impl FnOnce(Delivery<String>) -> Running<()> + Clone + use<> {
        let door = self.door.clone();
        move |delivery| Box::pin(async move { visit(door, delivery, None).await.map(drop) })
    }

    pub(super) fn worker(&self, route: impl Into<Route>) -> WorkerBuilder {
        let worker = self.queue.worker().route(route).poll_interval(Duration::from_millis(20));
        worker.lease(HOUR).assignment(HOUR).heartbeat(HOUR).retry_after(SOON).renew_after(SOON)
    }

    pub(super) async fn start(&self, route: impl Into<Route>) -> Worker {
        self.worker(route).start().await.unwrap()
    }

    /// Starts a worker with a name, and waits until the store lists it.
    pub(super) async fn join(&self, name: &str, worker: WorkerBuilder) -> Worker {
        let worker = worker.node(name).start().await.unwrap();
        eventually("the node is listed", async || self.node_names().await.iter().any(|node| node == name))
            .await;
        worker
    }

    pub(super) async fn node_names(&self) -> Vec<String> {
        self.queue.nodes(&ORDERS).await.unwrap().iter().map(|node| node.name().to_owned()).collect()
    }

    /// The next handler to start, which must not be early.
    pub(super) async fn next(&self) -> Visit {
        let visit =
            timeout(PATIENCE, self.visits.lock().await.recv()).await.expect("no handler started").unwrap();
        assert!(visit.started >= visit.meta.due(), "a handler started before its due time: {visit:?}");
        visit
    }

    /// Lets a worker take one message and vanish with it.
    pub(super) async fn crash_on(&self, route: HandlerRoute<String>) -> Meta {
        let worker = self.worker(route.take(1)).lease(2 * SOON).grace(Duration::ZERO).hand_back(false);
        let worker = worker.start().await.unwrap();
        let visit = self.next().await;
        assert_eq!(worker.shutdown().await.abandoned, 1);
        visit.meta
    }

    pub(super) async fn now(&self) -> SystemTime {
        self.queue.now().await.unwrap()
    }

    pub(super) async fn reach(&self, time: SystemTime) {
        eventually("the store's clock reaches the time", async || self.now().await >= time).await;
    }

    pub(super) async fn get(&self, id: &str) -> Option<Message<String>> {
        self.queue.get(&ORDERS, id).await.unwrap()
    }

    /// The message, once it satisfies `condition`.
    pub(super) async fn once(
        &self,
        id: &str,
        condition: impl Fn(&Message<String>) -> bool,
    ) -> Message<String> {
        eventually("the message changes", async || self.get(id).await.as_ref().is_some_and(&condition)).await;
        self.get(id).await.expect("the message has gone")
    }

    /// Waits until no live message is left, and checks that no other handler has started. Gives what is parked.
    pub(super) async fn drained(&self) -> Vec<Parked<String>> {
        let page = PageRequest::default();
        eventually("the topic is empty", async || {
            self.queue.list(&ORDERS, &page).await.unwrap().items.is_empty()
        })
        .await;
        self.assert_no_visit().await;
        self.parked().await
    }

    pub(super) async fn assert_all_done(&self) {
        let parked = self.drained().await;
        assert!(parked.is_empty(), "nothing should be parked: {parked:?}");
    }

    /// Waits until the topic is drained, and gives the one message that it parked.
    pub(super) async fn parked_as(&self, reason: Reason) -> Parked<String> {
        let parked = only(self.drained().await);
        assert_eq!(parked.failure.reason, reason, "{parked:?}");
        parked
    }

    pub(super) async fn parked(&self) -> Vec<Parked<String>> {
        self.queue.parked(&ORDERS, &PageRequest::default()).await.unwrap().items
    }

    pub(super) async fn assert_no_visit(&self) {
        if let Ok(visit) = self.visits.lock().await.try_recv() {
            panic!("no handler should have started: {visit:?}");
        }
    }
}

/// Sends to the group "g".
pub(super) async fn send_in_order(app: &App, ids: &[&str]) {
    for receipt in app.queue.send_all(ids.iter().map(|id| app.send(id).group("g"))).await {
        receipt.unwrap();
    }
}

/// The next handler to start, which must be that of `id` and the only one.
pub(super) async fn only_next(app: &App, id: &str) -> Visit {
    let visit = app.next().await;
    assert_eq!(visit.payload, id);
    app.reach(visit.started + SOON).await;
    app.assert_no_visit().await;
    visit
}

pub(super) async fn start_with_events(worker: WorkerBuilder) -> (Worker, mpsc::UnboundedReceiver<Event>) {
    let (tell, events) = mpsc::unbounded_channel();
    (worker.on_event(move |event| drop(tell.send(event))).start().await.unwrap(), events)
}

/// What a handler, middleware or callback tells next.
pub(super) async fn receive<T>(told: &mut mpsc::UnboundedReceiver<T>) -> T {
    let next = timeout(PATIENCE, told.recv()).await.ok().flatten();
    next.unwrap_or_else(|| panic!("waited in vain for a {}", std::any::type_name::<T>()))
}

pub(super) async fn eventually(what: &str, condition: impl AsyncFn() -> bool) {
    let mut tries = Tries::new();
    while !condition().await {
        assert!(tries.again().await, "waited in vain until {what}");
    }
}

#[track_caller]
pub(super) fn only<T: Debug>(mut items: Vec<T>) -> T {
    assert_eq!(items.len(), 1, "there should be exactly one: {items:?}");
    items.remove(0)
}
