//! Any stored bytes can be inspected, cost bounded memory and work, and end up handled or parked.
//!
//! The input is a byte with the state's length, the state, and the body.

#![no_main]

use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use dq_memory::store::{Bytes, Put, Shelf, Stamp, When};
use dq_memory::{
    AnyTopic, Delivery, Id, MemoryStore, Message, Outcome, PageRequest, Queue, Raw, Settings, Store, Topic,
    Worker,
};

const TOPIC: Topic<Vec<u8>, Raw> = Topic::new("topic");
const ID: &str = "suspect";
const MAX_PAYLOAD: usize = 4096;
const MAX_DELIVERIES: u32 = 3;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&length, rest)) = input.split_first() else { return };
    let Some((state, body)) = rest.split_at_checked(length.into()) else { return };
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(check(Bytes::copy_from_slice(state), Bytes::copy_from_slice(body)));
});

async fn check(state: Bytes, body: Bytes) {
    let store = Arc::new(MemoryStore::starting_at(UNIX_EPOCH + Duration::from_secs(1_800_000_000)));
    let mut settings = Settings::default();
    settings.max_payload = Some(MAX_PAYLOAD);
    let queue = Queue::builder(store.clone()).settings(settings).seed(1).build().unwrap();
    let (topic, page) = (TOPIC.topic_name().unwrap(), PageRequest::default());
    let put = Put::new(Id::new(ID).unwrap(), Stamp(1), When::After(Duration::ZERO), body.clone());
    store.put(&topic, &[put.with_state(state)]).await.unwrap();

    let message = queue.get(&TOPIC, ID).await.unwrap().expect("it was stored");
    assert!(message.bytes().len() <= MAX_PAYLOAD.max(body.len()), "it unpacked beyond the limit");
    let payload = message.payload().ok();
    assert!(payload.is_some() || message.bytes() == body, "unreadable bytes are shown as they are");
    let listed = queue.list(&TOPIC, &page).await.unwrap().items;
    assert_eq!(Vec::from_iter(listed.iter().map(describe)), [describe(&message)]);

    let (worker, delivered) = start_worker(&queue).await;
    // Past the time for which an undecodable message waits for a newer instance.
    tokio::time::sleep(Duration::from_mins(1)).await;
    let (health, delivered) = (worker.health(), std::mem::take(&mut *delivered.lock().unwrap()));
    assert!(health.is_ok() && health.routes[0].running == 0, "{health:?}");
    assert!(delivered.len() <= MAX_DELIVERIES as usize);
    assert!(delivered.iter().all(|one| Some(one) == payload.as_ref()), "inspection and delivery differ");

    let parked = queue.parked(&TOPIC, &page).await.unwrap().items;
    let copies = store.list(&topic, Shelf::Parked, &page).await.unwrap().value.items;
    assert!(
        copies.len() == parked.len() && copies.iter().all(|copy| copy.body == body),
        "parking lost bytes"
    );
    let is_live = queue.get(&TOPIC, ID).await.unwrap().is_some();
    // A copy of a broadcast is discarded when its node is gone.
    let discarded = health.routes[0].discarded > 0;
    assert!(is_live || discarded || !delivered.is_empty() || !parked.is_empty(), "it vanished");

    queue.cancel(&TOPIC, ID).await.unwrap();
    let done = worker.health().routes[0].done;
    queue.send(&TOPIC, &b"ff".to_vec()).await.unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(worker.health().routes[0].done, done + 1, "the worker takes no more messages");
    assert!(worker.shutdown().await.is_clean());
}

/// The last byte of a payload chooses the handler's answer, so that each way of settling meets each state.
async fn start_worker(queue: &Queue) -> (Worker, Arc<Mutex<Vec<Vec<u8>>>>) {
    let delivered = Arc::new(Mutex::new(Vec::new()));
    let log = delivered.clone();
    let handler = move |delivery: Delivery<Vec<u8>>| async move {
        let mut log = log.lock().unwrap();
        log.push(delivery.to_vec());
        // A series may go on for ever, so the last delivery ends it.
        Ok(match delivery.last() {
            _ if log.len() >= MAX_DELIVERIES as usize => Outcome::finish(),
            Some(b'e') => return Err(std::io::Error::other("told to fail").into()),
            Some(b'r') => Outcome::renew_after(Duration::from_secs(1)),
            _ => Outcome::done(),
        })
    };
    let route = TOPIC.handle(handler).retries(1).undecodable_every(Duration::from_secs(10));
    let worker = queue.worker().route(route.undecodable_for(Duration::from_secs(15))).start().await.unwrap();
    (worker, delivered)
}

fn describe(message: &Message<Vec<u8>>) -> String {
    let progress = (message.attempt(), message.renewals(), message.segment(), message.last_error());
    let series = (message.schedule(), message.starting(), message.until(), message.jitter());
    format!("{:?}", (message, message.bytes(), message.headers(), message.expires_after(), series, progress))
}
