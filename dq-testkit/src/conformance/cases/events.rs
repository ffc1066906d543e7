use crate::conformance::app::*;

cases!(
    use __events_tests;

    /// Each delivery has one event, with its outcome, error and duration. The store has its result by then.
    async fn tell_each_delivery(kit: Kit) {
        let app = App::new(&kit);
        let (_worker, mut events) = start_with_events(app.worker(app.route().retries(1))).await;
        app.send("a").await.unwrap();
        for (result, attempt, outcome, error) in [
            (Err(anyhow!("once")), 1, DeliveryOutcome::Retried, Some("once")),
            (Ok(Outcome::renew()), 2, DeliveryOutcome::Renewed, None),
            (Err(anyhow!("twice")), 2, DeliveryOutcome::Parked, Some("twice")),
        ] {
            app.next().await.end(result);
            let event = receive(&mut events).await;
            assert_eq!((event.meta().attempt(), event.outcome(), event.error()), (attempt, outcome, error));
            assert_eq!(
                event.reason(),
                (outcome == DeliveryOutcome::Parked).then_some(Reason::RetriesExhausted)
            );
        }
        assert_eq!(app.parked().await.len(), 1);

        app.send("b").await.unwrap();
        only_next(&app, "b").await;
        let event = receive(&mut events).await;
        assert_eq!((event.meta().id().as_str(), event.outcome()), ("b", DeliveryOutcome::Done));
        assert!(
            !event.duration().is_zero() && app.get("b").await.is_none() && events.is_empty(),
            "{event:?}"
        );
    }

    /// A result that the store refuses is told as a lost lease.
    async fn tell_a_lost_lease(kit: Kit) {
        let app = App::new(&kit);
        let (_worker, mut events) = start_with_events(app.worker(app.route())).await;
        app.send("a").await.unwrap();
        let running = app.next().await;
        app.send("a").after(HOUR).await.unwrap();
        drop(running);
        assert_eq!(receive(&mut events).await.outcome(), DeliveryOutcome::LeaseLost);
        assert_eq!(app.get("a").await.unwrap().status(), Status::Waiting);
    }

    /// A callback that panics stops neither the worker nor other callbacks.
    async fn outlast_a_panic(kit: Kit) {
        let app = App::new(&kit);
        let (_worker, mut events) =
            start_with_events(app.worker(app.route()).on_event(|_| panic!("no pager"))).await;
        for id in ["a", "b"] {
            app.send(id).await.unwrap();
            drop(app.next().await);
            assert_eq!(*receive(&mut events).await.meta().id(), id);
        }
        app.assert_all_done().await;
    }
);
