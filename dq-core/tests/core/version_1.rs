//! What stored bytes of format version 1 make a worker do. Users' stores hold such bytes, so these tests never change.

use dq_core::store::{Action, Claim, ParkedCopy, Put, Settlement, Shelf, Stamp, Token, When};

use crate::rig::*;

const HOUR: u64 = 3_600_000;
/// The state's field for a planned time of [`start_time`].
const PLANNED_AT_THE_START: &[u8] = b"\x01\x06\x80\xe8\x96\xd6\x8d\x37";

fn jobs() -> TopicName {
    "jobs".parse().unwrap()
}

/// Stores a record that is due this many milliseconds into the test.
async fn stored(id: &str, due: u64, body: &'static [u8], state: &[&[u8]]) -> Rig {
    let rig = Rig::new();
    let put =
        Put::new(id.parse().unwrap(), Stamp(0xabc), When::At((start_time() + ms(due)).into()), body.into());
    rig.store.put(&jobs(), &[put.with_state(state.concat().into())]).await.unwrap();
    rig
}

async fn parked(key: &str, body: &'static [u8], state: &[&[u8]]) -> Rig {
    let rig = stored(key, 0, body, &[]).await;
    rig.store.claim(&jobs(), &Claim::new("n".parse().unwrap(), Token(1), 1, DAY)).await.unwrap();
    let copy = ParkedCopy::new(key.parse().unwrap(), Stamp(1), state.concat().into());
    let park = Settlement::new(key.parse().unwrap(), Token(1), Action::Remove).with_park(copy);
    rig.store.settle(&jobs(), &[park]).await.unwrap();
    rig
}

async fn work_until(rig: &Rig, millis: u64) {
    let worker = rig.start(rig.route()).await;
    rig.until(millis).await;
    worker.shutdown().await;
}

fn segments(rig: &Rig) -> Vec<(u64, usize)> {
    rig.each(|run| (run.at, run.meta.segment().unwrap().index))
}

#[tokio::test(start_paused = true)]
async fn a_compressed_retry_with_a_header() {
    let body = b"\x01\x01\x03\x01a1\x06\x02\x01\x28\x00\x1fx\x01\x00\x0e\x60xxxxxx";
    let rig =
        stored("m", 3000, body, &[b"\x01", PLANNED_AT_THE_START, b"\x03\x01\x01\x04\x01\x02\x05\x01\x01"])
            .await;
    work_until(&rig, HOUR).await;
    let [Run { at, payload, meta }] = &rig.runs()[..] else { panic!("{:?}", rig.runs()) };
    assert_eq!((*at, payload, meta.headers().get("a")), (3000, &"x".repeat(40), Some("1")));
    assert_eq!((meta.planned(), meta.attempt(), meta.renewals()), (start_time(), 3, 2));
    rig.assert_empty().await;
}

#[tokio::test(start_paused = true)]
async fn offsets_of_1_5_and_20_seconds_at_the_second() {
    let rig =
        stored("m", 5000, b"\x01\x02\x07\xe8\x07\x88\x27\xa0\x9c\x01\x00ok", &[b"\x01\x02\x01\x01"]).await;
    work_until(&rig, HOUR).await;
    assert_eq!(segments(&rig), [(5000, 1), (20_000, 2)]);
}

#[tokio::test(start_paused = true)]
async fn leads_of_20_5_and_1_seconds_at_the_second() {
    let rig =
        stored("m", 5000, b"\x01\x03\x07\xa0\x9c\x01\x88\x27\xe8\x07\x00ok", &[b"\x01\x02\x01\x01"]).await;
    work_until(&rig, HOUR).await;
    assert_eq!(segments(&rig), [(5000, 1), (9000, 2)]);
}

#[tokio::test(start_paused = true)]
async fn a_series_in_a_time_zone_that_keeps_failing() {
    let rig = stored("series", HOUR, b"\x01\x04\x1fCRON_TZ=Asia/Shanghai 0 9 * * *\x00fail", &[]).await;
    let _worker = rig.start(rig.route().retries(0)).await;
    rig.until(48 * HOUR).await;
    assert_eq!(rig.times(), [HOUR, 25 * HOUR]);
    assert_eq!(
        Vec::from_iter(rig.parked().await.iter().map(|copy| copy.key.as_str())),
        ["series-01000c12dcdc127e"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_period_counts_from_the_planned_time() {
    let rig = stored("m", 10_000, b"\x01\x04\x0a@every 90s\x00ok", &[b"\x01", PLANNED_AT_THE_START]).await;
    work_until(&rig, 200_000).await;
    assert_eq!(rig.times(), [10_000, 90_000, 180_000]);
}

#[tokio::test(start_paused = true)]
async fn a_message_that_was_given_up_on() {
    let rig = stored("m", 0, b"\x01\x00ok", &[b"\x01\x09\x02\x03\x00\x06\x04boom"]).await;
    work_until(&rig, HOUR).await;
    assert_eq!((rig.runs().len(), rig.parked().await[0].failure.to_string()), (0, "permanent: boom".into()));
}

#[tokio::test(start_paused = true)]
async fn a_parked_segment_comes_back_alone() {
    let state: [&[u8]; 3] = [b"\x01", PLANNED_AT_THE_START, b"\x02\x01\x01\x09\x02\x01\x00\x0d\x00\x0b\x01m"];
    let rig = parked("key", b"\x01\x02\x07\xe8\x07\x88\x27\xa0\x9c\x01\x00ok", &state).await;
    rig.until(700).await;
    assert_eq!(rig.queue.replay(&JOBS, "key").await.unwrap().requeued().unwrap(), "key");
    work_until(&rig, HOUR).await;
    assert_eq!(segments(&rig), [(700, 1)]);
    assert_eq!(rig.each(|run| (run.meta.id().to_string(), run.meta.planned())), [("m".into(), start_time())]);
}

#[tokio::test(start_paused = true)]
async fn a_broadcast_to_every_worker_keeps_newer_fields_in_its_copies() {
    let rig = stored("m", 1000, b"\x01\x05\x00\x00hang", &[b"\x01\x63\x02hi"]).await;
    let workers = [rig.start(rig.listener()).await, rig.start(rig.listener()).await];
    rig.until(2000).await;
    let records = rig.store.list(&jobs(), Shelf::Live, &PageRequest::default()).await.unwrap().value.items;
    let copy = records.iter().find(|record| record.id != "m").unwrap();
    assert!(
        workers.iter().any(|worker| copy.id.as_str() == format!("0000000000000abc#{}", worker.node().id()))
    );
    assert!(records.len() == 2 && copy.state.ends_with(b"\x63\x02hi"));
    assert_eq!(rig.each(|run| run.meta.id().to_string()), ["m", "m"]);
}

#[tokio::test(start_paused = true)]
async fn the_copy_of_a_worker_that_is_gone() {
    let rig =
        stored("0000000000000abc#gone", 0, b"\x01\x05\x00\x00ok", &[b"\x01\x0b\x01m\x0c\x04gone"]).await;
    let worker = rig.start(rig.listener()).await;
    worker.idle().await;
    assert_eq!((rig.runs().len(), counts(&worker).discarded), (0, 1));
}

#[test]
fn sticky_keys_keep_their_nodes() {
    let nodes = ["a", "b", "c"].map(Node::new);
    let owners = (0..16).map(|key| {
        let pick =
            Sticky::by_id().pick(&Candidate::new("t", &key.to_string()), &Cluster::new(&nodes[0], &nodes));
        nodes.iter().find(|&node| pick == Pick::from(node)).unwrap().name()
    });
    assert_eq!(String::from_iter(owners), "baabbbcaacabcbac");
}

#[tokio::test(start_paused = true)]
async fn a_newer_message_is_parked_whole_and_replayed_whole() {
    let rig = stored("m", 0, b"\x7fnewer body", &[b"\x7fnewer state"]).await;
    let worker = rig.start(rig.route()).await;
    rig.until(HOUR).await;
    assert_eq!((counts(&worker).undecodable, rig.reasons().await), (30, vec![Reason::Undecodable]));
    worker.shutdown().await;

    assert_eq!(rig.queue.replay_all(&JOBS).await.unwrap().done, 1);
    let record = rig.store.get(&jobs(), Shelf::Live, &"m".parse().unwrap()).await.unwrap().value.unwrap();
    assert_eq!(
        [&record.body[..], &record.state],
        [&b"\x7fnewer body"[..], b"\x01\x12\x00\x0f\x0c\x7fnewer state"]
    );
}

#[tokio::test(start_paused = true)]
async fn what_a_newer_release_parked_is_left_for_it_to_replay() {
    let rig = parked("key", b"\x01\x00ok", &[b"\x7fnewer state"]).await;
    assert_says(rig.queue.replay(&JOBS, "key").await, &["format version 127"]);
    assert_eq!(rig.queue.replay_all(&JOBS).await.unwrap().skipped, 1);
    assert_eq!((rig.live().await, rig.parked().await.len()), (0, 1));
}
