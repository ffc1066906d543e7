use crate::conformance::app::*;

fn register(queue: &Queue, period: Duration, payload: &str) -> RepeatBuilder {
    queue.repeat(&ORDERS, "series", Schedule::every(period).unwrap(), &payload.to_owned())
}

/// Registers an hourly series whose first occurrence is overdue, and gives the time that it was planned for.
async fn overdue_series(app: &App) -> std::time::SystemTime {
    let planned = register(&app.queue, HOUR, "old").await.unwrap().due;
    let moved = app.queue.reschedule(&ORDERS, "series").at(app.now().await - HOUR).await.unwrap();
    assert!(matches!(moved, Rescheduled::Moved { .. }));
    planned
}

async fn assert_waits_with_the_new_definition(app: &App, planned: std::time::SystemTime) {
    let next = app.once("series", |message| message.status() == Status::Waiting).await;
    assert_eq!(
        (next.payload().unwrap().as_str(), next.due(), next.attempt()),
        ("new", planned + 2 * HOUR, 1)
    );
    app.assert_no_visit().await;
}

cases!(
    use __recurring_tests;

    /// However many instances register a series at once, there is one, and registering it again changes nothing.
    async fn many_registrants_make_one_series(kit: Kit) {
        let app = App::new(&kit);
        let queues: Vec<_> = (0..5).map(|_| App::instance(&kit).build().unwrap()).collect();
        let all = queues.iter().chain(&queues).map(|queue| register(queue, HOUR, "report").into_future());
        let receipts = futures::future::try_join_all(all).await.unwrap();
        let (created, kept): (Vec<_>, Vec<_>) =
            receipts.iter().partition(|receipt| receipt.outcome == Sent::Created);
        let due = only(created).due;
        assert!(kept.iter().all(|receipt| (receipt.outcome, receipt.due) == (Sent::Kept, due)), "{kept:?}");
        assert_eq!(app.queue.stats(&ORDERS).await.unwrap().waiting, 1);
    }

    /// Occurrences keep to their schedule and run once across the workers. Missed ones collapse into one, and a
    /// handler can finish the series.
    async fn occurrences_keep_their_beat(kit: Kit) {
        let app = App::new(&kit);
        let first = register(&app.queue, SOON, "report").await.unwrap().due;
        app.reach(first + 3 * SOON).await;
        let _workers = [app.start(app.route()).await, app.start(app.route()).await];
        assert_eq!(app.next().await.meta.planned(), first);

        let mut last = first + 3 * SOON;
        for outcome in [Outcome::done(), Outcome::done(), Outcome::finish()] {
            let visit = app.next().await;
            assert!(visit.meta.planned() > last, "{visit:?} should come after {last:?}");
            last = visit.meta.planned();
            assert_eq!(last.duration_since(first).unwrap().as_micros() % SOON.as_micros(), 0);
            assert_eq!(register(&app.queue, SOON, "report").await.unwrap().outcome, Sent::Kept);
            app.assert_no_visit().await;
            visit.end(Ok(outcome));
        }
        app.assert_all_done().await;
    }

    /// A failed occurrence is retried and parked, and the series goes on until it is cancelled. Only its latest
    /// failure is kept.
    async fn a_series_survives_its_failures(kit: Kit) {
        let app = App::new(&kit);
        register(&app.queue, SOON, "report").await.unwrap();
        let _worker = app.start(app.route().retries(1)).await;
        for (attempt, error) in [(1, "one"), (2, "two"), (1, "three"), (2, "four")] {
            let visit = app.next().await;
            assert_eq!(visit.meta.attempt(), attempt);
            visit.fail(error);
        }
        let running = app.next().await;
        assert!(app.queue.cancel(&ORDERS, "series").await.unwrap().was_found());
        drop(running);
        assert_eq!(app.parked_as(Reason::RetriesExhausted).await.failure.error.unwrap(), "four");
    }

    /// Redefining a series does not lose an occurrence that is overdue.
    async fn redefined_while_overdue(kit: Kit) {
        let app = App::new(&kit);
        let planned = overdue_series(&app).await;
        assert_eq!(register(&app.queue, 2 * HOUR, "new").await.unwrap().outcome, Sent::Replaced);
        let _worker = app.start(app.route()).await;
        assert_eq!(app.next().await.meta.planned(), planned);
        assert_waits_with_the_new_definition(&app, planned).await;
    }

    /// Redefining a series neither overlaps nor repeats the occurrence that is running.
    async fn redefined_while_running(kit: Kit) {
        let app = App::new(&kit);
        let planned = overdue_series(&app).await;
        let _workers = [app.start(app.route()).await, app.start(app.route()).await];
        let running = app.next().await;
        for payload in ["newer", "new"] {
            register(&app.queue, 2 * HOUR, payload).await.unwrap();
            assert_eq!(app.get("series").await.unwrap().status(), Status::Running);
        }
        drop(running);
        assert_waits_with_the_new_definition(&app, planned).await;
    }

    /// An occurrence whose series was redefined goes on keeping others away for longer than its lease.
    async fn redefined_while_running_past_the_lease(kit: Kit) {
        let app = App::new(&kit);
        // On a loaded machine a short lease can end before the series is redefined, which is another case.
        for lease in [3 * SOON, 30 * SOON, 300 * SOON] {
            let planned = overdue_series(&app).await;
            let worker = app.start(app.route().lease(lease).take(1)).await;
            let running = app.next().await;
            let held_until = register(&app.queue, 2 * HOUR, "new").await.unwrap().due;
            if held_until > running.meta.due() {
                app.once("series", |message| message.due() > held_until + 2 * lease).await;
                drop(running);
                worker.shutdown().await;
                return assert_waits_with_the_new_definition(&app, planned).await;
            }
            app.queue.cancel(&ORDERS, "series").await.unwrap();
        }
        panic!("the lease was never live when the series was redefined");
    }
);
