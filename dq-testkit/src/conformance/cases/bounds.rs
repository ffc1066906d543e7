use crate::conformance::app::*;

const START: store::Timestamp = crate::fixtures::future(0);

fn hourly(app: &App, name: &str) -> RepeatBuilder {
    app.queue.repeat(&ORDERS, name, Schedule::every(HOUR).unwrap(), &name.to_owned())
}

cases!(
    use __bounds_tests;

    /// A series runs from its start to its end, both included, and is then gone. Its jitter moves every occurrence by
    /// the same amount.
    async fn a_series_keeps_to_its_bounds(kit: Kit) {
        let app = App::new(&kit);
        let _worker = app.start(app.route()).await;
        for jitter in [Duration::ZERO, HOUR / 2] {
            let series = hourly(&app, "a").starting(START).until(START + HOUR + jitter).jitter(jitter);
            let first = series.await.unwrap().due;
            assert!((START..=START + jitter).contains(&first.into()), "{first:?}");
            for planned in [first, first + HOUR] {
                app.once("a", |message| message.due() == planned).await;
                app.queue.reschedule(&ORDERS, "a").after(Duration::ZERO).await.unwrap();
                assert_eq!(app.next().await.meta.planned(), planned);
            }
            app.assert_all_done().await;
        }
    }

    /// Jitter follows from a series' name, so it spreads series out and is the same at every registration.
    async fn jitter_follows_from_the_name(kit: Kit) {
        let app = App::new(&kit);
        let register = async |name| hourly(&app, name).starting(START).jitter(HOUR).await.unwrap();
        let due = register("a").await.due;
        assert_ne!(register("b").await.due, due);
        assert_eq!(register("a").await.outcome, Sent::Kept);
        app.queue.cancel(&ORDERS, "a").await.unwrap();
        assert_eq!(register("a").await.due, due);
    }

    /// Registering a series whose end has passed stores nothing, and ends one that is stored.
    async fn a_past_end_stores_nothing(kit: Kit) {
        let app = App::new(&kit);
        let end = app.now().await - HOUR;
        assert_eq!(hourly(&app, "a").until(end).await.unwrap().outcome, Sent::Past);
        assert!(app.get("a").await.is_none());
        hourly(&app, "a").await.unwrap();
        assert_eq!(hourly(&app, "a").until(end).await.unwrap().outcome, Sent::PastAndRemoved);
        assert!(app.get("a").await.is_none());
    }

    /// A series that is given a past end still has the occurrence that is overdue, and no other.
    async fn a_past_end_spares_an_overdue_occurrence(kit: Kit) {
        let app = App::new(&kit);
        let end = app.now().await - HOUR;
        hourly(&app, "a").await.unwrap();
        app.queue.reschedule(&ORDERS, "a").at(end).await.unwrap();
        hourly(&app, "a").until(end).await.unwrap();
        let _worker = app.start(app.route()).await;
        only_next(&app, "a").await;
        app.assert_all_done().await;
    }
);
