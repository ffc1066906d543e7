use futures::future::BoxFuture;
use tokio::time::sleep_until;

use super::*;
use crate::client::{AbsentStore, Answered};
use crate::store::{Id, MAX_BATCH_BYTES, Reply, Store, Timed, Timestamp};

const ROUND_TRIP: Duration = Duration::from_millis(10);
const TIMEOUT: Duration = Duration::from_secs(5);

/// A request whose id says how the store treats it, for a batcher that keeps `N` calls in flight. Its first letter is
/// its group.
struct Request<const N: usize> {
    id: Id,
    group: Option<Group>,
    bytes: usize,
}

#[derive(Default)]
struct Log {
    /// When each call began, in milliseconds, and its ids.
    calls: Vec<(u128, Vec<String>)>,
    /// Each entry's id, when it was finished, and how.
    results: Vec<(String, u128, String)>,
    /// The next calls fail with these.
    errors: VecDeque<StoreError>,
}

#[derive(Clone, Copy)]
struct Script {
    began: Instant,
    log: &'static Mutex<Log>,
}

impl<const N: usize> Batched for Request<N> {
    /// Whether the record was locked.
    type Answer = bool;
    type Target = Script;

    const NAME: &'static str = "test";
    const BUSY: bool = true;
    const REPEATABLE: bool = true;
    const IN_FLIGHT: usize = N;

    fn shared_id(&self) -> Option<&Id> {
        Some(&self.id)
    }

    fn group(&self) -> Option<&Group> {
        self.group.as_ref()
    }

    fn bytes(&self) -> usize {
        self.bytes
    }

    fn call<'a>(
        _: &'a dyn Store,
        _: &'a TopicName,
        script: Script,
        batch: &'a [Self],
    ) -> BoxFuture<'a, Reply<Vec<bool>>> {
        let ids: Vec<_> = batch.iter().map(|request| request.id.to_string()).collect();
        script.log.lock().calls.push((script.began.elapsed().as_millis(), ids.clone()));
        Box::pin(async move {
            sleep(if ids[0] == "silent" { TIMEOUT * 2 } else { ROUND_TRIP }).await;
            if ids.iter().any(|id| id == "bad") {
                return Err(StoreError::rejected("bad entry"));
            }
            let answers = ids.iter().map(|id| id == "locked").collect();
            script.log.lock().errors.pop_front().map_or(Ok(Timed::new(Timestamp::MIN, answers)), Err)
        })
    }
}

struct Logger {
    id: String,
    script: Script,
}

impl<const N: usize> Waiter<Request<N>> for Logger {
    fn finish(self, result: Result<Answered<bool>, StoreError>) {
        let how = match result {
            Ok(Answered { repeated, .. }) => if repeated { "repeated" } else { "ok" }.to_owned(),
            Err(error) => error.to_string(),
        };
        self.script.log.lock().results.push((self.id, self.script.began.elapsed().as_millis(), how));
    }

    fn can_wait(&self) -> bool {
        self.id.starts_with("ack")
    }
}

struct Rig<const N: usize> {
    script: Script,
    client: Arc<Client>,
    batcher: Arc<Batcher<Request<N>, Logger>>,
}

impl<const N: usize> Rig<N> {
    fn new() -> Self {
        let script = Script { began: Instant::now(), log: Box::leak(Box::default()) };
        let client = Arc::new(Client::new(Arc::new(AbsentStore), TIMEOUT, Some(0)));
        Self { script, batcher: Batcher::new(&client, &TopicName::trusted("t"), script), client }
    }

    fn entry(&self, id: impl ToString, bytes: usize) -> Entry<Request<N>, Logger> {
        let id = id.to_string();
        let request = Request { id: Id::trusted(&id), group: Group::new(&id[..1]).ok(), bytes };
        Entry::new(request, Logger { id, script: self.script }, self.client.deadline())
    }

    async fn submit_at(&self, millis: u64, ids: impl IntoIterator<Item = impl ToString>) {
        self.until(millis).await;
        self.batcher.submit(ids.into_iter().map(|id| self.entry(id, 0)));
    }

    async fn until(&self, millis: u64) {
        sleep_until(self.script.began + Duration::from_millis(millis)).await;
    }

    /// The calls so far, each as its time and its ids.
    fn calls(&self) -> Vec<String> {
        self.script.log.lock().calls.iter().map(|(at, ids)| format!("{at}: {}", ids.join(" "))).collect()
    }

    fn sizes(&self) -> Vec<(u128, usize)> {
        self.script.log.lock().calls.iter().map(|(at, ids)| (*at, ids.len())).collect()
    }

    fn result(&self, wanted: &str) -> (u128, String) {
        let log = self.script.log.lock();
        let [(_, at, how)] = Vec::from_iter(log.results.iter().filter(|(id, ..)| id == wanted))[..] else {
            panic!("{wanted} should be finished once")
        };
        (*at, how.clone())
    }
}

#[tokio::test(start_paused = true)]
async fn a_lone_entry_leaves_at_once_and_the_next_share_a_call() {
    let rig = Rig::<1>::new();
    for (at, id) in [(0, "a"), (2, "b"), (9, "c"), (50, "d")] {
        rig.submit_at(at, [id]).await;
    }
    rig.until(100).await;
    assert_eq!(rig.calls(), ["0: a", "10: b c", "50: d"]);
    assert_eq!(Arc::strong_count(&rig.batcher), 1, "no task is left");
}

#[tokio::test(start_paused = true)]
async fn a_call_is_bounded_by_count_and_bytes_and_repeats_no_id() {
    let rig = Rig::<1>::new();
    rig.submit_at(0, 0..1500).await;
    rig.submit_at(100, ["a", "b", "a"]).await;
    rig.until(200).await;
    let half = MAX_BATCH_BYTES / 2;
    rig.batcher.submit(
        [("w", 3 * half), ("x", half), ("y", half), ("z", 1)].map(|(id, bytes)| rig.entry(id, bytes)),
    );
    rig.until(300).await;
    assert_eq!(rig.sizes(), [(0, 1000), (10, 500), (100, 2), (110, 1), (200, 1), (210, 2), (220, 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_second_call_joins_the_first_only_for_many_entries() {
    let rig = Rig::<2>::new();
    rig.submit_at(0, ["first"]).await;
    rig.submit_at(1, 0..WORTH_A_SECOND_CALL - 1).await;
    rig.submit_at(2, ["enough"]).await;
    rig.submit_at(100, 0..600).await;
    rig.until(200).await;
    assert_eq!(rig.sizes(), [(0, 1), (2, WORTH_A_SECOND_CALL), (100, 300), (100, 300)]);
}

#[tokio::test(start_paused = true)]
async fn entries_that_can_wait_gather_until_one_cannot() {
    let rig = Rig::<1>::new();
    for (at, id) in [(0, "ack1"), (12, "ack2"), (25, "ack3"), (42, "ack4"), (45, "retry")] {
        rig.submit_at(at, [id]).await;
    }
    rig.until(100).await;
    assert_eq!(rig.calls(), ["0: ack1", "30: ack2 ack3", "45: ack4 retry"]);
}

#[tokio::test(start_paused = true)]
async fn a_rejected_entry_is_found_by_halving() {
    let rig = Rig::<1>::new();
    rig.submit_at(0, ["a", "bad", "c", "d"]).await;
    rig.until(100).await;
    assert_eq!(rig.calls(), ["0: a bad c d", "10: a bad", "20: a", "30: bad", "40: c d"]);
    assert_eq!(["a", "bad", "d"].map(|id| rig.result(id).1), ["ok", "bad entry", "ok"]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_call_is_repeated_together_with_newer_entries() {
    let rig = Rig::<1>::new();
    rig.script.log.lock().errors.extend([StoreError::interrupted("lost"), StoreError::unavailable("down")]);
    rig.submit_at(0, ["a"]).await;
    rig.submit_at(12, ["b"]).await;
    assert_eq!(rig.batcher.failure().unwrap().to_string(), "lost");
    assert_eq!(rig.batcher.oldest_unanswered(), Some(rig.script.began));
    rig.until(100).await;
    assert_eq!(rig.calls(), ["0: a", "15: a b", "35: a b"]);
    assert_eq!(["a", "b"].map(|id| rig.result(id).1), ["repeated", "ok"]);
    assert!(rig.batcher.failure().is_none() && rig.batcher.oldest_unanswered().is_none());
}

#[tokio::test(start_paused = true)]
async fn nothing_is_repeated_once_that_was_stopped() {
    let rig = Rig::<1>::new();
    rig.script.log.lock().errors.push_back(StoreError::unavailable("down"));
    rig.submit_at(0, ["a"]).await;
    rig.batcher.stop_repeating();
    rig.until(100).await;
    assert_eq!((rig.calls().len(), rig.result("a")), (1, (10, "down".into())));
}

#[tokio::test(start_paused = true)]
async fn a_locked_entry_holds_up_no_other_and_fails_by_its_deadline() {
    let rig = Rig::<1>::new();
    rig.submit_at(0, ["locked", "a"]).await;
    rig.submit_at(12, ["b"]).await;
    rig.until(6000).await;
    assert_eq!([rig.result("a").0, rig.result("b").0], [10, 22]);
    let (at, how) = rig.result("locked");
    assert!((4900..=5000).contains(&at) && how.contains("locked"), "{at}: {how}");
}

#[tokio::test(start_paused = true)]
async fn in_order_one_call_is_in_flight_and_a_group_waits_behind_its_locked_entry() {
    let mut rig = Rig::<2>::new();
    rig.batcher = Batcher::in_order(&rig.client, &TopicName::trusted("t"), rig.script);
    rig.submit_at(0, 0..1500).await;
    rig.until(100).await;
    assert_eq!(rig.sizes(), [(0, 1000), (10, 500)]);

    rig.submit_at(100, ["locked"]).await;
    rig.submit_at(105, ["later", "other"]).await;
    rig.until(200).await;
    assert_eq!(rig.result("other").0, 120);
    let first_with_later = rig.calls().into_iter().find(|call| call.contains("later")).unwrap();
    assert!(first_with_later.ends_with(": locked later"), "{first_with_later}");
}

#[tokio::test(start_paused = true)]
async fn only_silence_uses_up_the_time_of_a_waiting_entry() {
    let rig = Rig::<1>::new();
    rig.batcher.submit((0..600).map(|n| rig.entry(n, MAX_BATCH_BYTES)));
    rig.until(10_000).await;
    assert_eq!(rig.result("599"), (6000, "ok".into()));

    rig.batcher.submit(["silent", "behind"].map(|id| rig.entry(id, MAX_BATCH_BYTES)));
    rig.until(20_000).await;
    let (at, how) = rig.result("behind");
    assert!(at == 15_000 && how.contains("did not answer"), "{at}: {how}");
}

#[tokio::test(start_paused = true)]
async fn batchers_take_turns_and_a_silent_call_gives_its_turn_up() {
    for (id, second_wave) in [("a", 10), ("silent", 1000)] {
        let rig = Rig::<1>::new();
        for _ in 0..40 {
            Batcher::taking_turns(&rig.client, &TopicName::trusted("t"), rig.script)
                .submit([rig.entry(id, 0)]);
        }
        rig.until(2000).await;
        assert_eq!(rig.sizes(), [vec![(0, 1); 32], vec![(second_wave, 1); 8]].concat());
    }
}
