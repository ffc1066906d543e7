use std::time::Duration;

use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, timeout, timeout_at};

use crate::conformance::groups::*;

/// How long a stream is watched for what it must not send.
const QUIET: Duration = Duration::from_millis(30);

/// A hint stream that is held to what its store declares: the hints, or silence.
struct Watcher {
    stream: BoxStream<'static, Hint>,
    declared: bool,
}

impl Watcher {
    async fn subscribed(kit: &Kit) -> Self {
        let mut watcher = Self { stream: kit.store().watch(kit.topic()), declared: kit.capabilities().hints };
        let before = watcher.expect(&[Hint::LookNow]).await;
        assert_eq!(before, [], "the first hint must be `LookNow`");
        watcher
    }

    /// Reads until all of `wanted` have come, or a `LookNow` that stands for them, and returns the other hints.
    async fn expect(&mut self, wanted: &[Hint]) -> Vec<Hint> {
        if !self.declared {
            if let Ok(hint) = timeout(QUIET, self.stream.next()).await {
                panic!("the store declares no hints, yet its stream gave {hint:?}");
            }
            return Vec::new();
        }
        let (mut missing, mut others, deadline) = (wanted.to_vec(), Vec::new(), Instant::now() + PATIENCE);
        while !missing.is_empty() {
            match timeout_at(deadline, self.stream.next()).await {
                Ok(Some(Hint::LookNow)) => break,
                Ok(Some(hint)) if wanted.contains(&hint) => missing.retain(|other| *other != hint),
                Ok(Some(hint)) => others.push(hint),
                Ok(None) => panic!("the stream of hints ended while its store lives"),
                Err(_) => panic!("{missing:?} never came; these did: {others:?}"),
            }
        }
        others
    }
}

/// Checks that `change` sends a hint that has workers claim at once.
async fn assert_wakes(kit: &Kit, what: &str, change: impl Future) {
    let mut watcher = Watcher::subscribed(kit).await;
    change.await;
    let (soon, deadline) = ((kit.now().await + MOMENT).round_up(), Instant::now() + PATIENCE);
    while watcher.declared {
        match timeout_at(deadline, watcher.stream.next()).await {
            Ok(Some(Hint::LookNow)) => return,
            Ok(Some(Hint::Due(time))) if time <= soon => return,
            Ok(Some(_)) => {}
            _ => panic!("{what} sent no hint"),
        }
    }
}

cases!(
    use __hints_tests;

    /// Every stream says `LookNow` as soon as it is subscribed. A store that declares no hints sends none.
    async fn begin_with_look_now(kit: Kit) {
        let capabilities = kit.capabilities();
        assert!(capabilities.hints || !capabilities.lossless, "a lossless store must declare hints");
        let _first = Watcher::subscribed(&kit).await;
        let _second = Watcher::subscribed(&kit).await;
        let _elsewhere = Watcher::subscribed(&kit.on("other")).await;
    }

    /// Whatever lets a record of a group be taken sends a hint, since no worker knows a time for it.
    async fn a_group_that_can_go_on_is_hinted(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        kit.declare(|limits| limits.ordered = true).await;
        kit.put_grouped(&["a1", "a2", "a3", "a4", "a5"]).await;
        let held = kit.takes(&["a1"]).await;
        assert_wakes(&kit, "an ack", kit.finish(&held[0])).await;

        kit.retry_at(&kit.takes(&["a2"]).await[0], future(0)).await;
        assert_wakes(&kit, "removing the head", kit.remove(Shelf::Live, "a2")).await;

        let held = kit.takes(&["a3"]).await;
        kit.remove(Shelf::Live, "a3").await;
        assert_wakes(&kit, "a stale ack that frees a permit", kit.finish(&held[0])).await;

        kit.limits(LimitsUpdate::Pause(group("a"))).await;
        assert_wakes(&kit, "a resume", kit.limits(LimitsUpdate::Resume(group("a")))).await;

        kit.takes(&["a4"]).await;
        assert_wakes(&kit, "a wider limit", kit.declare(|limits| limits.group_concurrency = Some(2))).await;
    }

    /// A put hints the earliest of its due times, even if that is past.
    async fn a_put_hints_its_earliest_time(kit: Kit) {
        let mut watcher = Watcher::subscribed(&kit).await;
        kit.put_all([due_at("a", past(9)), due_at("b", past(2)), due_at("c", future(0))]).await;
        watcher.expect(&[Hint::Due(past(2))]).await;
    }

    /// A delay within the horizon is hinted, also when a later record already waits, and also by a replacement.
    async fn an_earlier_record_overtakes(kit: Kit) {
        kit.put(message("later", When::After(HOUR))).await;
        let mut watcher = Watcher::subscribed(&kit).await;
        for name in ["sooner", "later"] {
            kit.put(message(name, When::After(HINT_HORIZON - Duration::from_secs(1)))).await;
            watcher.expect(&[Hint::Due(kit.live(name).await.due)]).await;
            kit.remove(Shelf::Live, "sooner").await;
        }
    }

    /// A running record that was due earlier is no reason to leave a hint out.
    async fn a_running_record_silences_nothing(kit: Kit) {
        kit.running("running").await;
        let mut watcher = Watcher::subscribed(&kit).await;
        kit.put(due_at("a", past(5))).await;
        watcher.expect(&[Hint::Due(past(5))]).await;
    }

    /// A settlement that makes records wait hints the earliest of their due times.
    async fn a_wait_hints_its_earliest_time(kit: Kit) {
        let (a, b) = (kit.running("a").await, kit.running("b").await);
        let mut watcher = Watcher::subscribed(&kit).await;
        kit.settle_all([settlement(&a, wait_until(past(8))), settlement(&b, wait_until(past(4)))]).await;
        watcher.expect(&[Hint::Due(past(4))]).await;
    }

    /// A settlement that assigns records hints each of their nodes, as well as the time of any that it makes wait.
    async fn an_assignment_hints_its_nodes(kit: Kit) {
        kit.put_all((0..4).map(overdue)).await;
        let held = kit.claim(4).await;
        let mut watcher = Watcher::subscribed(&kit).await;
        let actions = [assign("x", HOUR), assign("y z:1,2", HOUR), assign("x", HOUR), wait_until(past(3))];
        kit.settle_all(held.iter().zip(actions).map(|(held, action)| settlement(held, action))).await;
        watcher
            .expect(&[Hint::Assigned(node("x")), Hint::Assigned(node("y z:1,2")), Hint::Due(past(3))])
            .await;
    }

    /// Resuming a topic says `LookNow`.
    async fn a_resume_says_look_now(kit: Kit) {
        kit.set_paused(true).await;
        let mut watcher = Watcher::subscribed(&kit).await;
        kit.set_paused(false).await;
        watcher.expect(&[Hint::LookNow]).await;
    }

    /// Hints reach every watcher of the topic, whether others come or go.
    async fn reach_every_watcher(kit: Kit) {
        drop(Watcher::subscribed(&kit).await);
        let mut watchers = Vec::new();
        for _ in 0..3 {
            watchers.push(Watcher::subscribed(&kit).await);
        }
        for at in [3, 2, 1] {
            kit.put(due_at(at, past(at))).await;
            for watcher in &mut watchers {
                watcher.expect(&[Hint::Due(past(at))]).await;
            }
            watchers.remove(0);
        }
    }

    /// A watcher hears nothing of other topics.
    async fn keep_to_their_topic(kit: Kit) {
        let _neighbour = Watcher::subscribed(&kit.on("orders2")).await;
        let mut watcher = Watcher::subscribed(&kit.on("orders*")).await;
        kit.on("orders2").put(due_at("a", past(1))).await;
        kit.on("orders*").put(due_at("a", past(2))).await;
        assert_eq!(watcher.expect(&[Hint::Due(past(2))]).await, []);
    }

    /// A hint is sent only once a claim can see the change.
    async fn come_after_the_change(kit: Kit) {
        let mut watcher = Watcher::subscribed(&kit).await;
        for at in 0..10 {
            let hint = Hint::Due(past(at));
            let look = async {
                let heard = watcher.declared
                    && timeout(PATIENCE, watcher.stream.next()).await == Ok(Some(hint.clone()));
                let taken = kit.claim(1).await;
                assert!(!heard || !taken.is_empty(), "a claim made on {hint:?} found nothing");
            };
            futures::join!(look, kit.put(due_at(at, past(at))));
            kit.remove(Shelf::Live, &at.to_string()).await;
        }
        kit.put(overdue("last")).await;
        watcher.expect(&[Hint::Due(past(0))]).await;
    }

    /// The longest topic gets its hints for a megabyte, for a full batch, and for 100 nodes of the longest names.
    async fn survive_the_largest_calls(kit: Kit) {
        let kit = kit.on(&"é".repeat(TopicName::MAX_LEN / 2));
        let mut watcher = Watcher::subscribed(&kit).await;
        kit.put(Put::new(id("large"), Stamp(1), When::At(past(2)), vec![7; 1 << 20].into())).await;
        watcher.expect(&[Hint::Due(past(2))]).await;
        kit.put_all((0..1000).map(|at| due_at(format_args!("{at:0512}"), past(1)))).await;
        watcher.expect(&[Hint::Due(past(1))]).await;
        let names = Vec::from_iter((0..100).map(|at| format!("{at:0200}")));
        kit.settle_all(
            kit.claim(100).await.iter().zip(&names).map(|(held, name)| settlement(held, assign(name, HOUR))),
        )
        .await;
        watcher.expect(&Vec::from_iter(names.iter().map(|name| Hint::Assigned(node(name))))).await;
    }

    /// A watcher that does not read holds up no call, and later hears the last hint or `LookNow`.
    async fn wait_for_a_slow_watcher(kit: Kit) {
        let mut watcher = Watcher::subscribed(&kit).await;
        kit.put_all((0..1000).map(overdue)).await;
        for round in 0..2 {
            let held = kit.claim(500).await;
            kit.apply_all(&held, |held| settlement(held, assign(&format!("{round}-{}", held.id), HOUR)))
                .await;
        }
        kit.put(due_at("last", past(1))).await;
        watcher.expect(&[Hint::Due(past(1))]).await;
        while let Some(hint) = watcher.stream.next().now_or_never() {
            assert!(hint.is_some(), "the stream of hints ended while its store lives");
        }
    }

    /// A lossless store also hints far times, times behind an earlier record, and the ends of assignments. Any
    /// other may leave these out, and goes on with the rest.
    async fn a_lossless_store_leaves_none_out(kit: Kit) {
        let held = kit.running("assigned").await;
        let mut watcher = Watcher::subscribed(&kit).await;
        let end = (kit.apply(&held, assign("other", HOUR)).await + HOUR).round_up();
        for (name, due) in [("far", future(0)), ("first", past(1)), ("behind", past(2))] {
            kit.put(due_at(name, due)).await;
        }
        let all = [past(1), end, future(0), past(2)].map(Hint::Due);
        watcher.expect(if kit.capabilities().lossless { &all } else { &all[..1] }).await;
    }
);
