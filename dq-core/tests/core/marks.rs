//! The low-water mark, against a store that makes the worst of it.

use crate::rig::*;
use crate::tampered::Tricks;

async fn marked_worker(rig: &Rig, route: HandlerRoute<String>) -> (Worker, Faults, Arc<Mutex<Tricks>>) {
    let (store, tricks) = rig.tampered_store(Tricks { obeys_marks: true, ..Tricks::default() });
    let store = FaultyStore::new(store, 1);
    let faults = store.faults();
    let worker = start(&Queue::new(store), route).await;
    rig.until(100).await;
    (worker, faults, tricks)
}

#[tokio::test(start_paused = true)]
async fn each_claim_starts_where_the_last_one_stopped() {
    let rig = Rig::new();
    let (_worker, _, tricks) = marked_worker(&rig, rig.route().concurrency(1)).await;
    for (id, delay) in [("a", 100), ("b", 200), ("c", 200)] {
        rig.send(id).after(ms(delay)).await.unwrap();
    }
    rig.until(900).await;
    assert_eq!(rig.times(), [200, 300, 300]);
    assert_eq!(tricks.lock().marks.last().copied(), Some((start_time() + ms(300)).into()));
}

#[tokio::test(start_paused = true)]
async fn a_hint_that_arrives_during_a_claim_lowers_the_mark_after_it() {
    let rig = Rig::new();
    let (_worker, faults, _) = marked_worker(&rig, rig.route()).await;
    faults.script(Call::Claim, Fault::DelayReply(ms(10)), 1);
    rig.send("first").await.unwrap();
    rig.until(105).await;
    rig.send("old").at(start_time() - DAY).await.unwrap();
    rig.until(2000).await;
    assert_eq!(rig.times_of("old"), [110]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_claim_leaves_the_mark_where_it_was() {
    let rig = Rig::new();
    let (_worker, faults, _) = marked_worker(&rig, rig.route()).await;
    faults.script(Call::Claim, Fault::Unavailable, 1);
    rig.send("old").at(start_time() - DAY).await.unwrap();
    rig.until(2000).await;
    assert_eq!(rig.times(), [120]);
}

#[tokio::test(start_paused = true)]
async fn the_safety_poll_lowers_the_mark_after_a_lost_hint() {
    let rig = Rig::new();
    let (_worker, faults, _) = marked_worker(&rig, rig.route()).await;
    faults.set_hint_rate(HintFault::Lose, 1.0);
    rig.send("old").at(start_time() - DAY).await.unwrap();
    rig.until(2000).await;
    assert_eq!(rig.times(), [1000]);
}

#[tokio::test(start_paused = true)]
async fn the_safety_poll_finds_an_ended_lease_below_the_mark() {
    let rig = Rig::new();
    let (_worker, faults, _) = marked_worker(&rig, rig.route().lease(ms(1500))).await;
    faults.script(Call::Claim, Fault::LoseReply, 1);
    rig.send("unseen").await.unwrap();
    rig.send("later").after(ms(500)).await.unwrap();
    rig.until(3000).await;
    let [ran_at] = rig.times_of("unseen")[..] else { panic!("{:?}", rig.runs()) };
    assert!((1600..=2000).contains(&ran_at), "{ran_at}");
}

#[tokio::test(start_paused = true)]
async fn the_tiebreak_comes_back_until_a_hint_names_its_due_time() {
    let rig = Rig::new();
    let (_worker, _, tricks) = marked_worker(&rig, rig.route().concurrency(1)).await;
    let at_once = |name: u32| rig.send(&format!("takes 10 {name}")).at(start_time());
    tricks.lock().tiebreaks.clear();
    rig.queue.send_all((0..4).map(at_once)).await.into_result().unwrap();
    rig.until(125).await;
    at_once(4).await.unwrap();
    rig.until(145).await;
    assert_eq!(tricks.lock().tiebreaks, [0, 1, 2, 0, 1]);
}
