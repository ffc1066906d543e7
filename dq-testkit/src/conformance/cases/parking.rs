use crate::conformance::app::*;

/// Parks a message under each of these ids, and leaves no worker running.
async fn park(app: &App, ids: impl IntoIterator<Item = String>) {
    let worker = app.start(ORDERS.handle(async |_| Err::<(), _>(anyhow!("no stock"))).retries(0)).await;
    for receipt in app.queue.send_all(ids.into_iter().map(|id| app.send(&id).header("tenant", "t"))).await {
        receipt.unwrap();
    }
    app.drained().await;
    worker.shutdown().await;
}

cases!(
    use __parking_tests;

    /// A replayed message is the same message with fresh budgets, and its parked copy goes.
    async fn a_replay_starts_afresh(kit: Kit) {
        let app = App::new(&kit);
        park(&app, ["a".to_owned()]).await;
        let key = only(app.parked().await).key;
        assert_eq!(app.queue.replay(&ORDERS, &key).await.unwrap().requeued().unwrap(), "a");
        assert_eq!(app.queue.replay(&ORDERS, &key).await.unwrap(), Replayed::NotFound);

        let _worker = app.start(app.route()).await;
        let meta = app.next().await.meta;
        assert_eq!((meta.id().as_str(), meta.attempt(), meta.headers().get("tenant")), ("a", 1, Some("t")));
        app.assert_all_done().await;
    }

    /// A parked copy does not block its id, and a replay never overwrites a live message.
    async fn a_copy_has_its_own_key(kit: Kit) {
        let app = App::new(&kit);
        park(&app, ["a".to_owned()]).await;
        park(&app, ["a".to_owned()]).await;
        let live = app.send("a").after(HOUR).if_absent().await.unwrap();
        assert_eq!((live.outcome, app.parked().await.len()), (Sent::Created, 2));

        let key = app.parked().await.remove(0).key;
        let replayed = app.queue.replay(&ORDERS, &key).await.unwrap();
        assert!(matches!(replayed, Replayed::IdInUse { id, .. } if id == live.id));
        assert!(app.queue.discard(&ORDERS, &key).await.unwrap().was_found());
        assert!(!app.queue.discard(&ORDERS, &key).await.unwrap().was_found());
        assert_ne!(only(app.parked().await).key, key);
        assert_eq!(app.get("a").await.unwrap().due(), live.due);
    }

    /// Parked messages are listed in pages, each once, and can all be discarded.
    async fn copies_come_in_pages(kit: Kit) {
        let app = App::new(&kit);
        let ids: Vec<_> = (10..35).map(|number| number.to_string()).collect();
        park(&app, ids.clone()).await;
        let (mut request, mut seen) = (Some(PageRequest::first(10)), Vec::new());
        while let Some(current) = request {
            let page = app.queue.parked(&ORDERS, &current).await.unwrap();
            assert!(page.items.len() <= 10);
            seen.extend(page.items.iter().map(|parked| parked.message.payload().unwrap()));
            request = page.next.map(|cursor| current.after(cursor));
        }
        seen.sort();
        assert_eq!(seen, ids);
        assert_eq!(app.queue.discard_all(&ORDERS).await.unwrap().done, 25);
        app.assert_all_done().await;
    }

    /// Replaying all covers what was parked when it began, so it ends even if every message fails again.
    async fn replaying_all_ends(kit: Kit) {
        let app = App::new(&kit);
        park(&app, (0..20).map(|number| number.to_string())).await;
        app.send("0").after(HOUR).await.unwrap();
        let worker =
            app.start(ORDERS.handle(async |_| Err::<(), _>(anyhow!("still none")).permanent())).await;
        let swept = app.queue.replay_all(&ORDERS).await.unwrap();
        assert_eq!((swept.done, swept.skipped), (19, 1));
        eventually("all are parked again", async || worker.health().routes[0].parked == 19).await;
        assert_eq!(app.parked().await.len(), 20);
    }
);
