//! What the pages show.

use std::collections::BTreeSet;
use std::time::Duration;

use dq_memory::{Rate, Raw, Topic};
use dq_testkit::Fault;
use tokio::time::sleep;

use crate::site::*;

/// Every page that links lead to from `start`.
async fn crawl(site: &Site, start: &str) -> Vec<Answer> {
    let (mut seen, mut to_visit, mut pages) = (BTreeSet::new(), vec![start.to_owned()], Vec::new());
    while let Some(address) = to_visit.pop() {
        let page = site.get(&address).await.is(200);
        let links = page.targets("href").into_iter().filter(|link| !link.starts_with(['#', 'a']));
        to_visit.extend(links.filter(|link| seen.insert(link.clone())));
        pages.push(page);
    }
    pages
}

#[tokio::test(start_paused = true)]
async fn the_overview_puts_trouble_first() {
    let site = Site::new();
    site.get("topics").await.says("No topics yet");
    let topic = |name| Topic::<String, Raw>::named(name).unwrap();
    let routes = ["a-fine", "b-paused", "c-parked"].map(|name| topic(name).handle(obey).retries(0));
    let _worker = site.queue.worker().routes(routes).start().await.unwrap();
    site.queue.pause(&topic("b-paused")).await.unwrap();
    for (name, payload, hours) in
        [("a-fine", "", 1), ("c-parked", "fail x", 0), ("d-alone", "", 1), ("e-late", "", 0)]
    {
        site.queue.send(&topic(name), &payload.into()).after(HOUR * hours).await.unwrap();
    }
    sleep(Duration::from_secs(10)).await;

    let page = site.get("topics").await.says("e-late overdue 10 s no worker").says("c-parked 1 parked");
    let order = page.targets("data-key");
    assert_eq!(order, ["e-late", "d-alone", "c-parked", "b-paused", "a-fine"]);
    assert_eq!(site.get(&page.target(&["no-worker"])).await.targets("data-key"), order[..2]);
    assert_eq!(site.get("topics?name=+PA").await.targets("data-key"), order[2..4]);
    site.get("topics?name=zzz").await.says("No topic matches");
}

#[tokio::test(start_paused = true)]
async fn each_bar_of_the_timeline_leads_to_its_messages() {
    let site = Site::new();
    for (id, seconds) in [30, 30, 59, 1800, 40_000, 40_001, 2_000_000, 9_000_000].into_iter().enumerate() {
        site.send(id, "ok").after(Duration::from_secs(seconds)).await.unwrap();
    }
    for (horizon, count) in [("minute", 3), ("hour", 4), ("day", 6), ("month", 7)] {
        let page = site.get(&format!("topic?topic=jobs&ahead={horizon}")).await;
        let page = page.says(&format!("{count} messages in the next {horizon}"));
        let mut listed = Vec::new();
        for bar in page.targets("href").iter().filter(|link| link.contains("from=")) {
            listed.extend(
                site.get(bar).await.targets("href").into_iter().filter(|link| link.starts_with("message?")),
            );
        }
        assert_eq!(
            listed,
            Vec::from_iter((0..count).map(|id| format!("message?topic=jobs&id={id}"))),
            "{horizon}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_topic_tells_its_workers_its_limits_and_why_it_is_late() {
    let site = Site::new();
    let route = JOBS.handle(obey).ordered().group_rate(Rate::per_second(5)).concurrency(4);
    let _worker = site.queue.worker().node("web-1").route(route).start().await.unwrap();
    site.send("stuck", "hang on").group("g").await.unwrap();
    site.send("behind", "ok").group("g").await.unwrap();
    sleep(Duration::from_secs(20)).await;

    let page =
        site.get("topic?topic=jobs").await.says("behind fell due").says("another of its group comes first");
    page.says("web-1 1 of 4")
        .says("stuck 20 s")
        .says("each group in order 5/s per group")
        .says("1 at once, 5/s");
    site.get("message?topic=jobs&id=stuck").await.says("Running on web-1");
    site.get("message?topic=jobs&id=behind").await.says("Due, and not started: another of its group");
}

#[tokio::test(start_paused = true)]
async fn a_message_shows_what_is_coming_and_what_became_of_it() {
    let site = Site::new();
    site.send("steps", "ok")
        .segments([Duration::ZERO, HOUR, HOUR * 2, HOUR * 3])
        .header("k", "v")
        .await
        .unwrap();
    site.send("bad", "fail no stock").await.unwrap();
    site.queue.repeat(&JOBS, "daily", "@daily".parse().unwrap(), &"ok".into()).await.unwrap();
    let _worker = site.work().await;

    let steps = site
        .get("message?topic=jobs&id=steps")
        .await
        .says("segment 2 of 4")
        .says("Headers k v")
        .says("1 done");
    assert_eq!(
        steps
            .text
            .split("id=\"upcoming\"")
            .nth(1)
            .unwrap()
            .split("</dd>")
            .next()
            .unwrap()
            .matches("<time")
            .count(),
        2
    );
    site.get("message?topic=jobs&id=daily").await.says("Later occurrences").says("and more");
    assert_eq!(
        site.get("series?topic=jobs").await.says("@daily").lacks("id=steps").text.matches("<time").count(),
        3
    );

    let gone =
        site.get("message?topic=jobs&id=bad").await.says("Its history ends with parked").says("no stock");
    let copy = site.get(&gone.target(&["parked?", "prefix"])).await.target(&["key="]);
    site.get(&copy).await.says("Parked as retries-exhausted").says("fail no stock");
    site.get("history?topic=jobs").await.says("kept for 60 min").says("parked no stock");
}

#[tokio::test(start_paused = true)]
async fn a_search_finds_by_each_condition() {
    let site = Site::new();
    site.send("a1", "ok").after(HOUR).group("g").await.unwrap();
    site.send("a2", "ok").header("tenant", "e=u").await.unwrap();
    site.send("b", "fail timed out").await.unwrap();
    let worker = site.queue.worker().route(
        JOBS.handle(async |job| obey(job).await.map(|()| dq_memory::Outcome::renew_after(HOUR)))
            .retry_after(HOUR),
    );
    worker.start().await.unwrap().idle().await;
    for (query, expected) in [
        ("prefix=a&group=&header=", &["a1", "a2"][..]),
        ("prefix=a2", &["a2"]),
        ("group=g", &["a1"]),
        ("header=tenant%3De%3Du", &["a2"]),
        ("error=timed&status=waiting", &["b"]),
        ("status=running", &[]),
    ] {
        let links = site.get(&format!("messages?topic=jobs&{query}")).await.is(200).targets("href");
        let ids = links
            .iter()
            .filter_map(|link| link.strip_prefix("message?topic=jobs&id="))
            .filter(|id| *id != "a");
        assert_eq!(Vec::from_iter(ids), expected, "{query}");
    }
    for (query, cause) in
        [("status=late", "not one of"), ("header=k", "NAME=VALUE"), ("from=x", "invalid from")]
    {
        site.get(&format!("messages?topic=jobs&{query}")).await.is(400).says(cause);
    }
    site.get("messages").await.is(400).says("`topic` is missing");
}

#[tokio::test(start_paused = true)]
async fn names_and_contents_stay_text_on_every_page() {
    for name in ["<script>alert(1)</script>", "..", "//evil.example/%2e?a=b&c", "\" onclick=\"alert(1)"] {
        let (site, topic) = (
            Site::with(tokens(), |dashboard| dashboard.title(name)),
            Topic::<String, Raw>::named(name).unwrap(),
        );
        let send = |id: &str, payload: &str| {
            site.queue.send(&topic, &format!("{payload} {name}")).id(id).header(name, name)
        };
        send(&format!("{name}-failed"), "fail").group(name).await.unwrap();
        send(name, "hang").group(name).await.unwrap();
        let worker = site
            .queue
            .worker()
            .node(name)
            .label(name, name)
            .route(topic.handle(obey).retries(0).history(HOUR));
        let _worker = worker.start().await.unwrap();
        sleep(Duration::from_secs(10)).await;

        let pages = crawl(&site, "topics").await;
        assert!(
            pages
                .iter()
                .any(|page| page.words().contains(&format!("Payload {} bytes hang {name}", name.len() + 5)))
        );
        assert!(pages.len() > 30, "{}", pages.len());
        for page in pages {
            let page = page.lacks("<script>").lacks("\" onclick");
            for link in page.targets("href").into_iter().chain(page.targets("action")) {
                let path = link.split('?').next().unwrap();
                assert!(
                    path.starts_with("assets/") || path.chars().all(|c| c.is_ascii_lowercase() || c == '#'),
                    "{link}"
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_the_application_hides_is_nowhere() {
    let site = Site::with(tokens(), |dashboard| {
        dashboard
            .show_payload(|topic, bytes| format!("{} bytes of {topic}", bytes.len()))
            .show_header(|_, name, value| (name != "card").then(|| value.into()))
            .show_error(|_, _| "an error".into())
    });
    let secret = |id, payload| site.send(id, payload).header("card", "secret").header("tenant", "eu");
    secret("parked", "fail secret").await.unwrap();
    site.work().await.shutdown().await;
    secret("retried", "fail secret").await.unwrap();
    site.queue.repeat(&JOBS, "series", "@daily".parse().unwrap(), &"secret".into()).await.unwrap();
    site.queue.worker().route(JOBS.handle(obey).retry_after(HOUR)).start().await.unwrap().idle().await;
    site.post(
        "api/topics/jobs/messages",
        r#"{"id": "bytes", "payload_base64": "/3NlY3JldA==", "after": "1h"}"#,
    )
    .await
    .is(200);
    let unreadable = r#"{"export":1,"kind":"message","id":"newer","due_ms":4102444800000,"payload":"secret","envelope":"Yw==","stamp":"0000000000000001"}"#;
    site.queue.import(&JOBS, vec![unreadable.parse().unwrap()]).await.unwrap().remove(0).unwrap();

    let pages =
        Vec::from_iter(crawl(&site, "topics").await.into_iter().map(|page| page.lacks("secret").words()));
    for shown in ["11 bytes of jobs", "an error", "tenant eu", "(hidden)"] {
        assert!(pages.iter().any(|page| page.contains(shown)), "{shown}");
    }
    for id in ["retried", "bytes", "newer"] {
        site.get(&format!("api/topics/jobs/messages/{id}")).await.is(200).lacks("secret").lacks("base64");
    }
    for page in ["messages", "parked", "cancel"] {
        for guess in ["error=sec", "header=card%3Dsecret"] {
            site.get(&format!("{page}?topic=jobs&{guess}")).await.is(403);
        }
        site.get(&format!("{page}?topic=jobs&header=tenant%3Deu")).await.is(200);
    }
}

#[tokio::test(start_paused = true)]
async fn empty_pages_help_and_a_store_that_is_down_is_explained() {
    let site = Site::new();
    let pages = [
        ("topic", "No worker is live"),
        ("messages", "No messages"),
        ("parked", "Nothing is parked"),
        ("series", "No series"),
        ("groups", "No groups"),
        ("history", "keeps no history"),
        ("topics", "No topics yet"),
    ];
    site.faults.start_outage(Fault::Hang);
    site.get("topics").await.is(200).says("still being read");
    for (page, _) in pages {
        site.get(&format!("{page}?topic=jobs")).await.is(503).says("The store does not answer");
    }
    site.faults.end_outage();
    sleep(Duration::from_secs(10)).await;
    for (page, help) in pages {
        site.get(&format!("{page}?topic=jobs")).await.is(200).says(help);
    }
    assert!(site.queue.topics(&Default::default()).await.unwrap().items.is_empty(), "looking made a topic");
}
