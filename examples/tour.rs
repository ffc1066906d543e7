//! Most of the API on one page, on Redis. It leaves a nudge, a reminder and a nightly report waiting there.
//!
//! ```text
//! cargo run --example tour -- redis://localhost
//! ```

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use dq_redis::{Channel, Delivery, Failure, HandlerResult, Outcome, Queue, RedisStore, RoundRobin, Topic};
use serde::{Deserialize, Serialize};

const EXPIRE: Topic<Order> = Topic::new("orders.expire"); // Topic::named(text)? at run time
const NUDGE: Topic<User> = Topic::new("users.nudge");
const REMIND: Topic<Visit> = Topic::new("visits.remind");
const REPORT: Topic<Report> = Topic::new("reports");
const PAID: Channel<Order> = Channel::new("orders.paid");

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tour(&std::env::args().nth(1).context("give a Redis URL, such as redis://localhost")?).await
}

async fn tour(url: &str) -> anyhow::Result<()> {
    let (shop, order, user) = (Arc::new(Shop), Order { id: 17 }, User { id: 4 });
    let visit = Visit { start: SystemTime::now() + Duration::from_hours(72) };
    let report = Report { about: "sales".into() };

    let queue = Queue::new(RedisStore::connect(url).await?);

    queue.send(&EXPIRE, &order).id(order.id).after(Duration::from_mins(30)).await?; // or .at(time)
    queue.send(&NUDGE, &user).segments([1, 5, 20].map(Duration::from_secs)).await?;
    queue.send(&REMIND, &visit).segments_before(visit.start, [24, 1].map(Duration::from_hours)).await?;
    queue.broadcast(&PAID, &order).after(Duration::from_secs(3)).await?;
    queue.repeat(&REPORT, "nightly", "CRON_TZ=Asia/Shanghai 0 3 * * *".parse()?, &report).await?;
    queue.cancel(&EXPIRE, order.id).await?; // with Postgres also .in_tx(&mut tx).await?

    let worker = queue
        .worker()
        .route(EXPIRE.handle(move |order| expire(order, shop)).concurrency(64).retries(5).on_final(alert))
        .route(PAID.listen(send_receipt).listen(award_points))
        .balancer(RoundRobin::default())
        .start()
        .await?;

    println!("the broadcast is due in 3 s");
    tokio::time::sleep(Duration::from_secs(3)).await;
    worker.idle().await;
    worker.shutdown().await;
    Ok(())
}

async fn expire(order: Delivery<Order>, shop: Arc<Shop>) -> HandlerResult {
    if shop.payment_pending(&order).await? {
        return Ok(Outcome::renew());
    }
    shop.close(&order).await?;
    Ok(Outcome::done())
}

async fn alert(order: Delivery<Order>, failure: Failure) -> HandlerResult<()> {
    eprintln!("order {} could not be closed: {failure}", order.id);
    Ok(())
}

async fn send_receipt(order: Delivery<Order>) -> HandlerResult<()> {
    println!("receipt sent for order {}", order.id);
    Ok(())
}

async fn award_points(order: Delivery<Order>) -> HandlerResult<()> {
    println!("points awarded for order {}", order.id);
    Ok(())
}

#[derive(Serialize, Deserialize)]
struct Order {
    id: u64,
}

#[derive(Serialize, Deserialize)]
struct User {
    id: u64,
}

#[derive(Serialize, Deserialize)]
struct Visit {
    start: SystemTime,
}

#[derive(Serialize, Deserialize)]
struct Report {
    about: String,
}

/// Stands for the application's database and its payment provider.
struct Shop;

impl Shop {
    async fn payment_pending(&self, order: &Order) -> anyhow::Result<bool> {
        println!("no payment is under way for order {}", order.id);
        Ok(false)
    }

    async fn close(&self, order: &Order) -> anyhow::Result<()> {
        println!("order {} closed", order.id);
        Ok(())
    }
}

#[tokio::test]
async fn the_broadcast_runs_and_the_rest_waits() -> anyhow::Result<()> {
    use dq_redis::{AnyTopic, PageRequest};

    let redis = dq_harness::RedisServer::start();
    tour(&redis.url()).await?;

    let queue = Queue::new(RedisStore::connect(redis.url()).await?);
    let topics = [EXPIRE.topic_name(), PAID.topic_name(), NUDGE.topic_name(), REMIND.topic_name()];
    for (topic, left) in topics.into_iter().zip([0, 0, 1, 1]) {
        let topic = topic?;
        assert_eq!(queue.list(&topic, &PageRequest::default()).await?.items.len(), left, "{topic}");
    }
    let nightly = queue.get(&REPORT, "nightly").await?.context("the series is stored")?;
    assert_eq!(nightly.schedule(), Some(&"CRON_TZ=Asia/Shanghai 0 3 * * *".parse()?));
    Ok(())
}
