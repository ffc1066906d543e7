//! A made-up shop, whose handlers only sleep and sometimes fail.

use std::time::Duration;

use anyhow::{anyhow, bail};
use dq_memory::{Channel, Delivery, HandlerResult, Outcome, Priority, Queue, Rate, ResultExt, Topic, Worker};
use serde_json::{Value, json};
use tokio::time::sleep;

const EXPIRE: Topic<Value> = Topic::new("orders.expire");
const REMIND: Topic<Value> = Topic::new("orders.remind");
const HOOKS: Topic<Value> = Topic::new("webhooks");
const MAIL: Topic<Value> = Topic::new("mail");
const REPORTS: Topic<Value> = Topic::new("reports");
const INVOICES: Topic<Value> = Topic::new("invoices.render");
const NEWSLETTER: Topic<Value> = Topic::new("newsletter");
const VIDEO: Topic<Value> = Topic::new("video.encode");
const PRICES: Channel<Value> = Channel::new("prices.changed");

const ENDPOINTS: [&str; 6] = ["accounting", "analytics", "carrier", "crm", "loyalty", "warehouse"];
const HOUR: Duration = Duration::from_hours(1);

async fn work(_: Delivery<Value>) -> HandlerResult<()> {
    sleep(Duration::from_millis(fastrand::u64(20..400))).await;
    Ok(())
}

async fn post(hook: Delivery<Value>) -> HandlerResult {
    sleep(Duration::from_millis(fastrand::u64(30..200))).await;
    match hook.meta().group().map(|group| group.as_str()) {
        Some("crm") => bail!("POST crm.example: 503 Service Unavailable"),
        Some("carrier") if fastrand::u8(..20) == 0 => Ok(Outcome::throttle_group(Duration::from_secs(15))),
        _ if fastrand::u8(..25) == 0 => bail!("the connection was reset"),
        _ => Ok(Outcome::done()),
    }
}

async fn deliver(mail: Delivery<Value>) -> HandlerResult<()> {
    match mail["order"].as_u64().unwrap_or_default() % 40 {
        0..3 => bail!("smtp: 452 the mailbox is full"),
        3 => Err(anyhow!("smtp: 550 no such mailbox")).permanent(),
        _ => work(mail).await,
    }
}

async fn encode(_: Delivery<Value>) -> HandlerResult<()> {
    sleep(HOUR).await;
    Ok(())
}

/// Starts the workers, and stores what the shop would have gathered by now.
pub(crate) async fn open(queue: &Queue) -> anyhow::Result<Vec<Worker>> {
    let mut workers = Vec::new();
    for (name, region) in [("web-1", "eu"), ("web-2", "eu"), ("web-3", "us")] {
        let worker = queue.worker().node(name).label("region", region).heartbeat(Duration::from_secs(2));
        let hooks =
            HOOKS.handle(post).ordered().group_rate(Rate::per_second(10)).retry_after(Duration::from_secs(2));
        let worker = worker
            .routes([EXPIRE, REMIND, REPORTS, NEWSLETTER].map(|topic| topic.handle(work).history(HOUR)))
            .route(hooks.concurrency(8).history(HOUR))
            .route(MAIL.handle(deliver).retries(1).retry_after(Duration::from_secs(1)).history(HOUR))
            .route(VIDEO.handle(encode).concurrency(1))
            .route(PRICES.listen(work));
        workers.push(worker.start().await?);
    }
    queue.pause(&NEWSLETTER).await?;
    queue.pause_group(&HOOKS, "loyalty").await?;
    queue.limit(&HOOKS).group("analytics").rate(Rate::per_second(50)).await?;
    for (name, schedule) in [
        ("heartbeat", "@every 10s"),
        ("stock", "*/5 * * * *"),
        ("sales", "CRON_TZ=Europe/Paris 0 3 * * *"),
        ("payroll", "0 18 LW * *"),
    ] {
        queue.repeat(&REPORTS, name, schedule.parse()?, &json!({ "report": name })).await?;
    }

    let (now, mut sends) = (queue.now().await?, Vec::new());
    for n in 0..4000 {
        // Orders come in waves.
        let share = fastrand::f64();
        let delay = HOUR.mul_f64(share + 0.04 * (share * 19.0).sin().abs() * share.sqrt());
        sends.push(queue.send(&EXPIRE, &order(n)).id(format_args!("order-{n}")).after(delay));
        let retry =
            queue.send(&HOOKS, &order(n)).group(ENDPOINTS[n as usize % 6]).id(format_args!("due-{n}"));
        sends.push(retry.after(HOUR.mul_f64((share * share + fastrand::f64()) / 1.9)));
        let reminder = queue.send(&REMIND, &order(n)).id(format_args!("order-{n}"));
        sends.push(reminder.after(HOUR.mul_f64(700.0 * share.powi(3))).segments([
            Duration::ZERO,
            HOUR,
            HOUR * 24,
        ]));
    }
    for n in 0..240 {
        sends.push(queue.send(&MAIL, &order(n)).id(format_args!("receipt-{n}")).header("locale", "en"));
        let (invoice, issue) =
            (queue.send(&INVOICES, &order(n)), queue.send(&NEWSLETTER, &json!({ "reader": n })));
        sends.push(invoice.id(format_args!("invoice-{n}")).at(now - HOUR / 3 + HOUR / 200 * n));
        sends.push(issue.id(format_args!("issue-{n}")).priority(Priority::Low));
    }
    for n in 0..7 {
        let clip = queue.send(&VIDEO, &json!({ "clip": n })).id(format_args!("clip-{n}"));
        sends.push(clip.at(now - HOUR / 10 + HOUR / 100 * n));
    }
    sends.push(
        queue
            .send(&MAIL, &json!({ "code": 271_828 }))
            .id("login-code")
            .at(now - HOUR)
            .expires_after(HOUR / 12),
    );
    queue.send_all(sends).await.into_result()?;
    queue.broadcast(&PRICES, &json!({ "sale": "ends" })).id("sale-ends").everywhere().after(HOUR * 9).await?;
    Ok(workers)
}

fn order(number: u32) -> Value {
    json!({ "order": number, "cents": 500 + number * 731 % 9000, "items": [{ "sku": format!("A-{}", number % 97) }] })
}

/// Takes orders for ever, at a rate that rises and falls.
pub(crate) async fn trade(queue: &Queue) -> anyhow::Result<()> {
    for n in 4000.. {
        let (id, endpoint) = (format!("order-{n}"), ENDPOINTS[fastrand::usize(..ENDPOINTS.len())]);
        let mut sends = vec![
            queue.send(&EXPIRE, &order(n)).id(&id).after(Duration::from_secs(fastrand::u64(1..300))),
            queue.send(&HOOKS, &order(n)).id(&id).group(endpoint).header("event", "order.placed"),
        ];
        if n % 3 == 0 {
            sends.push(queue.send(&MAIL, &order(n)).id(format_args!("receipt-{n}")).priority(Priority::High));
        }
        queue.send_all(sends).await.into_result()?;
        sleep(Duration::from_secs_f64(0.09 + 0.06 * (f64::from(n) / 40.0).sin())).await;
    }
    Ok(())
}
