use crate::conformance::app::*;

const OFFSETS: [Duration; 3] =
    [Duration::from_millis(10), Duration::from_millis(30), Duration::from_millis(60)];

fn index(visit: &Visit) -> usize {
    visit.meta.segment().expect("a segment").index
}

cases!(
    use __segments_tests;

    /// Segments run in order of time, each at its own offset even when overdue, and the last removes the message.
    async fn run_in_order_without_drift(kit: Kit) {
        let app = App::new(&kit);
        let [first, second, third] = OFFSETS;
        let start = app.send("a").segments([third, first, second, first]).await.unwrap().due - first;
        app.reach(start + second).await;
        let _worker = app.start(app.route()).await;
        for (index, offset) in OFFSETS.into_iter().enumerate() {
            let meta = app.next().await.meta;
            assert_eq!((meta.segment(), meta.due()), (Some(Segment::new(index, 3, offset)), start + offset));
        }
        app.assert_all_done().await;
    }

    /// Leads count back from an event. Those already past are skipped and keep their index; if all are, the old
    /// message of that id is removed.
    async fn count_back_from_an_event(kit: Kit) {
        let app = App::new(&kit);
        let event = app.now().await + 10 * HOUR;
        let due = app.send("a").segments_before(event, [HOUR, 24 * HOUR, 2 * HOUR]).await.unwrap().due;
        assert!(due >= event - 2 * HOUR && due < event - HOUR);
        app.queue.reschedule(&ORDERS, "a").after(Duration::ZERO).await.unwrap();

        let _worker = app.start(app.route()).await;
        assert_eq!(app.next().await.meta.segment(), Some(Segment::new(1, 3, 2 * HOUR)));
        let last = app.once("a", |message| message.segment().is_some_and(|segment| segment.is_last())).await;
        assert_eq!(last.due(), due + HOUR);

        let receipt = app.send("a").segments_before(event, [24 * HOUR]).await.unwrap();
        assert_eq!(receipt.outcome, Sent::PastAndRemoved);
        app.assert_all_done().await;
    }

    /// A handler can finish a message before its last segment.
    async fn finish_early(kit: Kit) {
        let app = App::new(&kit);
        let _worker = app.start(app.route()).await;
        app.send("a").segments(OFFSETS).await.unwrap();
        app.next().await.end(Ok(Outcome::finish()));
        app.assert_all_done().await;
    }

    /// A failed segment is not retried: the final handler is told, a copy is parked, and the next segment runs. The
    /// copy is replayed as a single message.
    async fn a_failed_one_makes_way_for_the_next(kit: Kit) {
        let app = App::new(&kit);
        let _worker = app.start(app.route_with_final(Final::Park)).await;
        app.send("a").segments(OFFSETS).await.unwrap();
        app.next().await.fail("no answer");
        let last_word = app.next().await;
        assert_eq!((index(&last_word), last_word.failure.is_some()), (0, true));
        drop(last_word);
        for expected in [1, 2] {
            assert_eq!(index(&app.next().await), expected);
        }

        let parked = app.parked_as(Reason::RetriesExhausted).await;
        app.queue.replay(&ORDERS, parked.key).await.unwrap();
        let replayed = app.next().await;
        assert_eq!((replayed.meta.id().as_str(), index(&replayed)), ("a", 0));
        drop(replayed);
        app.assert_all_done().await;
    }

    /// Where segments are retried, each has a budget of its own, and a retry does not move the later ones.
    async fn each_has_its_own_budget(kit: Kit) {
        let app = App::new(&kit);
        let _worker = app.start(app.route().retry_segments(true).retries(1)).await;
        let start = app.send("a").segments(OFFSETS).await.unwrap().due - OFFSETS[0];
        for offset in OFFSETS {
            app.next().await.fail("once");
            let retry = app.next().await.meta;
            assert_eq!((retry.attempt(), retry.planned()), (2, start + offset));
        }
        app.assert_all_done().await;
    }
);
