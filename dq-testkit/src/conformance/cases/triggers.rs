use std::time::SystemTime;

use crate::conformance::app::*;

fn hourly(app: &App) -> RepeatBuilder {
    app.queue.repeat(&ORDERS, "a", Schedule::every(HOUR).unwrap(), &"a".to_owned())
}

async fn trigger(queue: &Queue) -> Triggered {
    queue.trigger(&ORDERS, "a").await.unwrap()
}

async fn assert_returns_to(app: &App, beat: SystemTime) {
    let next = app.once("a", |message| (message.status(), message.due()) == (Status::Waiting, beat)).await;
    assert_eq!(next.attempt(), 1);
    app.assert_no_visit().await;
}

/// For an hourly series that is next due at `beat`, and has a worker.
async fn assert_one_follows_the_running_one(app: &App, beat: SystemTime) {
    trigger(&app.queue).await;
    let running = app.next().await;
    for _ in 0..2 {
        assert_eq!(trigger(&app.queue).await, Triggered::Next);
    }
    app.reach(app.now().await + SOON).await;
    app.assert_no_visit().await;
    let planned = running.meta.planned();
    drop(running);
    let next = only_next(app, "a").await.meta;
    assert!(next.attempt() == 1 && next.planned() > planned, "{next:?} after {planned:?}");
    assert_returns_to(app, beat).await;
}

cases!(
    use __triggers_tests;

    /// A trigger runs an idle series now, and the schedule keeps its beat.
    async fn run_an_idle_series_now(kit: Kit) {
        let app = App::new(&kit);
        let _worker = app.start(app.route()).await;
        let beat = hourly(&app).await.unwrap().due;
        assert_eq!(trigger(&app.queue).await, Triggered::Now);
        assert!(app.next().await.meta.planned() < beat);
        assert_returns_to(&app, beat).await;

        app.queue.reschedule(&ORDERS, "a").after(Duration::ZERO).await.unwrap();
        assert_eq!(app.next().await.meta.planned(), beat);
        assert_returns_to(&app, beat + HOUR).await;
    }

    /// Triggers from any number of instances collapse into one occurrence, which registering again does not lose.
    async fn collapse_into_one(kit: Kit) {
        let app = App::new(&kit);
        let beat = hourly(&app).await.unwrap().due;
        let queues: Vec<_> = (0..5).map(|_| App::instance(&kit).build().unwrap()).collect();
        assert_eq!(futures::future::join_all(queues.iter().map(trigger)).await, [Triggered::Now; 5]);
        assert_eq!(hourly(&app).await.unwrap().outcome, Sent::Kept);
        let _worker = app.start(app.route()).await;
        only_next(&app, "a").await;
        assert_returns_to(&app, beat).await;
    }

    /// Triggers while an occurrence runs give one more after it, and none beside it.
    async fn follow_a_running_occurrence(kit: Kit) {
        let app = App::new(&kit);
        let _workers = [app.start(app.route()).await, app.start(app.route()).await];
        assert_one_follows_the_running_one(&app, hourly(&app).await.unwrap().due).await;
    }

    /// In an ordered group too, a triggered occurrence starts when the running one ends.
    async fn follow_a_running_occurrence_in_a_group(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        let app = App::new(&kit);
        let _worker = app.start(app.route().ordered()).await;
        assert_one_follows_the_running_one(&app, hourly(&app).group("g").await.unwrap().due).await;
    }

    /// A trigger waits for the retries of the present occurrence.
    async fn wait_for_retries(kit: Kit) {
        let app = App::new(&kit);
        let _worker = app.start(app.route()).await;
        let beat = hourly(&app).await.unwrap().due;
        trigger(&app.queue).await;
        let running = app.next().await;
        assert_eq!(trigger(&app.queue).await, Triggered::Next);
        running.fail("once");
        for attempt in [2, 1] {
            assert_eq!(app.next().await.meta.attempt(), attempt);
        }
        assert_returns_to(&app, beat).await;
    }

    /// A triggered occurrence stays in its group, and waits while that is paused.
    async fn wait_in_a_paused_group(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        let app = App::new(&kit);
        let _worker = app.start(app.route()).await;
        let beat = hourly(&app).group("g").await.unwrap().due;
        app.queue.pause_group(&ORDERS, "g").await.unwrap();
        assert_eq!(trigger(&app.queue).await, Triggered::Now);
        app.send("other").group("h").await.unwrap();
        only_next(&app, "other").await;
        app.queue.resume_group(&ORDERS, "g").await.unwrap();
        only_next(&app, "a").await;
        assert_returns_to(&app, beat).await;
    }

    /// A trigger creates no series, and leaves any other message as it is.
    async fn need_a_series(kit: Kit) {
        let app = App::new(&kit);
        assert_eq!(trigger(&app.queue).await, Triggered::NotFound);
        let single = app.send("a").after(HOUR).await.unwrap();
        let refusal = app.queue.trigger(&ORDERS, "a").await;
        assert!(matches!(refusal, Err(Error::Invalid { .. })), "{refusal:?}");
        assert_eq!(app.get("a").await.unwrap().due(), single.due);
    }
);
