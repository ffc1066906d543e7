use crate::conformance::app::*;

/// A message that was planned for `hours` ago.
async fn late(app: &App, id: &str, hours: u32) -> SendBuilder {
    app.send(id).at(app.now().await - hours * HOUR)
}

async fn assert_only_expired(app: &App, id: &str) -> Parked<String> {
    let parked = app.parked_as(Reason::Expired).await;
    assert_eq!(*parked.message.id(), id);
    parked
}

cases!(
    use __expiry_tests;

    /// A message starts within its limit. After it, it goes to the final handler and is parked.
    async fn a_late_message_is_given_up(kit: Kit) {
        let app = App::new(&kit);
        let _worker = app.start(app.route_with_final(Final::Park)).await;
        late(&app, "timely", 1).await.expires_after(2 * HOUR).await.unwrap();
        assert_eq!(app.next().await.failure, None);
        late(&app, "expired", 2).await.expires_after(HOUR).await.unwrap();
        assert_eq!(app.next().await.failure, Some(Failure::new(Reason::Expired)));
        assert_only_expired(&app, "expired").await;
    }

    /// A route's limit holds for all its messages. If a message has one too, the shorter holds.
    async fn the_shorter_limit_holds(kit: Kit) {
        let app = App::new(&kit);
        late(&app, "by the route", 4).await.await.unwrap();
        late(&app, "despite its own", 4).await.expires_after(5 * HOUR).await.unwrap();
        late(&app, "by its own", 2).await.expires_after(HOUR).await.unwrap();
        late(&app, "timely", 2).await.await.unwrap();
        let _worker = app.start(app.route().expires_after(3 * HOUR)).await;
        assert_eq!(app.next().await.payload, "timely");
        let reasons = Vec::from_iter(app.drained().await.iter().map(|parked| parked.failure.reason));
        assert_eq!(reasons, [Reason::Expired; 3]);
    }

    /// A retry that would come too late is not waited for, and the message keeps its last error.
    async fn a_late_retry_is_not_waited_for(kit: Kit) {
        let app = App::new(&kit);
        let _worker = app.start(app.route()).await;
        app.send("a").expires_after(HOUR).await.unwrap();
        app.next().await.fail("once");
        app.next().await.end(Err(anyhow!("twice")).retry_after(2 * HOUR));
        let parked = assert_only_expired(&app, "a").await;
        assert_eq!((parked.message.attempt(), parked.failure.error.as_deref()), (2, Some("twice")));
    }

    /// A retry's limit counts from the planned time, and not from its own due time.
    async fn a_retry_counts_from_the_planned_time(kit: Kit) {
        let app = App::new(&kit);
        late(&app, "a", 2).await.await.unwrap();
        let lenient = app.start(app.route().take(1)).await;
        app.next().await.fail("once");
        lenient.shutdown().await;
        let _strict = app.start(app.route().expires_after(HOUR)).await;
        assert_eq!(assert_only_expired(&app, "a").await.failure.error.unwrap(), "once");
    }

    /// A message expires while it waits for its group, which then goes on.
    async fn a_message_expires_behind_its_group(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        let app = App::new(&kit);
        let _worker = app.start(app.route().ordered()).await;
        app.send("a").group("g").await.unwrap();
        let running = app.next().await;
        let due = app.send("b").group("g").expires_after(SOON).await.unwrap().due;
        app.send("c").group("g").await.unwrap();
        app.reach(due + 2 * SOON).await;
        drop(running);
        assert_eq!(app.next().await.payload, "c");
        assert_only_expired(&app, "b").await;
    }

    /// An expired message gives its share of the rates back, and one that runs does not.
    async fn an_expired_message_spends_no_rate(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        let app = App::new(&kit);
        for id in ["expired", "expired too"] {
            late(&app, id, 2).await.group("g").expires_after(HOUR).await.unwrap();
        }
        send_in_order(&app, &["timely", "held back"]).await;
        let _worker =
            app.start(app.route().group_rate(Rate::per_hour(1)).total_rate(Rate::per_hour(1))).await;
        only_next(&app, "timely").await;
        eventually("both are parked", async || app.parked().await.len() == 2).await;
        assert_eq!(app.get("held back").await.unwrap().status(), Status::Due);
    }

    /// By setting, an expired message is dropped, without the final handler but with an event.
    async fn an_expired_message_may_be_discarded(kit: Kit) {
        let app = App::new(&kit);
        let route = app.route_with_final(Final::Park).expired(Expired::Discard);
        let (_worker, mut events) = start_with_events(app.worker(route)).await;
        late(&app, "a", 2).await.expires_after(HOUR).await.unwrap();
        let event = receive(&mut events).await;
        assert_eq!((event.outcome(), event.reason()), (DeliveryOutcome::Discarded, Some(Reason::Expired)));
        app.assert_all_done().await;
    }

    /// A replay does not expire, by its own limit or its route's, and neither do its retries.
    async fn a_replay_does_not_expire(kit: Kit) {
        let app = App::new(&kit);
        let _worker = app.start(app.route().expires_after(SOON / 2)).await;
        late(&app, "a", 2).await.expires_after(SOON / 2).await.unwrap();
        app.queue.replay(&ORDERS, assert_only_expired(&app, "a").await.key).await.unwrap();
        app.next().await.fail("once");
        assert_eq!(app.next().await.meta.attempt(), 2);
        app.assert_all_done().await;
    }

    /// Each segment counts from its own time, so one that has expired leaves the others alone.
    async fn segments_expire_apart(kit: Kit) {
        let app = App::new(&kit);
        late(&app, "a", 2).await.segments([Duration::ZERO, 2 * HOUR]).expires_after(HOUR).await.unwrap();
        let _worker = app.start(app.route()).await;
        assert_eq!(app.next().await.meta.segment().unwrap().index, 1);
        assert_eq!(assert_only_expired(&app, "a").await.message.segment().unwrap().index, 0);
    }
);
