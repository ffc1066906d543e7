use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::oneshot;

use crate::conformance::app::*;

/// A batch handler that is running. Dropping this lets it succeed.
#[derive(Debug)]
struct Call {
    metas: Vec<Meta>,
    reply: oneshot::Sender<HandlerResult<BatchOutcome>>,
}

impl Call {
    /// Each message's id and attempt, sorted.
    fn attempts(&self) -> Vec<(&str, u32)> {
        let mut attempts = Vec::from_iter(self.metas.iter().map(|meta| (meta.id().as_str(), meta.attempt())));
        attempts.sort_unstable();
        attempts
    }

    fn end_each(self, result_of: impl Fn(&str) -> HandlerResult<()>) {
        let results = Vec::from_iter(self.metas.iter().map(|meta| result_of(meta.id().as_str())));
        let _ = self.reply.send(Ok(results.into()));
    }
}

/// With a `linger` of an hour, only full batches start.
fn route(max: usize, linger: Duration) -> (HandlerRoute<String>, UnboundedReceiver<Call>) {
    let (door, calls) = unbounded_channel();
    let route = ORDERS.handle_batch(max, linger, move |batch: Vec<Delivery<String>>| async move {
        let (reply, result) = oneshot::channel();
        let _ = door.send(Call { metas: batch.iter().map(|one| one.meta().clone()).collect(), reply });
        result.await.unwrap_or(Ok(().into()))
    });
    (route, calls)
}

cases!(
    use __batches_tests;

    /// With one result each, every message of a batch has its own outcome.
    async fn may_give_one_result_each(kit: Kit) {
        let (app, (route, mut calls)) = (App::new(&kit), route(3, HOUR));
        let _worker = app.start(route).await;
        app.send_each(&["done", "parked", "retried"]).await;
        receive(&mut calls).await.end_each(|id| match id {
            "done" => Ok(()),
            "parked" => Err(anyhow!("no such account")).permanent(),
            _ => Err(anyhow!("no stock")),
        });
        app.send_each(&["a", "b"]).await;
        assert_eq!(receive(&mut calls).await.attempts(), [("a", 1), ("b", 1), ("retried", 2)]);
        assert_eq!(*app.parked_as(Reason::Permanent).await.message.id(), "parked");
    }

    /// An error fails every message of a batch, and so do too few results.
    async fn may_fail_as_a_whole(kit: Kit) {
        let (app, (route, mut calls)) = (App::new(&kit), route(2, HOUR));
        let _worker = app.start(route).await;
        app.send_each(&["a", "b"]).await;
        let one_result: Vec<HandlerResult<()>> = vec![Ok(())];
        for (attempt, result) in
            (1..).zip([Err(anyhow!("no database")), Ok(one_result.into()), Ok(().into())])
        {
            let call = receive(&mut calls).await;
            assert_eq!(call.attempts(), [("a", attempt), ("b", attempt)]);
            call.reply.send(result).unwrap();
        }
        app.assert_all_done().await;
    }

    /// A batch that is not full starts when its linger is over.
    async fn start_after_their_linger(kit: Kit) {
        let (app, (route, mut calls)) = (App::new(&kit), route(100, SOON));
        let _worker = app.start(route).await;
        app.send("a").await.unwrap();
        assert_eq!(receive(&mut calls).await.attempts(), [("a", 1)]);
        app.assert_all_done().await;
    }

    /// A message that cannot be decoded is left out of its batch, and the results go to the others.
    async fn leave_out_an_undecodable_message(kit: Kit) {
        let (app, (route, mut calls)) = (App::new(&kit), route(3, HOUR));
        app.send("a").await.unwrap();
        app.queue.send(&Topic::<Vec<u8>, Raw>::new("orders"), &vec![0xff]).id("bytes").await.unwrap();
        app.send("c").await.unwrap();
        let _worker = app.start(route.undecodable_for(Duration::ZERO)).await;
        let call = receive(&mut calls).await;
        assert_eq!(call.attempts(), [("a", 1), ("c", 1)]);
        call.end_each(|id| if id == "a" { Ok(()) } else { Err(anyhow!("no such account")).permanent() });

        let mut parked = app.drained().await;
        parked.sort_by_key(|copy| copy.message.id().clone());
        let reasons =
            Vec::from_iter(parked.iter().map(|copy| (copy.message.id().as_str(), copy.failure.reason)));
        assert_eq!(reasons, [("bytes", Reason::Undecodable), ("c", Reason::Permanent)]);
    }

    /// A message that is replaced while its batch runs is not acknowledged with it, and the others are.
    async fn settle_each_lease_apart(kit: Kit) {
        let (app, (route, mut calls)) = (App::new(&kit), route(2, HOUR));
        let worker = app.start(route).await;
        app.send_each(&["a", "b"]).await;
        let running = receive(&mut calls).await;
        assert!(app.send("a").after(HOUR).await.unwrap().was_running);
        drop(running);
        worker.shutdown().await;
        assert_eq!(app.get("a").await.unwrap().status(), Status::Waiting);
        assert!(app.get("b").await.is_none());
    }

    /// On an ordered route a batch holds one message of a group, and each group keeps its order.
    async fn hold_one_message_of_an_ordered_group(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        let (app, (route, mut calls)) = (App::new(&kit), route(3, HOUR));
        send_in_order(&app, &["g3", "g2", "g1"]).await;
        let _worker = app.start(route.ordered()).await;
        // The other two come later, so that they do not fill the batch before more of the group could.
        for id in ["g3", "g2", "g1"] {
            app.once(id, |message| message.status() == Status::Running).await;
            let (other, plain) = (format!("h-{id}"), format!("plain-{id}"));
            app.send(&other).group("h").await.unwrap();
            app.send(&plain).await.unwrap();
            assert_eq!(receive(&mut calls).await.attempts(), [(id, 1), (&other, 1), (&plain, 1)]);
        }
        app.assert_all_done().await;
    }
);
