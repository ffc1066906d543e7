//! Five orders expire unless they are paid: one is paid in time, and one fails at first and is retried.
//!
//! ```text
//! cargo run -p dq-examples                                    # in memory
//! cargo run -p dq-examples -- redis://localhost
//! cargo run -p dq-examples -- postgres://localhost/postgres
//! ```

use std::time::Duration;

use anyhow::{Context, bail};
use dq_memory::{Delivery, HandlerResult, Queue, Topic};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

#[derive(Serialize, Deserialize)]
struct Order {
    id: u32,
    item: String,
}

const EXPIRE: Topic<Order> = Topic::new("quickstart.orders.expire");
const ITEMS: [&str; 5] = ["kettle", "lamp", "chair", "bicycle", "teapot"];
const PAID_IN_TIME: u32 = 2;
const FAILS_AT_FIRST: u32 = 3;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    run(&dq_examples::queue_from_arguments().await?).await?;
    Ok(())
}

/// An order that has expired, and the attempt that closed it.
type Closed = (u32, u32);

async fn expire(order: Delivery<Order>, closed: mpsc::Sender<Closed>) -> HandlerResult<()> {
    let (id, item) = (order.id, &order.item);
    let (attempt, late) = (order.meta().attempt(), order.meta().lateness());

    if id == FAILS_AT_FIRST && attempt == 1 {
        println!("failed     order {id} ({item}), {late:.1?} late: it will be retried");
        bail!("the warehouse did not answer");
    }
    println!("expired    order {id} ({item}), {late:.1?} late, on attempt {attempt}");
    Ok(closed.send((id, attempt)).await?)
}

async fn run(queue: &Queue) -> anyhow::Result<Vec<Closed>> {
    let (closed, mut closings) = mpsc::channel(ITEMS.len());
    let route = EXPIRE.handle(move |order| expire(order, closed)).retry_after(Duration::from_millis(600));

    for (id, item) in (1..).zip(ITEMS) {
        let time_to_pay = Duration::from_millis(400) * id;
        queue.send(&EXPIRE, &Order { id, item: item.into() }).id(id).after(time_to_pay).await?;
        println!("placed     order {id} ({item}), to be paid within {time_to_pay:?}");
    }
    queue.cancel(&EXPIRE, PAID_IN_TIME).await?;
    println!("cancelled  the expiry of order {PAID_IN_TIME}: it was paid");

    let worker = queue.worker().route(route).start().await?;
    let mut expired = Vec::new();
    while expired.len() < ITEMS.len() - 1 {
        expired.push(closings.recv().await.context("the worker has stopped")?);
    }
    worker.shutdown().await;
    Ok(expired)
}

#[cfg(test)]
mod tests {
    use dq_examples::connect;
    use dq_harness::{postgres_url, redis_url, unique_name};
    use dq_memory::{MemoryStore, PageRequest};

    use super::*;

    async fn unpaid_orders_expire(queue: Queue) {
        let mut expired = tokio::time::timeout(Duration::from_mins(1), run(&queue)).await.unwrap().unwrap();
        expired.sort();
        assert_eq!(expired, [(1, 1), (3, 2), (4, 1), (5, 1)]);
        assert!(queue.list(&EXPIRE, &PageRequest::default()).await.unwrap().items.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn in_memory() {
        unpaid_orders_expire(Queue::new(MemoryStore::new())).await;
    }

    #[tokio::test]
    async fn on_redis() {
        unpaid_orders_expire(connect(&redis_url(), &unique_name("quickstart")).await.unwrap()).await;
    }

    #[tokio::test]
    async fn on_postgres() {
        unpaid_orders_expire(connect(&postgres_url(), &unique_name("quickstart")).await.unwrap()).await;
    }

    #[tokio::test]
    async fn another_kind_of_url_is_refused_without_being_shown() {
        let error = connect("mysql://root:secret@localhost", "dq").await.unwrap_err().to_string();
        assert!(error.contains("redis://") && !error.contains("secret"), "{error}");
    }
}
