//! What pages cost the store.

use std::time::Duration;

use dq_memory::TopicName;
use dq_testkit::{Call, Fault};
use futures::future::join_all;
use tokio::time::{Instant, sleep};

use crate::site::*;

const REFRESH: Duration = Duration::from_secs(2);

async fn calls_with(tabs: u32, address: &str) -> u64 {
    let site = Site::new();
    site.fill(10).await;
    let tab = async |number| {
        sleep(REFRESH * number / tabs).await;
        for _ in 0..30 {
            site.get(address).await.is(200);
            sleep(REFRESH).await;
        }
    };
    join_all((0..tabs).map(tab)).await;
    let calls = site.faults.count(Call::ALL);
    sleep(HOUR).await;
    assert_eq!(site.faults.count(Call::ALL), calls, "it went on with nobody looking");
    calls
}

#[tokio::test(start_paused = true)]
async fn many_tabs_cost_no_more_than_one() {
    for address in ["topics", "topic?topic=jobs", "groups?topic=jobs", "message?topic=jobs&id=1"] {
        let (one, many) = (calls_with(1, address).await, calls_with(20, address).await);
        assert!(one >= 30 && many <= one, "{address}: {one} calls for one tab, and {many} for twenty");
    }
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_topics_are_read_in_the_background() {
    let site = Site::new();
    for number in 0..10_000 {
        site.queue.pause(&TopicName::new(format!("a{number:04}")).unwrap()).await.unwrap();
    }
    site.send("late", "ok").await.unwrap();
    site.faults.set_rate(Call::Stats, Fault::Delay(Duration::from_millis(2)), 1.0);
    let start = Instant::now();
    site.get("topics").await.says("There are at least");
    assert!(start.elapsed() <= Duration::from_millis(200));

    sleep(Duration::from_secs(30)).await;
    let page = site.get("topics").await.says("1 to 50 of 10,001").lacks("at least");
    assert_eq!(page.targets("data-key")[..2], ["jobs", "a0000"]);
    assert_eq!(site.get(&page.target(&["skip="])).await.targets("data-key")[0], "a0049");
    assert_eq!(site.faults.count(Call::Stats), 10_001);
}

#[tokio::test(start_paused = true)]
async fn a_search_that_runs_out_of_time_says_so_and_goes_on() {
    let site = Site::new();
    site.fill(6000).await;
    site.faults.set_rate(Call::List, Fault::Delay(Duration::from_millis(40)), 1.0);
    let start = Instant::now();
    let page = site
        .get("messages?topic=jobs&prefix=599")
        .await
        .says("At least 1: the search has not come to the end");
    assert!(start.elapsed() <= Duration::from_millis(200));
    let (mut page, mut found) = (page, String::new());
    while page.text.contains("go-on") {
        page = site.get(&page.target(&["after="])).await;
        found += &page.words();
    }
    assert!((5990..6000).all(|id| found.contains(&format!("{id} "))), "{found}");
    // A whole id needs no search.
    assert!(site.get("messages?topic=jobs&prefix=5999").await.text.contains("id=5999"));
}

#[tokio::test(start_paused = true)]
async fn pages_of_a_list_give_each_message_once() {
    let site = Site::new();
    site.fill(3000).await;
    let (mut next, mut ids) = (Some("messages?topic=jobs&status=waiting&prefix=2".to_owned()), Vec::new());
    while let Some(address) = next {
        let links = site.get(&address).await.targets("href");
        let found =
            Vec::from_iter(links.iter().filter_map(|link| link.strip_prefix("message?topic=jobs&id=")));
        assert!(found.len() < 100);
        ids.extend(found.into_iter().map(String::from));
        next = links.into_iter().find(|link| link.contains("after="));
    }
    assert_eq!(ids, Vec::from_iter((0..3000).map(|n| n.to_string()).filter(|id| id.starts_with('2'))));
}
