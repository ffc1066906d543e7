use crate::conformance::app::*;

/// Checks that a scheduler with a limit of one works off three overdue messages in order, a tick for each.
async fn assert_one_a_tick(app: &App, scheduler: impl Scheduler, period: Duration) {
    let start = app.now().await;
    for (id, hours) in [("a", 3), ("b", 2), ("c", 1)] {
        app.send(id).at(start - hours * HOUR).await.unwrap();
    }
    let _worker = app.start(app.route().scheduler(scheduler)).await;
    for (ticks, id) in (0..).zip(["a", "b", "c"]) {
        let visit = app.next().await;
        assert!(visit.payload == id && visit.started >= start + ticks * period, "{visit:?}");
        assert_eq!(app.queue.stats(&ORDERS).await.unwrap().due, u64::from(2 - ticks));
    }
    app.assert_all_done().await;
}

cases!(
    use __scheduling_tests;

    /// A paused topic takes sends and delivers nothing until it is resumed.
    async fn a_pause_holds_deliveries_back(kit: Kit) {
        let app = App::new(&kit);
        app.queue.pause(&ORDERS).await.unwrap();
        let _worker = app.start(app.route()).await;
        app.reach(app.send("a").await.unwrap().due + 2 * SOON).await;
        let stats = app.queue.stats(&ORDERS).await.unwrap();
        assert!(stats.paused && stats.due == 1, "{stats:?}");
        app.assert_no_visit().await;

        app.queue.resume(&ORDERS).await.unwrap();
        assert_eq!(app.next().await.payload, "a");
        app.assert_all_done().await;
    }

    /// A message that falls due earlier wakes a worker that is sleeping towards a later one.
    async fn an_earlier_message_overtakes(kit: Kit) {
        let app = App::new(&kit);
        app.send("late").after(HOUR).await.unwrap();
        let worker = app.start(app.route()).await;
        worker.idle().await;
        app.send("early").after(SOON).await.unwrap();
        assert_eq!(app.next().await.payload, "early");
    }

    /// A ticker takes messages only on its ticks, up to its limit.
    async fn a_ticker_takes_its_limit_each_tick(kit: Kit) {
        assert_one_a_tick(&App::new(&kit), Ticker::every(SOON).batch_limit(1), SOON).await;
    }

    /// A cron scheduler takes messages only at its times, up to its limit.
    async fn cron_takes_its_limit_each_time(kit: Kit) {
        let every_second = Cron::new("* * * * * *".parse().unwrap()).batch_limit(1);
        assert_one_a_tick(&App::new(&kit), every_second, Duration::from_secs(1)).await;
    }
);
