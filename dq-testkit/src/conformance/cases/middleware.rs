use futures::future::BoxFuture;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::conformance::app::*;

type Running = BoxFuture<'static, HandlerResult>;

/// What middleware saw of one call.
#[derive(Debug, PartialEq)]
struct Seen {
    /// How many messages the call had.
    messages: usize,
    /// Why the message was given up on, if the handler was a final one.
    reason: Option<Reason>,
    error: Option<String>,
}

impl Seen {
    fn failure(error: &str) -> Self {
        Self { messages: 1, reason: None, error: Some(error.into()) }
    }
}

/// Middleware that changes nothing, and what it sees.
fn witness() -> (impl FnOnce(Meta, Next) -> Running + Clone, UnboundedReceiver<Seen>) {
    let (tell, seen) = unbounded_channel();
    let middleware = move |_, next: Next| -> Running {
        Box::pin(async move {
            let (messages, reason) = (1 + next.others().len(), next.failure().map(|failure| failure.reason));
            let result = next.run().await;
            let error = result.as_ref().err().map(|error| match error {
                _ if error.is::<Panicked>() => "panicked".into(),
                _ if error.is::<TimedOut>() => "timed out".into(),
                _ => error.to_string(),
            });
            let _ = tell.send(Seen { messages, reason, error });
            result
        })
    };
    (middleware, seen)
}

fn context(name: &'static str) -> impl FnOnce(Meta, Next) -> Running + Clone {
    move |_, next| Box::pin(async move { next.run().await.map_err(|error| error.context(name)) })
}

cases!(
    use __middleware_tests;

    /// The first middleware is outermost, and a worker's is outside a route's.
    async fn nests_in_order(kit: Kit) {
        let app = App::new(&kit);
        let route = app.route().retries(0).around(context("third")).around(context("fourth"));
        let _worker =
            app.worker(route).around(context("first")).around(context("second")).start().await.unwrap();
        app.send("a").await.unwrap();
        app.next().await.fail("no stock");
        let parked = app.parked_as(Reason::RetriesExhausted).await;
        assert_eq!(parked.failure.error.unwrap(), "first: second: third: fourth: no stock");
    }

    /// Middleware may answer without the handler, or change its result.
    async fn has_the_last_word(kit: Kit) {
        async fn judge(meta: Meta, next: Next) -> HandlerResult {
            if *meta.id() == "skipped" {
                return Ok(Outcome::done());
            }
            match next.run().await {
                Ok(_) => Err(anyhow!("overruled")).permanent(),
                Err(_) => Ok(Outcome::done()),
            }
        }
        let app = App::new(&kit);
        let _worker = app.start(app.route().around(judge)).await;
        app.send("skipped").await.unwrap();
        app.assert_all_done().await;
        app.send("forgiven").await.unwrap();
        app.next().await.fail("no stock");
        app.assert_all_done().await;
        app.send("overruled").await.unwrap();
        drop(app.next().await);
        assert_eq!(app.parked_as(Reason::Permanent).await.failure.error.unwrap(), "overruled");
    }

    /// Middleware gets a panic and a timeout as errors that it can tell apart.
    async fn tells_a_panic_from_a_timeout(kit: Kit) {
        async fn misbehave(order: Delivery<String>) -> HandlerResult<()> {
            assert!(*order != "panicked", "out of stock");
            std::future::pending().await
        }
        let (app, (witness, mut seen)) = (App::new(&kit), witness());
        for (id, timeout) in [("panicked", HOUR), ("timed out", SOON)] {
            let worker =
                app.start(ORDERS.handle(misbehave).around(witness.clone()).timeout(timeout).retries(0)).await;
            app.send(id).await.unwrap();
            assert_eq!(receive(&mut seen).await, Seen::failure(id));
            app.queue.discard(&ORDERS, app.parked_as(Reason::RetriesExhausted).await.key).await.unwrap();
            worker.shutdown().await;
        }
    }

    /// Middleware runs around the final handler too, is told why, and passes on its answer.
    async fn wraps_the_final_handler(kit: Kit) {
        let (app, (witness, mut seen)) = (App::new(&kit), witness());
        let _worker = app.start(app.route_with_final(Final::Discard).retries(0).around(witness)).await;
        app.send("a").await.unwrap();
        app.next().await.fail("no stock");
        assert_eq!(receive(&mut seen).await, Seen::failure("no stock"));
        drop(app.next().await);
        assert_eq!(
            receive(&mut seen).await,
            Seen { messages: 1, reason: Some(Reason::RetriesExhausted), error: None }
        );
        app.assert_all_done().await;
    }

    /// Around a manual handler, middleware sees what the ack decided.
    async fn wraps_a_manual_handler(kit: Kit) {
        let (app, (witness, mut seen)) = (App::new(&kit), witness());
        let route = ORDERS.handle_manual(async |_, ack| Ok(ack.fail(anyhow!("no stock")).await?));
        let _worker = app.start(route.retries(0).around(witness)).await;
        app.send("a").await.unwrap();
        assert_eq!(receive(&mut seen).await, Seen::failure("no stock"));
        app.parked_as(Reason::RetriesExhausted).await;
    }

    /// Middleware runs around each listener apart.
    async fn wraps_each_listener(kit: Kit) {
        const PAID: Channel<String, Raw> = Channel::new("orders");
        let (app, (witness, mut seen)) = (App::new(&kit), witness());
        let _worker = app.start(PAID.listen(app.listener()).listen(app.listener()).around(witness)).await;
        app.queue.broadcast(&PAID, &String::new()).await.unwrap();
        for error in ["no mail server", "no printer"] {
            app.next().await.fail(error);
            assert_eq!(receive(&mut seen).await, Seen::failure(error));
        }
        app.assert_all_done().await;
    }

    /// Middleware runs once around a batch, and is shown all its messages.
    async fn wraps_a_batch_once(kit: Kit) {
        let (app, (witness, mut seen)) = (App::new(&kit), witness());
        let _worker = app.start(ORDERS.handle_batch(3, HOUR, async |_| Ok(())).around(witness)).await;
        app.send_each(&["a", "b", "c"]).await;
        assert_eq!(receive(&mut seen).await, Seen { messages: 3, reason: None, error: None });
        app.assert_all_done().await;
        assert!(seen.is_empty());
    }
);
