use std::sync::Arc;
use std::time::Duration;

use dq_core::store::*;
use dq_memory::MemoryStore;
use dq_testkit::{Call, Fault, Faults, FaultyStore, HintFault, Injection};
use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, timeout};

const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone)]
struct Rig {
    memory: MemoryStore,
    store: FaultyStore,
    faults: Faults,
    topic: TopicName,
}

impl Rig {
    fn new(seed: u64) -> Self {
        let memory = MemoryStore::starting_at(Timestamp::from_millis(1_000_000));
        let store = FaultyStore::new(memory.clone(), seed);
        Self { memory, faults: store.faults(), store, topic: "orders".parse().unwrap() }
    }

    /// Puts a record for each number, due at that millisecond.
    async fn put(&self, numbers: impl IntoIterator<Item = u64>) -> Reply<Vec<PutResult>> {
        let put = |at| {
            Put::new(Id::new(at).unwrap(), Stamp(at), When::At(Timestamp::from_millis(at)), Bytes::new())
        };
        self.store.put(&self.topic, &Vec::from_iter(numbers.into_iter().map(put))).await
    }

    async fn claim(&self, limit: usize) -> Reply<Claimed> {
        self.store.claim(&self.topic, &Claim::new("me".parse().unwrap(), Token(1), limit, SECOND)).await
    }

    async fn is_stored(&self, number: u64) -> bool {
        self.memory.get(&self.topic, Shelf::Live, &Id::new(number).unwrap()).await.unwrap().value.is_some()
    }
}

fn ready(hints: &mut BoxStream<'static, Hint>) -> Vec<Hint> {
    std::iter::from_fn(|| hints.next().now_or_never().flatten()).collect()
}

fn due(millis: u64) -> Hint {
    Hint::Due(Timestamp::from_millis(millis))
}

#[tokio::test(start_paused = true)]
async fn errors_say_what_they_should_and_apply_what_they_should() {
    let table = [
        (Fault::Unavailable, (true, false), false),
        (Fault::Refused, (false, false), false),
        (Fault::LoseRequest, (true, true), false),
        (Fault::LoseReply, (true, true), true),
    ];
    for (fault, says, applied) in table {
        let rig = Rig::new(1);
        rig.faults.script(Call::Put, fault, 1);
        let error = rig.put([1]).await.unwrap_err();
        assert_eq!((error.is_transient(), error.may_have_applied()), says, "{fault:?}");
        assert_eq!(rig.is_stored(1).await, applied, "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn hangs_and_delays_come_before_or_after_the_call() {
    let table = [
        (Fault::Hang, false),
        (Fault::HangAfter, true),
        (Fault::Delay(2 * SECOND), false),
        (Fault::DelayReply(2 * SECOND), true),
    ];
    for (fault, applied) in table {
        let rig = Rig::new(1);
        rig.faults.script(Call::Put, fault, 2);
        assert!(timeout(SECOND, rig.put([1])).await.is_err(), "{fault:?}");
        assert_eq!(rig.is_stored(1).await, applied, "{fault:?}");
        let returns = timeout(3 * SECOND, rig.put([2])).await.is_ok();
        assert_eq!(returns, matches!(fault, Fault::Delay(_) | Fault::DelayReply(_)), "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn jitter_varies_within_its_bound() {
    let (rig, mut delays) = (Rig::new(1), Vec::new());
    rig.faults.set_rate(Call::ALL, Fault::Jitter(SECOND), 1.0);
    for number in 0..50 {
        let start = Instant::now();
        rig.put([number]).await.unwrap();
        delays.push(start.elapsed());
    }
    delays.sort();
    assert!(delays[0] < SECOND / 4 && (SECOND * 3 / 4..=SECOND).contains(&delays[49]), "{delays:?}");
}

#[tokio::test]
async fn busy_records_are_left_alone_and_the_others_applied() {
    let rig = Rig::new(1);
    rig.faults.script(Call::ALL, Fault::Busy, 3);
    assert_eq!(rig.put([99]).await.unwrap().value, [PutResult::Busy]);
    assert_eq!(rig.put([]).await.unwrap().value, []);
    let results = rig.put(0..40).await.unwrap().value;
    assert!((5..35).contains(&results.iter().filter(|&&result| result == PutResult::Busy).count()));
    for (number, result) in (0..40).zip(results) {
        let created = PutResult::Created { due: Timestamp::from_millis(number) };
        assert_eq!(result, if rig.is_stored(number).await { created } else { PutResult::Busy });
    }
    rig.claim(1).await.unwrap();
    assert_eq!(rig.faults.log().len(), 3, "a claim cannot be busy");
}

#[tokio::test]
async fn scripts_run_in_order_on_their_own_kind_of_call() {
    let rig = Rig::new(1);
    rig.faults.script(Call::Claim, Fault::Refused, 1).script(Call::Claim, Fault::LoseReply, 2);
    assert!(rig.put([1]).await.is_ok() && rig.claim(0).await.is_ok());
    for fails in [true, true, true, false] {
        assert_eq!(rig.claim(1).await.is_err(), fails);
    }
    let describe = |injection| match injection {
        Injection::Call { call: Call::Claim, number, topic, fault, .. }
            if topic.as_ref() == Some(&rig.topic) =>
        {
            (number, fault)
        }
        other => panic!("{other:?}"),
    };
    let log = Vec::from_iter(rig.faults.log().into_iter().map(describe));
    assert_eq!(log, [(1, Fault::Refused), (2, Fault::LoseReply), (3, Fault::LoseReply)]);
    assert_eq!(
        [rig.faults.count(Call::Claim), rig.faults.count(Call::Poll), rig.faults.count(Call::ALL)],
        [4, 1, 6]
    );
}

#[tokio::test]
async fn rates_add_up_and_can_be_changed() {
    let rig = Rig::new(1);
    let outcomes = async || {
        let mut counts = [0; 3];
        for _ in 0..2000 {
            counts[rig.claim(1).await.map_or_else(|error| 1 + usize::from(error.is_transient()), |_| 0)] += 1;
        }
        counts.map(|count| (count + 100) / 200)
    };
    rig.faults.set_rate(Call::Claim, Fault::Refused, 0.5).set_rate(Call::Claim, Fault::Unavailable, 0.3);
    assert_eq!(outcomes().await, [2, 5, 3]);
    rig.faults.set_rate(Call::ALL, Fault::Refused, 0.0).set_rate(Call::ALL, Fault::Hang, f64::NAN);
    assert_eq!(outcomes().await, [7, 0, 3]);
}

#[tokio::test]
async fn hints_are_lost_and_repeated() {
    let rig = Rig::new(1);
    let mut hints = rig.store.watch(&rig.topic);
    rig.faults.script_hints(HintFault::Lose, 2).script_hints(HintFault::Repeat, 1);
    for number in 1..=3 {
        rig.put([number]).await.unwrap();
    }
    assert_eq!(ready(&mut hints), [due(2), due(2), due(3)]);
    rig.faults.set_hint_rate(HintFault::Lose, 1.0);
    rig.put([4]).await.unwrap();
    assert_eq!(ready(&mut hints), []);
    assert_eq!(rig.faults.log().len(), 4);
}

#[tokio::test]
async fn an_outage_stops_calls_and_hints_and_ends_with_look_now() {
    let rig = Rig::new(1);
    let mut hints = rig.store.watch(&rig.topic);
    rig.faults.script(Call::Put, Fault::Refused, 1).start_outage(Fault::Unavailable);
    assert!(rig.put([1]).await.unwrap_err().is_transient() && rig.claim(0).await.is_err());
    assert_eq!(ready(&mut hints), []);
    rig.faults.end_outage().end_outage();
    assert_eq!(ready(&mut hints), [Hint::LookNow]);
    assert!(!rig.put([1]).await.unwrap_err().is_transient(), "the script waits for the outage to end");
}

#[tokio::test]
async fn an_observer_may_heal_everything() {
    let rig = Rig::new(1);
    let (mut hints, faults) = (rig.store.watch(&rig.topic), rig.faults.clone());
    rig.faults.script(Call::Put, Fault::Refused, 9).set_rate(Call::ALL, Fault::Refused, 1.0);
    rig.faults
        .set_hint_rate(HintFault::Lose, 1.0)
        .start_outage(Fault::Unavailable)
        .observe(move |_| _ = faults.heal());
    assert!(rig.put([1]).await.is_err());
    assert!(rig.put([2]).await.is_ok());
    assert_eq!(ready(&mut hints), [Hint::LookNow, Hint::LookNow, due(2)]);
}

#[tokio::test]
async fn it_is_never_lossless_and_shows_what_it_wraps() {
    let store: Arc<dyn Store> = Arc::new(Rig::new(1).store);
    let expected = Capabilities::default().with_hints().with_tokio_clock().with_groups();
    assert_eq!(store.capabilities(), expected.with_history().with_put_parked().with_purge());
    assert!(store.find::<MemoryStore>().is_some());
}

/// Everything that four producers and four watchers see, in the order they see it.
#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn history(seed: u64) -> Vec<String> {
    let (rig, events) = (Rig::new(seed), Arc::new(parking_lot::Mutex::new(Vec::new())));
    for fault in [Fault::Unavailable, Fault::LoseReply, Fault::Busy, Fault::Jitter(SECOND), Fault::Hang] {
        rig.faults.set_rate(Call::ALL, fault, 0.15);
    }
    rig.faults.set_hint_rate(HintFault::Lose, 0.2).set_hint_rate(HintFault::Repeat, 0.2);
    for task in 0..4 {
        let (rig, events, heard) = (rig.clone(), events.clone(), events.clone());
        let hear = move |hint| {
            heard.lock().push(format!("{task} {hint:?}"));
            std::future::ready(())
        };
        tokio::spawn(rig.store.watch(&rig.topic).for_each(hear));
        tokio::spawn(async move {
            for round in 0..30 {
                let replies =
                    timeout(SECOND, async { (rig.put([round, 99 + task]).await, rig.claim(2).await) }).await;
                events.lock().push(format!("{task} {replies:?}"));
            }
        });
    }
    for _ in 0..30 {
        tokio::time::sleep(SECOND).await;
        rig.faults.start_outage(Fault::Hang).end_outage();
    }
    events.lock().clone()
}

#[test]
fn a_seed_gives_one_history() {
    let first = history(5);
    assert!(first.len() > 200);
    assert!((0..3).all(|_| history(5) == first));
    assert!(history(6) != first);
}
