use crate::conformance::app::*;

fn edit(queue: &Queue, payload: &str, quiet: Duration, max_wait: Duration) -> SendBuilder {
    queue.send(&ORDERS, &payload.to_owned()).id("a").debounce(quiet, max_wait)
}

cases!(
    use __debounce_tests;

    /// Each send makes the message due `quiet` later.
    async fn each_send_puts_it_off(kit: Kit) {
        let app = App::new(&kit);
        for outcome in [Sent::Created, Sent::Replaced] {
            let before = app.now().await;
            let receipt = edit(&app.queue, "text", HOUR, 2 * HOUR).await.unwrap();
            assert_eq!(receipt.outcome, outcome);
            assert!((before + HOUR..app.now().await + HOUR + SOON).contains(&receipt.due), "{receipt:?}");
            app.reach(receipt.due - HOUR + SOON).await;
        }
    }

    /// No send puts the message off beyond `max_wait` after the first. It runs once, with the last payload.
    async fn ends_at_the_maximum_wait(kit: Kit) {
        let app = App::new(&kit);
        let latest = edit(&app.queue, "first", SOON, 2 * SOON).await.unwrap().due + SOON;
        for (payload, time) in [("second", latest - SOON / 2), ("last", latest + SOON / 2)] {
            app.reach(time).await;
            assert_eq!(edit(&app.queue, payload, SOON, 2 * SOON).await.unwrap().due, latest);
        }
        let _worker = app.start(app.route()).await;
        assert_eq!(only_next(&app, "last").await.meta.due(), latest);
        app.assert_all_done().await;
    }

    /// However many instances send at once, they share one window.
    async fn many_senders_share_one_window(kit: Kit) {
        let app = App::new(&kit);
        let queues: Vec<_> = (0..5).map(|_| App::instance(&kit).build().unwrap()).collect();
        let all = queues.iter().chain(&queues).map(|queue| edit(queue, "text", HOUR, HOUR).into_future());
        let receipts = futures::future::try_join_all(all).await.unwrap();
        let latest = only(receipts.iter().filter(|receipt| receipt.outcome == Sent::Created).collect()).due;
        assert!(receipts.iter().all(|receipt| receipt.due <= latest), "{receipts:?}");

        app.reach(latest - HOUR + SOON).await;
        assert_eq!(edit(&app.queue, "last", HOUR, HOUR).await.unwrap().due, latest);
        assert_eq!(app.queue.stats(&ORDERS).await.unwrap().waiting, 1);
    }

    /// A send while the message runs opens a new window, which the old handler's end leaves alone.
    async fn a_send_while_it_runs_opens_a_window(kit: Kit) {
        let app = App::new(&kit);
        let worker = app.start(app.route()).await;
        let first = edit(&app.queue, "old", SOON, SOON).await.unwrap();
        let running = app.next().await;
        let second = edit(&app.queue, "new", HOUR, HOUR).await.unwrap();
        assert!(second.was_running && second.due >= first.due + HOUR, "{second:?} after {first:?}");
        drop(running);
        worker.shutdown().await;
        let waiting = app.get("a").await.unwrap();
        assert_eq!((waiting.payload().unwrap().as_str(), waiting.due()), ("new", second.due));
    }

    /// A send while the message waits for a retry opens a new window, with fresh budgets.
    async fn a_send_after_a_failure_opens_a_window(kit: Kit) {
        let app = App::new(&kit);
        let _worker = app.start(app.route().retry_after(HOUR)).await;
        let first = edit(&app.queue, "old", SOON, SOON).await.unwrap();
        app.next().await.fail("once");
        app.once("a", |message| message.last_error().is_some()).await;
        assert!(edit(&app.queue, "new", SOON, SOON).await.unwrap().due >= first.due + SOON);
        assert_eq!(only_next(&app, "new").await.meta.attempt(), 1);
        app.assert_all_done().await;
    }
);
