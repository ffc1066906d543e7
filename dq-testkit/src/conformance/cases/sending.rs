use crate::conformance::app::*;

cases!(
    use __sending_tests;

    /// A message is delivered once, when it is due, with its id, payload and headers, and is then gone.
    async fn a_message_arrives_whole(kit: Kit) {
        let app = App::new(&kit);
        let _worker = app.start(app.route()).await;
        let before = app.now().await;
        let receipt = app.send("订单 1").header("tenant", "a\0b").after(SOON).await.unwrap();
        assert_eq!(receipt.outcome, Sent::Created);
        assert!(receipt.due >= before + SOON);

        let visit = app.next().await;
        let meta = &visit.meta;
        assert_eq!((visit.payload.as_str(), meta.id().as_str()), ("订单 1", "订单 1"));
        assert_eq!((meta.due(), meta.planned(), meta.attempt()), (receipt.due, receipt.due, 1));
        assert_eq!(meta.headers().get("tenant"), Some("a\0b"));
        assert_eq!(app.get("订单 1").await.unwrap().status(), Status::Running);
        drop(visit);
        app.assert_all_done().await;
    }

    /// Sending an id again replaces its message, unless the send asks to keep what it finds.
    async fn an_id_replaces_or_keeps(kit: Kit) {
        let app = App::new(&kit);
        let send = |payload: &str| app.queue.send(&ORDERS, &payload.to_owned()).id("a");
        let first = send("first").after(HOUR).await.unwrap();
        let kept = send("second").if_absent().await.unwrap();
        assert_eq!((kept.outcome, kept.due), (Sent::Kept, first.due));
        assert_eq!(send("third").await.unwrap().outcome, Sent::Replaced);

        let _worker = app.start(app.route()).await;
        assert_eq!(app.next().await.payload, "third");
        app.assert_all_done().await;
        assert_eq!(send("fourth").if_absent().await.unwrap().outcome, Sent::Created);
        assert_eq!(app.next().await.payload, "fourth");
    }

    /// The replacement of a running message is a new message, on which the old handler's ending has no effect.
    async fn a_replacement_outlives_the_old_handler(kit: Kit) {
        let app = App::new(&kit);
        let worker = app.start(app.route()).await;
        app.send("a").await.unwrap();
        let old = app.next().await;
        assert!(old.meta.queue().send(&ORDERS, &"new".to_owned()).id("a").await.unwrap().was_running);
        let new = app.next().await;
        assert_eq!((new.payload.as_str(), new.meta.attempt()), ("new", 1));

        drop(old);
        eventually("the old ack is refused", async || worker.health().routes[0].lost_leases == 1).await;
        assert_eq!(app.get("a").await.unwrap().status(), Status::Running);
        drop(new);
        app.assert_all_done().await;
    }

    /// A cancelled message never arrives, nor is it retried, and the answer says what was found.
    async fn cancelling_removes(kit: Kit) {
        let app = App::new(&kit);
        app.send("waiting").await.unwrap();
        app.send("running").await.unwrap();
        assert_eq!(app.queue.cancel(&ORDERS, "waiting").await.unwrap(), Cancelled::Removed);
        assert_eq!(app.queue.cancel(&ORDERS, "waiting").await.unwrap(), Cancelled::NotFound);

        let worker = app.start(app.route()).await;
        let visit = app.next().await;
        assert_eq!(visit.payload, "running");
        assert_eq!(app.queue.cancel(&ORDERS, "running").await.unwrap(), Cancelled::RemovedWhileRunning);
        visit.fail("too late");
        worker.idle().await;
        app.assert_all_done().await;
    }

    /// Rescheduling moves the next delivery, keeps the budgets, and refuses a running message.
    async fn rescheduling_moves_the_next_delivery(kit: Kit) {
        let app = App::new(&kit);
        let _worker = app.start(app.route().retry_after(HOUR)).await;
        let hurry = || app.queue.reschedule(&ORDERS, "a").after(SOON);
        assert_eq!(hurry().await.unwrap(), Rescheduled::NotFound);
        app.send("a").await.unwrap();
        let visit = app.next().await;
        assert_eq!(hurry().await.unwrap(), Rescheduled::Running);

        visit.fail("once");
        app.once("a", |message| message.status() == Status::Waiting).await;
        let moved = hurry().await.unwrap();
        let meta = app.next().await.meta;
        assert_eq!((Some(meta.due()), meta.attempt()), (moved.due(), 2));
        app.assert_all_done().await;
    }

    /// Compressed and plain messages mix on one topic, whatever the reader's own setting.
    async fn compressed_and_plain_messages_mix(kit: Kit) {
        let app = App::new(&kit);
        let packing = App::instance(&kit).compression(Compression::Lz4).build().unwrap();
        let text = "again and ".repeat(1000);
        packing.send(&ORDERS, &text).id("packed").await.unwrap();
        app.queue.send(&ORDERS, &text).id("plain").await.unwrap();
        assert!(kit.live("packed").await.body.len() * 10 < kit.live("plain").await.body.len());
        assert_eq!(packing.get(&ORDERS, "plain").await.unwrap().unwrap().payload().unwrap(), text);

        let _worker = app.start(app.route()).await;
        assert_eq!([app.next().await.payload, app.next().await.payload], [text.clone(), text]);
        app.assert_all_done().await;
    }

    /// Several workers share a backlog, and each message reaches one of them once.
    async fn workers_share_a_backlog(kit: Kit) {
        let app = App::new(&kit);
        let ids: Vec<_> = (100..200).map(|number| number.to_string()).collect();
        let _workers =
            [app.start(app.route().concurrency(7)).await, app.start(app.route().concurrency(7)).await];
        assert!(app.queue.send_all(ids.iter().map(|id| app.send(id))).await.iter().all(Result::is_ok));
        let mut seen = Vec::new();
        while seen.len() < ids.len() {
            seen.push(app.next().await.payload);
        }
        seen.sort();
        assert_eq!(seen, ids);
        app.assert_all_done().await;
    }
);
