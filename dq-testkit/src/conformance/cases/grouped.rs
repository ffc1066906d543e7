use futures::future::join;
use tokio::time::timeout;

use crate::conformance::app::*;
use crate::patient::PATIENCE;

const RAREST_POLLS: Duration = Duration::from_secs(5);
/// If each of these waited for one of the rarest polls, they would take twice the patience.
const LINKS: u64 = 2 * PATIENCE.as_secs() / RAREST_POLLS.as_secs();

/// Runs a chain of messages through an ordered group, on hints alone if the store has them. `link` ends a handler and
/// sends the next message.
async fn assert_needs_no_polls(kit: &crate::conformance::Kit, link: impl AsyncFn(Visit, SendBuilder)) {
    let app = App::new(kit);
    let worker = app.worker(app.route().ordered());
    let worker = if kit.capabilities().hints { worker.poll_interval(RAREST_POLLS) } else { worker };
    let _worker = worker.start().await.unwrap();
    app.send("0").group("g").await.unwrap();
    let chain = async {
        for number in 0..LINKS {
            let visit = app.next().await;
            assert_eq!(visit.payload, number.to_string());
            link(visit, app.send(&(number + 1).to_string()).group("g")).await;
        }
    };
    timeout(PATIENCE, chain).await.expect("the group waited for polls");
    drop(app.next().await);
    app.assert_all_done().await;
}

/// For a message "a" of the group "g" that is due, and due again in an hour or more.
async fn assert_steps_aside(app: &App) {
    app.send("b").group("g").await.unwrap();
    let _worker = app.start(app.route().ordered()).await;
    only_next(app, "a").await;
    let running = only_next(app, "b").await;
    app.queue.reschedule(&ORDERS, "a").after(Duration::ZERO).await.unwrap();
    app.reach(app.now().await + SOON).await;
    app.assert_no_visit().await;
    drop(running);
    only_next(app, "a").await.end(Ok(Outcome::finish()));
    app.assert_all_done().await;
}

cases!(
    use __grouped_tests;

    /// A message that a handler sends to its own group starts when that handler ends, and waits for no poll.
    async fn a_handler_sends_its_successor(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        assert_needs_no_polls(&kit, async |visit, send| {
            let due = send.await.unwrap().due;
            eventually("it is due", async || visit.meta.queue().now().await.unwrap() >= due).await;
        })
        .await;
    }

    /// A message that is sent just as its group's last handler ends waits for no poll.
    async fn a_send_races_the_last_handler(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        assert_needs_no_polls(&kit, async |visit, send| {
            join(send.into_future(), async { drop(visit) }).await.0.unwrap();
        })
        .await;
    }

    /// A pause outlasts its group's messages, the clearing of parked ones, overrides, the topic's resume, and workers
    /// that come, go and declare other limits.
    async fn no_clean_up_ends_a_pause(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        let app = App::new(&kit);
        let first = app.start(app.route().ordered().retries(0)).await;
        send_in_order(&app, &["a", "b"]).await;
        let running = app.next().await;
        app.queue.pause_group(&ORDERS, "g").await.unwrap();
        running.fail("gone");
        app.queue.cancel(&ORDERS, "b").await.unwrap();
        app.parked_as(Reason::RetriesExhausted).await;
        app.queue.discard_all(&ORDERS).await.unwrap();
        app.queue.limit(&ORDERS).group("g").clear().await.unwrap();
        app.queue.resume(&ORDERS).await.unwrap();
        first.shutdown().await;

        let _second = app.start(app.route().unordered()).await;
        app.send("c").group("g").await.unwrap();
        app.send("other").group("h").await.unwrap();
        only_next(&app, "other").await;
        app.queue.resume_group(&ORDERS, "g").await.unwrap();
        only_next(&app, "c").await;
        app.assert_all_done().await;
    }

    /// A tick takes what the limits allow, and an ordered group goes on at a later one.
    async fn a_ticker_keeps_the_order(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        let app = App::new(&kit);
        send_in_order(&app, &["c", "b", "a"]).await;
        let _worker = app.start(app.route().ordered().scheduler(Ticker::every(SOON).batch_limit(10))).await;
        only_next(&app, "c").await.fail("not yet");
        for id in ["c", "b", "a"] {
            only_next(&app, id).await;
        }
        app.assert_all_done().await;
    }

    /// A manual ack holds its group until it is used, also after its handler has returned.
    async fn a_manual_ack_holds_its_group(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        let app = App::new(&kit);
        let (door, mut acks) = tokio::sync::mpsc::unbounded_channel();
        let route = ORDERS.handle_manual(move |delivery, ack| async move {
            Ok(door.send((delivery.into_payload(), ack))?)
        });
        let _worker = app.start(route.ordered()).await;
        send_in_order(&app, &["b", "a"]).await;
        for (id, outcome) in [("b", Outcome::renew()), ("b", Outcome::done()), ("a", Outcome::done())] {
            let (payload, ack) = timeout(PATIENCE, acks.recv()).await.expect("no handler started").unwrap();
            app.reach(app.now().await + SOON).await;
            assert_eq!((payload.as_str(), acks.len()), (id, 0));
            ack.with(outcome).await.unwrap();
        }
        app.assert_all_done().await;
    }

    /// A next segment keeps its group and takes a new place, so the wait for it holds up nobody.
    async fn a_next_segment_takes_a_new_place(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        let app = App::new(&kit);
        app.send("a").group("g").segments([Duration::ZERO, HOUR]).await.unwrap();
        assert_steps_aside(&app).await;
    }

    /// A next occurrence keeps its group and takes a new place, so a series does not block its group.
    async fn a_next_occurrence_takes_a_new_place(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        let app = App::new(&kit);
        app.queue
            .repeat(&ORDERS, "a", Schedule::every(HOUR).unwrap(), &"a".to_owned())
            .group("g")
            .await
            .unwrap();
        app.queue.reschedule(&ORDERS, "a").after(Duration::ZERO).await.unwrap();
        assert_steps_aside(&app).await;
    }
);
