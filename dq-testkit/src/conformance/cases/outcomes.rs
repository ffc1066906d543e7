use crate::conformance::app::*;

async fn forget_the_ack(_: Delivery<String>, _: Ack) -> HandlerResult<()> {
    Ok(())
}

cases!(
    use __outcomes_tests;

    /// A failed message is retried after its delay, with the same planned time, and then parked with its last error,
    /// whatever text that has.
    async fn errors_are_retried_then_parked(kit: Kit) {
        let app = App::new(&kit);
        let _worker = app.start(app.route().retries(2)).await;
        let planned = app.send("a").await.unwrap().due;
        let mut earliest = planned;
        for (attempt, error) in [(1, "first"), (2, "second"), (3, "nul \0, 'quotes' and \u{1b}[2J")] {
            let visit = app.next().await;
            assert_eq!((visit.meta.attempt(), visit.meta.planned()), (attempt, planned));
            assert!(visit.meta.due() >= earliest);
            earliest = visit.started + SOON;
            visit.fail(error);
        }
        let parked = app.parked_as(Reason::RetriesExhausted).await;
        assert_eq!(parked.failure.error.unwrap(), "nul \0, 'quotes' and \u{1b}[2J");
        assert_eq!((parked.message.id().as_str(), parked.message.attempt()), ("a", 3));
    }

    /// A panic and a timeout are failures like any other.
    async fn panics_and_timeouts_are_failures(kit: Kit) {
        async fn misbehave(order: Delivery<String>) -> HandlerResult<()> {
            assert!(*order != "panic", "out of stock");
            std::future::pending().await
        }
        let app = App::new(&kit);
        let _worker = app.start(ORDERS.handle(misbehave).timeout(SOON).retries(1)).await;
        for (id, cause) in [("panic", "out of stock"), ("hang", "timed out")] {
            app.send(id).await.unwrap();
            let parked = app.parked_as(Reason::RetriesExhausted).await;
            assert!(
                parked.failure.to_string().contains(cause) && parked.message.attempt() == 2,
                "{parked:?}"
            );
            app.queue.discard(&ORDERS, parked.key).await.unwrap();
        }
    }

    /// An error can name its own delay, or be permanent, also under added context.
    async fn errors_carry_marks(kit: Kit) {
        use anyhow::Context;
        let app = App::new(&kit);
        let _worker = app.start(app.route().retry_after(HOUR)).await;
        app.send("a").await.unwrap();
        app.next().await.end(Err(anyhow!("throttled")).retry_after(SOON).context("calling the bank"));
        app.next().await.end(Err(anyhow!("no such account")).permanent().context("calling the bank"));
        let parked = app.parked_as(Reason::Permanent).await;
        assert_eq!(parked.failure.error.unwrap(), "calling the bank: no such account");
    }

    /// A renewal counts no failure, may name its own delay, and has a budget of its own.
    async fn renewals_have_their_own_budget(kit: Kit) {
        let app = App::new(&kit);
        let _worker = app.start(app.route().retries(0).renewals(2)).await;
        let mut earliest = app.send("a").await.unwrap().due;
        let steps =
            [(Outcome::renew(), SOON), (Outcome::renew_after(2 * SOON), 2 * SOON), (Outcome::renew(), SOON)];
        for (renewals, (outcome, delay)) in (0..).zip(steps) {
            let visit = app.next().await;
            assert_eq!((visit.meta.attempt(), visit.meta.renewals()), (1, renewals));
            assert!(visit.meta.due() >= earliest);
            earliest = visit.started + delay;
            visit.end(Ok(outcome));
        }
        app.parked_as(Reason::RenewalsExhausted).await;
    }

    /// The final handler is told why a message was given up on, and may discard it. If it fails, the message is parked.
    async fn the_final_handler_has_the_last_word(kit: Kit) {
        let app = App::new(&kit);
        let _worker = app.start(app.route_with_final(Final::Discard).retries(0)).await;
        app.send("discarded").await.unwrap();
        app.next().await.fail("no stock");
        assert_eq!(
            app.next().await.failure,
            Some(Failure::new(Reason::RetriesExhausted).with_error("no stock"))
        );
        app.assert_all_done().await;

        app.send("parked").await.unwrap();
        app.next().await.fail("no stock");
        app.next().await.fail("no pager");
        let error = app.parked_as(Reason::RetriesExhausted).await.failure.error.unwrap();
        assert!(error.contains("no stock") && error.contains("no pager"), "{error}");
    }

    /// Retries and renewals together stop at the cap on deliveries.
    async fn deliveries_have_a_cap(kit: Kit) {
        let app = App::new(&kit);
        let _worker = app.start(app.route().max_deliveries(3)).await;
        app.send("a").await.unwrap();
        app.next().await.fail("once");
        app.next().await.end(Ok(Outcome::renew()));
        app.next().await.fail("twice");
        app.parked_as(Reason::DeliveriesExhausted).await;
    }

    /// A manual ack may leave its handler. It holds the message, and returns once the store has confirmed.
    async fn a_manual_ack_decides(kit: Kit) {
        let app = App::new(&kit);
        let (door, mut acks) = tokio::sync::mpsc::unbounded_channel();
        let route = ORDERS.handle_manual(move |_, ack| async move { Ok(door.send(ack)?) });
        let _worker = app.start(route).await;
        app.send("a").await.unwrap();

        acks.recv().await.unwrap().fail(anyhow!("once")).await.unwrap();
        assert_eq!(app.get("a").await.unwrap().last_error(), Some("once"));
        acks.recv().await.unwrap().renew().await.unwrap();
        let ack = acks.recv().await.unwrap();
        let held = app.get("a").await.unwrap();
        assert_eq!((held.status(), held.attempt(), held.renewals()), (Status::Running, 2, 1));
        ack.done().await.unwrap();
        assert!(app.get("a").await.is_none());
    }

    /// A message whose ack is dropped unused is parked.
    async fn an_unacked_message_is_parked(kit: Kit) {
        let app = App::new(&kit);
        let _worker = app.start(ORDERS.handle_manual(forget_the_ack)).await;
        app.send("a").await.unwrap();
        assert_eq!(app.parked_as(Reason::Unacked).await.message.attempt(), 1);
    }

    /// By setting, a message whose ack is dropped unused is retried.
    async fn an_unacked_message_may_be_retried(kit: Kit) {
        let app = App::new(&kit);
        let _worker =
            app.start(ORDERS.handle_manual(forget_the_ack).unacked(Unacked::Retry).retries(2)).await;
        app.send("a").await.unwrap();
        assert_eq!(app.parked_as(Reason::RetriesExhausted).await.message.attempt(), 3);
    }

    /// By setting, a message whose ack is dropped unused is discarded.
    async fn an_unacked_message_may_be_discarded(kit: Kit) {
        let app = App::new(&kit);
        let worker = app.start(ORDERS.handle_manual(forget_the_ack).unacked(Unacked::Discard)).await;
        app.send("a").await.unwrap();
        eventually("it is discarded", async || worker.health().routes[0].discarded == 1).await;
        app.assert_all_done().await;
    }

    /// A payload that a worker cannot decode is left for a newer instance, with nothing counted.
    async fn an_undecodable_payload_waits_for_a_newer_instance(kit: Kit) {
        let app = App::new(&kit);
        let numbers = Topic::<u64>::new("orders").handle(async |_| Ok(()));
        let old = app.start(numbers.undecodable_every(SOON)).await;
        app.send("text").await.unwrap();
        app.once("text", |message| message.last_error().is_some()).await;
        old.shutdown().await;

        let _new = app.start(app.route()).await;
        assert_eq!(app.next().await.meta.attempt(), 1);
        app.assert_all_done().await;
    }

    /// A payload that nobody can decode is parked in the end, with its bytes.
    async fn an_undecodable_payload_is_parked_in_the_end(kit: Kit) {
        let app = App::new(&kit);
        let numbers = Topic::<u64>::new("orders").handle(async |_| Ok(()));
        let _worker = app.start(numbers.undecodable_every(SOON).undecodable_for(2 * SOON)).await;
        let due = app.send("text").await.unwrap().due;
        let parked = app.parked_as(Reason::Undecodable).await;
        assert!(parked.parked_at >= due + 2 * SOON);
        assert_eq!(parked.message.bytes(), b"text");
    }
);
