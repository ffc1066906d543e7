//! The dashboard in an axum application, on a shop that has every kind of message and of trouble.

#[path = "../serve.rs"]
mod serve;
mod shop;

use std::io::IsTerminal;

use dq_memory::{MemoryStore, Queue};
use dq_web::{Access, Dashboard, Role};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let queue = Queue::new(MemoryStore::new());
    let _workers = shop::open(&queue).await?;

    let token = dq_web::random_token()?;
    let dashboard = Dashboard::new(queue.clone(), Access::token(&token, Role::Full)).title("demo shop");
    let app = axum::Router::new().nest_service("/queue", dashboard.router()?);

    let url = format!("{}/queue/?token={token}", serve::serve(app).await?);
    println!("The dashboard is at {url}");
    if std::io::stdout().is_terminal() && open::that_detached(&url).is_err() {
        println!("Open it in a browser.");
    }
    shop::trade(&queue).await
}

#[tokio::test(start_paused = true)]
async fn the_shop_has_every_kind_of_trouble() -> anyhow::Result<()> {
    use dq_memory::{Blocked, TopicName};

    let queue = Queue::new(MemoryStore::new());
    let _workers = shop::open(&queue).await?;
    assert!(tokio::time::timeout(std::time::Duration::from_secs(20), shop::trade(&queue)).await.is_err());

    for (topic, id, why) in [
        ("invoices.render", "invoice-0", Blocked::NoWorker),
        ("newsletter", "issue-0", Blocked::TopicPaused),
        ("video.encode", "clip-5", Blocked::WorkersFull),
    ] {
        assert_eq!(queue.blocked(&TopicName::new(topic)?, id).await?, Some(why));
    }
    assert!(queue.stats(&TopicName::new("mail")?).await?.parked.get() > 0);
    Ok(())
}
