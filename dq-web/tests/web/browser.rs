//! An operator's day in headless Chromium.

use std::time::Duration;

use axum::Router;
use dq_core::{Queue, Raw, Store, Topic};
use dq_harness::{ChromeDriver, eventually, unique_name};
use dq_postgres::PostgresStore;
use dq_redis::RedisStore;
use dq_testkit::{Call, Fault, Faults, FaultyStore};
use dq_web::Dashboard;
use fantoccini::actions::{InputSource, KeyAction, KeyActions};
use fantoccini::key::Key;
use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::site::{FULL, HOUR, obey, tokens};

const ODD: Topic<String, Raw> = Topic::new("../<b>a/b%2F");
const ODD_ID: &str = "<img src=x onerror=alert(1)>";

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn on_redis_under_a_prefix() {
    let store = RedisStore::builder(dq_harness::redis_url()).namespace(unique_name("web")).connect().await;
    operate(store.unwrap(), "/admin/queue").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn on_postgres() {
    let store =
        PostgresStore::builder(dq_harness::postgres_url()).namespace(unique_name("web")).connect().await;
    operate(store.unwrap(), "").await;
}

async fn operate(store: impl Store + Clone, prefix: &str) {
    let (queue, faulty) = (Queue::new(store.clone()), FaultyStore::new(store, 0));
    let faults = faulty.faults();
    let router = Dashboard::new(Queue::new(faulty), tokens()).router().unwrap();
    let app = if prefix.is_empty() { router } else { Router::new().nest_service(prefix, router) };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let base = format!("http://{}{prefix}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());

    let worker = queue.worker().route(ODD.handle(obey).retries(0).history(HOUR)).start().await.unwrap();
    for id in 0..3 {
        queue.send(&ODD, &"fail <i>no stock</i>".into()).id(id).group("g/..").await.unwrap();
    }
    queue.repeat(&ODD, "nightly", "0 3 1 1 *".parse().unwrap(), &"ok".into()).await.unwrap();
    eventually("they are parked", || async { queue.stats(&ODD).await.unwrap().parked == 3 }).await;
    worker.shutdown().await;

    let driver = ChromeDriver::start();
    let tab = Tab::open(&driver).await;
    log_in(&tab, &base, prefix).await;
    send_by_keyboard(&tab, &queue).await;
    go_from_the_timeline_to_a_cancel(&tab, &queue).await;
    replay_by_cause(&tab, &queue).await;
    fit_a_phone_in_both_themes(&tab).await;
    refresh_without_disturbing(&tab, &queue).await;
    outlast_an_outage(&tab, &faults).await;
    search_to_the_end(&tab, &queue, &faults).await;
    tab.click("Log out").await;
    tab.shows("Log in").await;
    tab.0.close().await.unwrap();
}

async fn log_in(tab: &Tab, base: &str, prefix: &str) {
    tab.0.goto(base).await.unwrap();
    tab.shows("Log in").await;
    tab.press(&format!("wrong{}", Key::Enter)).await;
    tab.shows("the token is wrong").await;
    tab.0.goto(&format!("{base}?token={FULL}")).await.unwrap();
    tab.shows("3 parked").await;
    assert_eq!(tab.0.current_url().await.unwrap().as_str(), format!("{base}/topics"));
    let cookie = tab.0.get_all_cookies().await.unwrap().remove(0);
    assert_eq!(cookie.path(), Some(if prefix.is_empty() { "/" } else { prefix }));
    tab.click("../<b>a/b%2F").await;
    tab.shows("Coming up").await;
}

async fn send_by_keyboard(tab: &Tab, queue: &Queue) {
    tab.tab_to("Send").await;
    tab.press(&Key::Enter).await;
    tab.shows("Send a message").await;
    tab.until("document.activeElement.name == 'payload'").await;
    tab.press(&format!("{{\"n\":12345678901234567890}}{0}30{0}{ODD_ID}{1}", Key::Tab, Key::Enter)).await;
    tab.shows("30 needs a unit").await;
    tab.run("document.querySelector('[name=when]').value += 'm'").await;
    tab.press(&Key::Enter).await;
    tab.shows("\"n\": 12345678901234567890").await;
    assert!(queue.get(&ODD, ODD_ID).await.unwrap().is_some());
    assert_eq!(
        tab.run("return [document.querySelector('main img, main b'), location.search.includes('notice')]")
            .await,
        json!([null, false])
    );
}

async fn go_from_the_timeline_to_a_cancel(tab: &Tab, queue: &Queue) {
    tab.click("Overview").await;
    tab.shows("1 message in the next hour").await;
    tab.0.find(Locator::Css(".bars a")).await.unwrap().click().await.unwrap();
    tab.shows("Show any time").await;
    tab.0.back().await.unwrap();
    tab.shows("Coming up").await;
    tab.0.forward().await.unwrap();
    tab.click("Cancel…").await;
    tab.shows("Cancel 1 message?").await;
    assert!(queue.get(&ODD, ODD_ID).await.unwrap().is_some());
    tab.click("Cancel 1 message").await;
    tab.shows("1 message cancelled").await;
    assert_eq!(queue.stats(&ODD).await.unwrap().waiting, 1);
    tab.click("Back to the topic").await;
}

async fn replay_by_cause(tab: &Tab, queue: &Queue) {
    tab.click("Parked 3").await;
    tab.shows("<i>no stock</i>").await;
    tab.click("Replay…").await;
    tab.click("Replay 3 messages").await;
    tab.shows("3 messages replayed").await;
    assert_eq!(queue.stats(&ODD).await.unwrap().parked, 0);
    tab.click("Back to the topic").await;
    tab.shows("Nothing is parked").await;
}

async fn fit_a_phone_in_both_themes(tab: &Tab) {
    let background =
        async || tab.run("return getComputedStyle(document.documentElement).backgroundColor").await;
    tab.click("Theme: auto").await;
    let light = background().await;
    tab.click("Theme: light").await;
    tab.click("Local time").await;
    tab.emulate(
        "setDeviceMetricsOverride",
        json!({ "width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": false }),
    )
    .await;
    for (name, words) in [
        ("Messages 4", "All:"),
        ("0", "the topic has no worker"),
        ("Groups", "g/.."),
        ("History", "no stock"),
        ("Overview", "No worker is live"),
        ("Series", "03:00"),
    ] {
        tab.click(name).await;
        tab.shows(words).await;
        assert_eq!(tab.run("return document.documentElement.scrollWidth <= 360").await, true, "{name}");
        assert_ne!(background().await, light, "{name}");
    }
    tab.emulate("clearDeviceMetricsOverride", json!({})).await;
    tab.click("UTC").await;
    tab.shows("12:00").await;
}

async fn refresh_without_disturbing(tab: &Tab, queue: &Queue) {
    tab.click("Topics").await;
    tab.shows("Done a second").await;
    tab.press("/half typed").await;
    queue.pause(&ODD).await.unwrap();
    tab.until("document.querySelector('#topics').innerText.includes('paused')").await;
    assert_eq!(tab.run("return document.activeElement.value").await, "half typed");

    tab.tab_to("../<b>a/b%2F").await;
    queue.pause(&Topic::<u8>::new("newcomer")).await.unwrap();
    tab.shows("Held").await;
    assert_eq!(tab.run("return document.querySelectorAll('#topics tbody tr').length").await, 1);
    tab.press("/").await;
    tab.shows("newcomer").await;
}

async fn outlast_an_outage(tab: &Tab, faults: &Faults) {
    faults.start_outage(Fault::Refused);
    tab.shows("Not up to date").await;
    tab.shows("newcomer").await;
    faults.end_outage().start_outage(Fault::Unavailable);
    tab.click("newcomer").await;
    tab.shows("The store does not answer").await;
    faults.end_outage();
    tab.shows("Coming up").await;
}

/// The store is so slow that each page of the search reads only 50 messages.
async fn search_to_the_end(tab: &Tab, queue: &Queue, faults: &Faults) {
    let topic = Topic::<u32>::new("newcomer");
    let send = |n| queue.send(&topic, &n).id(format_args!("id-{n}-")).after(HOUR * n);
    queue.send_all((1..=300).map(send)).await.into_result().unwrap();
    faults.set_rate(Call::List, Fault::Delay(Duration::from_millis(110)), 1.0);
    tab.click("Messages 300").await;
    tab.shows("id-1-").await;
    tab.press(&format!("/id-290{}", Key::Enter)).await;
    tab.click("Go on searching").await;
    tab.shows("id-290-").await;
}

struct Tab(Client);

impl Tab {
    /// In Tokyo, where 03:00 UTC is noon.
    async fn open(driver: &ChromeDriver) -> Self {
        let arguments =
            [ChromeDriver::browser_arguments(), vec!["--window-size=1280,900", "--lang=en-US"]].concat();
        let capabilities = [("goog:chromeOptions".to_owned(), json!({ "args": arguments }))];
        let mut builder = ClientBuilder::new(HttpConnector::new());
        let tab = Self(
            builder.capabilities(capabilities.into_iter().collect()).connect(&driver.url()).await.unwrap(),
        );
        tab.emulate("setTimezoneOverride", json!({ "timezoneId": "Asia/Tokyo" })).await;
        tab
    }

    async fn emulate(&self, what: &str, params: Value) {
        self.0
            .issue_cmd(DevTools(json!({ "cmd": format!("Emulation.{what}"), "params": params })))
            .await
            .unwrap();
    }

    async fn run(&self, script: &str) -> Value {
        self.0.execute(script, Vec::new()).await.unwrap()
    }

    /// A page may be loading meanwhile, so an error counts as "not yet".
    async fn until(&self, condition: &str) {
        let script = format!("return document.readyState == 'complete' && Boolean({condition})");
        let holds = async {
            while !self.0.execute(&script, Vec::new()).await.is_ok_and(|value| value == true) {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        if tokio::time::timeout(Duration::from_secs(60), holds).await.is_err() {
            panic!(
                "not {condition} in {}",
                self.run("return location + '\\n' + document.body.innerText").await
            );
        }
    }

    async fn shows(&self, words: &str) {
        self.until(&format!("document.body.innerText.includes({})", json!(words))).await;
    }

    async fn click(&self, label: &str) {
        let path = format!("//*[(self::a or self::button) and normalize-space() = '{label}']");
        self.until(&format!("document.evaluate({}, document).iterateNext()", json!(path))).await;
        self.0.find(Locator::XPath(&path)).await.unwrap().click().await.unwrap();
    }

    async fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|value| [KeyAction::Down { value }, KeyAction::Up { value }]);
        self.0.perform_actions(strokes.fold(KeyActions::new("keys".into()), KeyActions::then)).await.unwrap();
    }

    async fn tab_to(&self, label: &str) {
        for _ in 0..30 {
            self.press(&Key::Tab).await;
            if self.run("return document.activeElement.innerText").await == label {
                return;
            }
        }
        panic!("the keyboard does not reach {label}");
    }
}

/// A command of Chromium's own protocol.
#[derive(Debug)]
struct DevTools(Value);

impl fantoccini::wd::WebDriverCompatibleCommand for DevTools {
    fn endpoint(&self, base: &url::Url, session: Option<&str>) -> Result<url::Url, url::ParseError> {
        base.join(&format!("session/{}/goog/cdp/execute", session.unwrap_or_default()))
    }

    fn method_and_body(&self, _: &url::Url) -> (axum::http::Method, Option<String>) {
        (axum::http::Method::POST, Some(self.0.to_string()))
    }
}
