//! A worker whose handlers hand their deliveries to the test, which plays their part.

use std::time::Duration;

use dq_harness::postgres_url;
use dq_postgres::{
    Delivery, DeliveryOutcome, Error, Event, HandlerResult, HandlerRoute, InTransaction, Message, Meta,
    Outcome, PostgresStore, Queue, Route, RouteHealth, Settings, Worker, WorkerBuilder,
};
use dq_testkit::{Faults, FaultyStore};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::support::*;

pub(super) const SHORT_LEASE: Duration = Duration::from_secs(1);
pub(super) const NO_COMMIT: &str = "the transaction that acknowledged it did not commit";

/// A running handler. It panics if this is dropped.
pub(super) struct Run {
    pub meta: Meta,
    result: oneshot::Sender<HandlerResult>,
}

impl Run {
    pub(super) fn id(&self) -> &str {
        self.meta.id().as_str()
    }

    pub(super) async fn ack(&self, session: &mut Session) -> dq_postgres::Result<()> {
        self.meta.ack().in_tx(&mut session.0).await
    }

    /// Acknowledges in a new transaction, which `ending` ends.
    pub(super) async fn ack_and(&self, session: &mut Session, ending: &str) {
        session.run("BEGIN").await;
        self.ack(session).await.unwrap();
        session.run(ending).await;
    }

    pub(super) async fn assert_ack_is_refused(&self, session: &mut Session) {
        session.run("BEGIN").await;
        let result = self.ack(session).await;
        assert!(matches!(result, Err(Error::LeaseLost)), "{result:?}");
        assert_eq!(session.run("SELECT pg_current_xact_id_if_assigned()").await, "", "it wrote something");
        session.run("ROLLBACK").await;
    }

    pub(super) fn end(self, result: HandlerResult) {
        let _ = self.result.send(result);
    }

    pub(super) fn succeed(self) {
        self.end(Ok(Outcome::done()));
    }

    pub(super) fn fail(self) {
        self.end(Err(anyhow::anyhow!("out of paper")));
    }

    /// Waits until the worker has dropped the handler.
    pub(super) async fn until_cut_off(&mut self) {
        timeout(PATIENCE, self.result.closed()).await.expect("the handler was not cut off");
    }
}

/// The handlers' side of a [`Rig`].
#[derive(Clone)]
pub(super) struct Puppet(UnboundedSender<Run>);

impl Puppet {
    pub(super) fn play(&self, meta: &Meta) -> impl Future<Output = HandlerResult> + use<> {
        let (result, ended) = oneshot::channel();
        let _ = self.0.send(Run { meta: meta.clone(), result });
        // Unlike `panic!`, this keeps the tests' output clean.
        async { ended.await.unwrap_or_else(|_| std::panic::resume_unwind(Box::new("a bug"))) }
    }

    pub(super) fn route(self) -> HandlerRoute<u32> {
        JOBS.handle(move |job: Delivery<u32>| self.play(job.meta()))
    }
}

pub(super) struct Rig {
    pub store: PostgresStore,
    pub queue: Queue,
    pub worker: Worker,
    /// Of the worker's calls alone.
    pub faults: Faults,
    /// For the handlers' transactions.
    pub session: Session,
    runs: UnboundedReceiver<Run>,
    events: UnboundedReceiver<Event>,
}

impl Rig {
    pub(super) async fn start() -> Self {
        Self::with(|worker| worker, Puppet::route).await
    }

    pub(super) async fn with<R: Into<Route>>(
        configure: impl FnOnce(WorkerBuilder) -> WorkerBuilder,
        route: impl FnOnce(Puppet) -> R,
    ) -> Self {
        Self::on(fresh().await, configure, route).await
    }

    /// Unless `configure` says otherwise, no lease ends and retries are due at once.
    pub(super) async fn on<R: Into<Route>>(
        (store, session): (PostgresStore, Session),
        configure: impl FnOnce(WorkerBuilder) -> WorkerBuilder,
        route: impl FnOnce(Puppet) -> R,
    ) -> Self {
        let ((puppet, runs), (tell, events)) = (unbounded_channel(), unbounded_channel());
        let faulty = FaultyStore::new(store.clone(), 0);
        let faults = faulty.faults();
        let builder = patient_queue(faulty).worker().lease(HOUR).retries(100).retry_after(Duration::ZERO);
        let builder = builder.standalone(true).poll_interval(Duration::from_millis(100));
        let builder = configure(builder).on_event(move |event| drop(tell.send(event)));
        let worker = builder.route(route(Puppet(puppet))).start().await.unwrap();
        Self { queue: patient_queue(store.clone()), store, worker, faults, session, runs, events }
    }

    pub(super) async fn next(&mut self) -> Run {
        timeout(PATIENCE, self.runs.recv()).await.expect("nothing was delivered").unwrap()
    }

    /// Sends a message, which must be the next to start.
    pub(super) async fn deliver(&mut self, id: &str) -> Run {
        self.queue.send(&JOBS, &1).id(id).await.unwrap();
        let run = self.next().await;
        assert_eq!(run.id(), id);
        run
    }

    /// The next delivery, acknowledged in a transaction that stays open. On a loaded machine a short lease or timeout
    /// may end before the ack, so it passes over such deliveries and their events.
    pub(super) async fn next_acked(&mut self) -> Run {
        self.session.run("BEGIN").await;
        loop {
            let run = self.next().await;
            match run.ack(&mut self.session).await {
                Ok(()) => return run,
                Err(Error::LeaseLost) => run.fail(),
                Err(error) => panic!("{error}"),
            }
            self.event().await;
        }
    }

    pub(super) async fn event(&mut self) -> Event {
        timeout(PATIENCE, self.events.recv()).await.expect("nothing was settled").unwrap()
    }

    pub(super) async fn expect(&mut self, outcome: DeliveryOutcome, error: Option<&str>) {
        let event = self.event().await;
        assert_eq!((event.outcome(), event.error()), (outcome, error), "{event:?}");
    }

    pub(super) async fn expect_done(&mut self) {
        self.expect(DeliveryOutcome::Done, None).await;
    }

    /// Commits a delivery's ack, and sees it counted.
    pub(super) async fn commit(&mut self, run: Run) {
        run.ack_and(&mut self.session, "COMMIT").await;
        run.succeed();
        self.expect_done().await;
    }

    pub(super) fn health(&self) -> RouteHealth {
        self.worker.health().routes.remove(0)
    }

    /// Done, retried, lost and unconfirmed deliveries.
    pub(super) fn counts(&self) -> [u64; 4] {
        let RouteHealth { done, retried, lost_leases, unconfirmed, .. } = self.health();
        [done, retried, lost_leases, unconfirmed]
    }

    pub(super) async fn stored(&self, id: &str) -> Option<Message<u32>> {
        self.queue.get(&JOBS, id).await.unwrap()
    }

    /// Another session that finds the store's tables.
    pub(super) async fn other_session(&mut self) -> Session {
        let (mut other, path) =
            (Session::open(&postgres_url()).await, self.session.run("SHOW search_path").await);
        other.run(format!("SET search_path = {path}")).await;
        other
    }
}

fn patient_queue(store: impl dq_postgres::Store) -> Queue {
    let mut settings = Settings::default();
    settings.store_timeout = Some(PATIENCE);
    Queue::builder(store).settings(settings).build().unwrap()
}
