//! Middleware around every kind of handler.

use tokio::time::sleep;

use crate::rig::*;

/// What middleware saw, in order.
#[derive(Clone, Default)]
struct Notes(Arc<Mutex<Vec<String>>>);

impl Notes {
    fn add(&self, note: impl Into<String>) {
        self.0.lock().push(note.into());
    }

    fn all(&self) -> Vec<String> {
        self.0.lock().clone()
    }

    async fn watch(self, name: &str, next: Next) -> HandlerResult {
        self.add(format!("{name} in"));
        let result = next.run().await;
        let seen = match &result {
            Ok(_) => "ok".into(),
            Err(error) if error.is::<Panicked>() => "panic".into(),
            Err(error) if error.is::<TimedOut>() => "timeout".into(),
            Err(error) => error.to_string(),
        };
        self.add(format!("{name} {seen}"));
        result
    }
}

macro_rules! watch {
    ($notes:ident, $name:literal) => {{
        let notes = $notes.clone();
        move |_, next| notes.watch($name, next)
    }};
}

async fn run_once(rig: &Rig, route: impl Into<Route>, payload: &str) -> Worker {
    let worker = rig.start(route).await;
    rig.send(payload).await.unwrap();
    worker.idle().await;
    worker
}

#[tokio::test(start_paused = true)]
async fn the_workers_is_outside_the_routes_and_the_first_is_outermost() {
    let (rig, notes) = (Rig::new(), Notes::default());
    let route = rig.route().around(watch!(notes, "c")).around(watch!(notes, "d"));
    let worker = rig.queue.worker().around(watch!(notes, "a")).route(route).around(watch!(notes, "b"));
    let worker = worker.start().await.unwrap();
    rig.send("job").await.unwrap();
    worker.idle().await;
    assert_eq!(notes.all(), ["a in", "b in", "c in", "d in", "d ok", "c ok", "b ok", "a ok"]);
    rig.assert_empty().await;
}

#[tokio::test(start_paused = true)]
async fn it_tells_errors_panics_and_timeouts_apart() {
    for (payload, seen, error) in [
        ("fail", "m told to fail", "told to fail"),
        ("panic", "m panic", "panicked: told to panic"),
        ("hang", "m timeout", "timed out after 1s"),
    ] {
        let (rig, notes) = (Rig::new(), Notes::default());
        let _worker = run_once(&rig, rig.route().timeout(secs(1)).around(watch!(notes, "m")), payload).await;
        assert_eq!(notes.all(), ["m in", seen]);
        assert_eq!(rig.get(payload).await.unwrap().last_error(), Some(error));
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_middleware_is_an_error_to_the_one_outside() {
    let (rig, notes) = (Rig::new(), Notes::default());
    let route = rig.route().around(watch!(notes, "m")).around(|_, _| async { panic!("broken") });
    let worker = run_once(&rig, route, "job").await;
    assert_eq!((notes.all(), counts(&worker).retried), (vec!["m in".into(), "m panic".into()], 1));
}

#[tokio::test(start_paused = true)]
async fn it_may_change_the_result_or_skip_the_handler() {
    let rig = Rig::new();
    let route = rig.route().around(async |meta: Meta, next: Next| match meta.id().as_str() {
        "skip" => Ok(Outcome::done()),
        "fail" => next.run().await.permanent(),
        "panic" => next.run().await.or(Ok(Outcome::done())),
        _ => next.run().await.map(|_| Outcome::renew_after(DAY)),
    });
    let worker = rig.start(route).await;
    for payload in ["skip", "fail", "panic", "job"] {
        rig.send(payload).await.unwrap();
        worker.idle().await;
    }
    assert_eq!(rig.each(|run| run.payload.clone()), ["fail", "panic", "job"]);
    assert_eq!((counts(&worker).done, counts(&worker).renewed), (2, 1));
    assert_eq!(rig.reasons().await, [Reason::Permanent]);
}

#[tokio::test(start_paused = true)]
async fn it_has_as_long_again_after_the_timeout_and_no_longer() {
    for (before, after, runs, ended_at) in
        [(0, 900, 1, 1900), (0, 5000, 1, 2000), (1500, 0, 0, 1500), (5000, 0, 0, 2000)]
    {
        let rig = Rig::new();
        let route = rig.route().timeout(secs(1)).retries(0).around(move |_, next| async move {
            sleep(ms(before)).await;
            let result = next.run().await;
            sleep(ms(after)).await;
            result
        });
        let _worker = run_once(&rig, route, "hang").await;
        let parked = rig.parked().await.remove(0);
        assert_eq!((rig.runs().len(), parked.parked_at), (runs, start_time() + ms(ended_at)));
        assert_eq!(parked.failure.error.as_deref(), Some("timed out after 1s"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_drops_it_and_hands_the_message_back() {
    let (rig, notes) = (Rig::new(), Notes::default());
    let worker = rig.start(rig.route().around(watch!(notes, "m"))).await;
    rig.send("hang").await.unwrap();
    rig.until(1).await;
    assert_eq!(worker.shutdown_now().await.handed_back, 1);
    assert_eq!((notes.all(), rig.get("hang").await.unwrap().attempt()), (vec!["m in".into()], 1));
}

#[tokio::test(start_paused = true)]
async fn it_sees_what_an_ack_decided_and_cannot_undo_that() {
    tokio::task_local!(static TENANT: u32);
    let (rig, notes) = (Rig::new(), Notes::default());
    let seen = notes.clone();
    let route = JOBS.handle_manual(move |_, ack| async move {
        ack.fail(anyhow!("no such user")).await?;
        sleep(secs(5)).await;
        seen.add(format!("after the ack, tenant {}", TENANT.get()));
        Ok(())
    });
    let route = route.timeout(secs(1)).retry_after(DAY);
    let route = route.around(|_, next| TENANT.scope(7, async { next.run().await.or(Ok(Outcome::done())) }));
    let worker = run_once(&rig, route.around(watch!(notes, "m")), "job").await;
    assert_eq!(notes.all(), ["m in", "after the ack, tenant 7", "m no such user"]);
    assert_eq!((counts(&worker).retried, counts(&worker).done), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn around_an_unused_ack_its_own_result_decides() {
    let dropping = || JOBS.handle_manual(|_, _| async { Ok(()) });
    let rig = Rig::new();
    let _worker = run_once(&rig, dropping().around(|_, next| next.run()), "job").await;
    assert_eq!(rig.reasons().await, [Reason::Unacked]);

    let rig = Rig::new();
    let _worker = run_once(&rig, dropping().around(|_, _| async { Ok(Outcome::done()) }), "job").await;
    rig.assert_empty().await;

    let (rig, notes) = (Rig::new(), Notes::default());
    let (route, mut acks) = rig.manual_route();
    let _worker = run_once(&rig, route.timeout(secs(1)).around(watch!(notes, "m")), "job").await;
    assert_eq!(notes.all(), ["m in", "m timeout"]);
    assert!(matches!(acks.recv().await.unwrap().done().await, Err(Error::LeaseLost)));
}

#[tokio::test(start_paused = true)]
async fn each_listener_has_the_workers_and_that_of_its_own_route() {
    let (rig, notes) = (Rig::new(), Notes::default());
    let failing = NEWS.listen(|_| async { bail!("deaf") }).around(watch!(notes, "own"));
    let worker = rig.queue.worker().around(watch!(notes, "all")).route(failing).route(rig.listener());
    let worker = worker.start().await.unwrap();
    rig.queue.broadcast(&NEWS, &"news".into()).await.unwrap();
    worker.idle().await;
    assert_eq!(notes.all(), ["all in", "own in", "own deaf", "all deaf", "all in", "all ok"]);
    assert_eq!((counts(&worker).listener_failures, counts(&worker).done), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_final_handlers_answer_passes_through_and_anything_else_parks() {
    for (is_skipped, parked) in [(false, vec![]), (true, vec![Reason::RetriesExhausted])] {
        let rig = Rig::new();
        let route = rig.route().retries(0).on_final(|_, _| async { Ok(Final::Discard) });
        let route = route.around(move |_, next| async move {
            match next.failure().map(|failure| failure.reason) {
                Some(Reason::RetriesExhausted) if is_skipped => Ok(Outcome::done()),
                _ => next.run().await,
            }
        });
        let _worker = run_once(&rig, route, "fail").await;
        assert_eq!((rig.live().await, rig.reasons().await), (0, parked));
    }
}

#[tokio::test(start_paused = true)]
async fn around_a_batch_it_runs_once_and_its_own_result_holds_for_all() {
    for (fails_afterwards, done, retried) in [(false, 2, 1), (true, 0, 3)] {
        let (rig, notes) = (Rig::new(), Notes::default());
        let seen = notes.clone();
        let route =
            JOBS.handle_batch(3, secs(60), |_| async { Ok(vec![Ok(()), Err(anyhow!("bad row")), Ok(())]) });
        let route = route.around(move |meta, next| async move {
            seen.add(format!("{} and {:?}", meta.id(), Vec::from_iter(next.others().iter().map(Meta::id))));
            let outcome = next.run().await?;
            if fails_afterwards { bail!("the commit failed") } else { Ok(outcome) }
        });
        let worker = rig.start(route).await;
        for (payload, delay) in [("a", 1), ("b", 2), ("c", 3)] {
            rig.send(payload).after(ms(delay)).await.unwrap();
        }
        rig.until(10).await;
        assert_eq!(notes.all(), [r#"a and ["b", "c"]"#]);
        assert_eq!((counts(&worker).done, counts(&worker).retried), (done, retried));
    }
}
