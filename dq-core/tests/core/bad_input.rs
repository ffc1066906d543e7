//! Every limit: what is just within it works, and what is beyond it is refused by name and stores nothing.

use std::collections::BTreeMap;

use crate::rig::*;

async fn assert_refused(rig: &Rig, send: SendBuilder, words: &[&str]) {
    assert_says(send.await, words);
    assert!(rig.queue.topics(&PageRequest::default()).await.unwrap().items.is_empty());
}

#[tokio::test(start_paused = true)]
async fn ids() {
    let rig = Rig::new();
    let with_id = |id: &str| rig.queue.send(&JOBS, &String::new()).id(id);
    assert_refused(&rig, with_id(""), &["id", "1 to 512"]).await;
    assert_refused(&rig, with_id(&"é".repeat(257)), &["id", "514 bytes", "512"]).await;
    assert_refused(&rig, with_id("a\0b"), &["id", "control character"]).await;
    assert_says(rig.queue.cancel(&JOBS, "a\nb").await, &["id", "control character"]);
    assert_says(rig.queue.get(&JOBS, "").await, &["id"]);
    with_id(&"é".repeat(256)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn topics() {
    let rig = Rig::new();
    for (name, cause) in
        [("", "1 to 200"), ("a{b", "'{'"), ("a}b", "'}'"), ("a#b", "'#'"), ("a\tb", "control")]
    {
        let topic = Topic::<u8>::new(name);
        assert_refused(&rig, rig.queue.send(&topic, &1), &["topic", cause]).await;
        assert_says(
            rig.queue.worker().route(topic.handle(async |_| Ok(()))).start().await,
            &["topic", cause],
        );
    }
    assert_says(Topic::<u8>::named("x".repeat(201)), &["topic", "200"]);
    rig.queue.send(&Topic::<u8>::named("x".repeat(200)).unwrap(), &1).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn reserved_topics_are_neither_listed_nor_reachable() {
    let rig = Rig::new();
    let reserved = TopicName::stored("jobs#1").unwrap();
    rig.store.set_paused(&reserved, true).await.unwrap();
    rig.send("a").await.unwrap();
    assert_eq!(rig.queue.topics(&PageRequest::default()).await.unwrap().items, ["jobs"]);
    assert_says(rig.queue.resume(&reserved).await, &["topic", "'#'"]);
    assert_says(rig.queue.cancel(&reserved, "a").await, &["topic", "'#'"]);
    assert_says(Topic::<u8>::named(&reserved), &["topic", "'#'"]);
}

#[test]
fn namespaces() {
    assert_says(store::Namespace::new("x".repeat(49)), &["namespace", "48"]);
    assert_says(store::Namespace::new("Shop"), &["namespace", "a-z"]);
    store::Namespace::new("a-z_09".repeat(8)).unwrap();
}

#[tokio::test(start_paused = true)]
async fn headers() {
    let rig = Rig::new();
    assert_refused(&rig, rig.send("a").header("k", "v".repeat(16 << 10)), &["invalid header:", "16 KiB"])
        .await;
    assert_refused(&rig, rig.send("a").header("", "v"), &["invalid header:", "empty"]).await;
    rig.send("a").header("k", "v".repeat((16 << 10) - 1)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn payloads() {
    let rig = Rig::new();
    let too_large = "x".repeat((1 << 20) + 1);
    assert_refused(&rig, rig.queue.send(&JOBS, &too_large), &["payload", "max_payload", "1048576"]).await;
    let tuple_keys = BTreeMap::from([((1, 2), 3)]);
    let topic = Topic::<BTreeMap<(u8, u8), u8>>::new("jobs");
    assert_refused(&rig, rig.queue.send(&topic, &tuple_keys), &["cannot encode", "key must be a string"])
        .await;
    rig.queue.send(&JOBS, &"x".repeat(1 << 20)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_payload_limit_holds_after_decompression() {
    let rig = Rig::new();
    let lavish = Queue::builder(rig.store.clone()).max_payload(2 << 20).compression(Compression::Lz4);
    lavish.build().unwrap().send(&JOBS, &"x".repeat(2 << 20)).await.unwrap();
    let _worker = rig.start(rig.route()).await;
    rig.until(3_600_000).await;
    assert!(rig.runs().is_empty());
    assert!(rig.parked().await[0].failure.to_string().contains("max_payload"));
}

#[tokio::test(start_paused = true)]
async fn segments() {
    let rig = Rig::new();
    assert_refused(&rig, rig.send("a").segments([]), &["segments", "empty"]).await;
    assert_refused(&rig, rig.send("a").segments((0..).map(secs)), &["segments", "1000"]).await;
    assert_refused(
        &rig,
        rig.send("a").segments([secs(1), Duration::MAX]),
        &["invalid segments:", "year 9999"],
    )
    .await;
    assert_refused(&rig, rig.send("a").after(DAY).segments_before(start_time(), [DAY]), &["segments_before"])
        .await;
    assert_refused(&rig, rig.send("a").segments_before(start_time(), []), &["invalid segments_before:"])
        .await;
    rig.send("a").segments((0..1000).map(secs)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn due_times() {
    let rig = Rig::new();
    let year_10000 = UNIX_EPOCH + secs(253_402_300_800);
    assert_refused(&rig, rig.send("a").at(year_10000), &["invalid at:", "year 9999"]).await;
    assert_refused(&rig, rig.send("a").after(Duration::MAX), &["invalid after:", "year 9999"]).await;
    let due = rig.send("a").at(year_10000 - ms(1)).await.unwrap().due;
    assert_says(rig.queue.reschedule(&JOBS, "a").after(DAY * 366 * 8000).await, &["year 9999"]);
    assert_eq!((due, rig.get("a").await.unwrap().due()), (year_10000 - ms(1), due));
}

#[tokio::test(start_paused = true)]
async fn settings_and_routes() {
    let rig = Rig::new();
    let worker = || rig.queue.worker().route(rig.route());
    assert_says(rig.queue.worker().start().await, &["route", "none"]);
    assert_says(worker().route(rig.route()).start().await, &["jobs", "two routes"]);
    assert_says(worker().route(rig.listener()).start().await, &["jobs", "two routes"]);
    assert_says(worker().concurrency(0).start().await, &["concurrency", "limit"]);
    assert_says(worker().lease(Duration::ZERO).start().await, &["lease", "limit"]);
    assert_says(worker().max_deliveries(0).start().await, &["max_deliveries", "limit"]);
    assert_says(worker().poll_interval(secs(6)).start().await, &["poll_interval", "5s"]);
    assert_says(worker().node("a\nb").start().await, &["node", "control character"]);
    assert_says(Queue::builder(MemoryStore::new()).store_timeout(Duration::ZERO).build(), &["store_timeout"]);
    assert!(rig.queue.nodes(&JOBS).await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_worker_cannot_overrule_its_queue() {
    let rig = Rig::new();
    let start = |queue: &Queue, text: &str| {
        queue.worker().route(rig.route()).settings(toml::from_str(text).unwrap()).start()
    };
    for (text, name) in [
        ("max_payload = 9", "invalid max_payload"),
        ("store_timeout = '9s'", "invalid store_timeout"),
        ("compression = 'lz4'", "invalid compression"),
        ("topics.jobs.compression = 'lz4'", "\"jobs\""),
    ] {
        assert_says(start(&rig.queue, text).await, &[name, "set it on the queue"]);
        let agreeing =
            Queue::builder(rig.store.clone()).settings(toml::from_str(text).unwrap()).build().unwrap();
        start(&agreeing, text).await.unwrap().shutdown().await;
    }
    let defaults = "max_payload = 1048576\nstore_timeout = '5s'\ncompression = 'none'";
    start(&rig.queue, defaults).await.unwrap().shutdown().await;
}

#[tokio::test(start_paused = true)]
async fn a_codec_that_fails_or_panics_gives_an_error_with_its_cause() {
    struct Panicky;
    impl Codec<u8> for Panicky {
        fn encode(_: &u8) -> Result<Vec<u8>, BoxError> {
            panic!("no bytes")
        }
        fn decode(_: &[u8]) -> Result<u8, BoxError> {
            panic!("no number")
        }
    }
    let (rig, topic) = (Rig::new(), Topic::<u8, Panicky>::new("jobs"));
    assert_refused(&rig, rig.queue.send(&topic, &1), &["cannot encode", "the codec panicked: no bytes"])
        .await;
    let error = rig.queue.send(&topic, &1).await.unwrap_err();
    assert!(matches!(error, Error::Encode(cause) if cause.to_string() == "the codec panicked: no bytes"));

    rig.send("a").await.unwrap();
    assert_says(
        rig.queue.get(&topic, "a").await.unwrap().unwrap().payload(),
        &["cannot decode", "no number"],
    );
    let error = rig.queue.get(&Topic::<u8>::new("jobs"), "a").await.unwrap().unwrap().payload().unwrap_err();
    assert!(matches!(error, Error::Decode(cause) if cause.is::<serde_json::Error>()));
}

#[tokio::test(start_paused = true)]
async fn the_largest_settings_cause_no_panic() {
    let rig = Rig::new();
    let worker = rig.queue.worker().route(rig.route()).timeout(Duration::MAX).grace(Duration::MAX);
    let worker = worker.retries(u32::MAX).retry_after(Duration::MAX).renew_after(Duration::MAX);
    let worker = worker.start().await.unwrap();
    rig.send("fail").await.unwrap();
    rig.send("renew").await.unwrap();
    rig.until(60_000).await;
    assert!(worker.shutdown().await.is_clean());
    assert_eq!((rig.runs().len(), rig.live().await), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn awkward_bytes_return_unchanged() {
    let rig = Rig::new();
    const BYTES: Topic<Vec<u8>, Raw> = Topic::new("jobs");
    let (sender, mut received) = tokio::sync::mpsc::unbounded_channel();
    let _worker =
        rig.start(BYTES.handle(move |job| async move { Ok(sender.send(job.into_payload())?) })).await;
    for payload in [vec![], vec![0], vec![0xff, 0xfe], (0..=255).collect()] {
        rig.queue.send(&BYTES, &payload).await.unwrap();
        assert_eq!(received.recv().await.unwrap(), payload);
    }
}

#[tokio::test(start_paused = true)]
async fn awkward_error_text_is_cut_and_recorded() {
    let rig = Rig::new();
    let route = JOBS.handle(async |_| Err::<(), _>(anyhow!("\0{}", "é".repeat(1 << 20))));
    let worker = rig.start(route.retries(0)).await;
    rig.send("a").await.unwrap();
    worker.idle().await;
    assert_eq!(rig.parked().await.remove(0).failure.error.unwrap(), format!("\0{}", "é".repeat(2047)));
}

#[tokio::test(start_paused = true)]
async fn an_error_that_panics_when_it_is_shown_is_still_one_failure() {
    #[derive(Debug)]
    struct Unspeakable;
    impl std::fmt::Display for Unspeakable {
        fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            panic!("no words")
        }
    }
    async fn fail(_: Delivery<String>) -> HandlerResult<()> {
        Err(anyhow::Error::msg(Unspeakable))
    }

    let with_final = JOBS.handle(fail).retries(0).on_final(|delivery, _| fail(delivery));
    for (route, parked) in [(Route::from(NEWS.listen(fail)), 0), (with_final.into(), 1)] {
        let rig = Rig::new();
        let worker = rig.start(route).await;
        rig.send("ok").await.unwrap();
        rig.until(1000).await;
        assert_eq!((rig.live().await, counts(&worker).parked), (0, parked));
    }
}
