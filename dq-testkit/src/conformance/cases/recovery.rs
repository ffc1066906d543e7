use crate::conformance::app::*;

cases!(
    use __recovery_tests;

    /// A message whose worker vanishes is due again when its lease ends, as another attempt.
    async fn a_vanished_worker_loses_nothing(kit: Kit) {
        let app = App::new(&kit);
        app.send("a").await.unwrap();
        app.crash_on(app.route()).await;
        let lease_end = kit.live("a").await.lease.expect("the lease should stay").end;

        let _worker = app.start(app.route()).await;
        let visit = app.next().await;
        assert!(visit.started >= lease_end.into() && visit.meta.attempt() == 2, "{visit:?}");
        drop(visit);
        app.assert_all_done().await;
    }

    /// A message whose workers keep vanishing is parked at the cap on deliveries, as a crash and not as an error.
    async fn crashes_count_towards_the_cap(kit: Kit) {
        let app = App::new(&kit);
        app.send("a").await.unwrap();
        for attempt in 1..=3 {
            assert_eq!(app.crash_on(app.route()).await.attempt(), attempt);
        }
        let _worker = app.start(app.route().max_deliveries(3)).await;
        assert_eq!(app.parked_as(Reason::LeaseExpired).await.failure.error, None);
    }

    /// The lease is extended for as long as the handler runs.
    async fn a_running_handler_keeps_its_lease(kit: Kit) {
        let app = App::new(&kit);
        let _worker = app.start(app.route().lease(2 * SOON).take(1)).await;
        app.send("a").await.unwrap();
        let visit = app.next().await;
        let far = (visit.started + 6 * SOON).into();
        eventually("the lease has been extended", async || kit.live("a").await.lease.unwrap().end > far)
            .await;
        drop(visit);
        app.assert_all_done().await;
    }

    /// A shutdown signals handlers and waits for them.
    async fn a_shutdown_lets_handlers_finish(kit: Kit) {
        let app = App::new(&kit);
        let worker = app.worker(app.route()).grace(HOUR).start().await.unwrap();
        app.send("a").await.unwrap();
        let visit = app.next().await;
        let (report, ()) = tokio::join!(worker.shutdown(), async {
            visit.meta.interrupted().await;
            drop(visit);
        });
        assert!(report.is_clean() && report.handed_back == 0, "{report:?}");
        assert!(app.get("a").await.is_none());
    }

    /// A handler that a shutdown cuts off hands its message back, in its old place and with nothing counted.
    async fn a_shutdown_hands_back_what_it_cuts_off(kit: Kit) {
        let app = App::new(&kit);
        let worker = app.worker(app.route()).grace(SOON).start().await.unwrap();
        let due = app.send("a").await.unwrap().due;
        let _cut_off = app.next().await;
        assert_eq!(worker.shutdown().await.handed_back, 1);

        let _worker = app.start(app.route()).await;
        let meta = app.next().await.meta;
        assert_eq!((meta.attempt(), meta.due()), (1, due));
        app.assert_all_done().await;
    }
);
