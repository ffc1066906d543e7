//! Two kinds of broadcast on two instances. A paid order reaches every listener of one instance, and a listener that
//! fails leaves the others alone. A price change reaches every instance.
//!
//! ```text
//! cargo run --example broadcast [-- STORE_URL]
//! ```

use std::time::Duration;

use anyhow::{Context, bail};
use dq_memory::{Channel, Delivery, HandlerResult, Queue, Worker};
use tokio::sync::mpsc::{self, UnboundedSender};

const PAID: Channel<u32> = Channel::new("broadcast.orders.paid");
const REPRICED: Channel<u32> = Channel::new("broadcast.products.repriced");

/// What was done, and on which instance.
type Deed = (&'static str, String);

async fn act(what: &'static str, event: Delivery<u32>, journal: UnboundedSender<Deed>) -> HandlerResult<()> {
    let instance = event.meta().node().name();
    println!("{instance}: {what} {}", *event);
    Ok(journal.send((what, instance.to_owned()))?)
}

async fn tell_analytics(_: Delivery<u32>) -> HandlerResult<()> {
    bail!("analytics is down")
}

async fn instance(queue: &Queue, name: &str, journal: &UnboundedSender<Deed>) -> dq_memory::Result<Worker> {
    let listener = |what| {
        let journal = journal.clone();
        move |event| act(what, event, journal)
    };
    queue
        .worker()
        .node(name)
        .route(
            PAID.listen(tell_analytics)
                .listen(listener("receipt for order"))
                .listen(listener("points for order")),
        )
        .route(REPRICED.listen(listener("cache dropped for product")))
        .start()
        .await
}

async fn run(queue: &Queue) -> anyhow::Result<(Vec<Deed>, u64)> {
    let (journal, mut done) = mpsc::unbounded_channel();
    let workers = [instance(queue, "web-1", &journal).await?, instance(queue, "web-2", &journal).await?];

    queue.broadcast(&PAID, &17).after(Duration::from_millis(200)).await?;
    queue.broadcast(&REPRICED, &905).after(Duration::from_millis(400)).everywhere().await?;

    let mut deeds = Vec::new();
    while deeds.len() < 4 {
        deeds.push(done.recv().await.context("the workers have stopped")?);
    }
    let mut failures = 0;
    for worker in workers {
        worker.shutdown().await;
        failures += worker.health().routes.iter().map(|route| route.listener_failures).sum::<u64>();
    }
    println!("listeners that failed: {failures}");
    Ok((deeds, failures))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    run(&dq_examples::queue_from_arguments().await?).await?;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_payment_reaches_one_instance_and_a_price_change_both() -> anyhow::Result<()> {
    let queue = Queue::new(dq_memory::MemoryStore::new());
    let (mut deeds, failures) = tokio::time::timeout(Duration::from_mins(1), run(&queue)).await??;
    deeds.sort();

    let chosen = deeds[2].1.as_str();
    let expected = [
        ("cache dropped for product", "web-1"),
        ("cache dropped for product", "web-2"),
        ("points for order", chosen),
        ("receipt for order", chosen),
    ];
    assert_eq!(deeds, expected.map(|(what, instance)| (what, instance.to_owned())));
    assert_eq!(failures, 1);
    Ok(())
}
