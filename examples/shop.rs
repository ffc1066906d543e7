//! An axum shop whose unpaid orders expire. The expiry is sent in the transaction that places the order and
//! cancelled in the one that pays it, so the queue and the tables never disagree.
//!
//! ```text
//! cargo run --example shop -- postgres://localhost/postgres
//! ```

mod serve;

use std::time::Duration;

use anyhow::Context;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use dq_postgres::sqlx::{self, PgPool};
use dq_postgres::{Delivery, HandlerResult, InTransaction, PostgresStore, Queue, Topic, Worker};

const EXPIRE: Topic<i64> = Topic::new("shop.orders.expire");

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS shop_orders (id bigserial PRIMARY KEY, status text NOT NULL DEFAULT 'unpaid');
    CREATE TABLE IF NOT EXISTS shop_payments (reference text PRIMARY KEY, order_id bigint NOT NULL);
";

#[derive(Clone)]
struct Shop {
    pool: PgPool,
    queue: Queue,
    time_to_pay: Duration,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let database =
        std::env::args().nth(1).context("give a Postgres URL, such as postgres://localhost/postgres")?;
    let shop = Shop::open(&database, Duration::from_secs(30)).await?;
    let (url, worker) = shop.start().await?;

    println!("Orders expire after {:?}. Try these, and stop with Ctrl-C:", shop.time_to_pay);
    println!("  curl -X POST {url}/orders");
    println!("  curl -X POST {url}/orders/1/payments/card-0001");
    println!("  curl {url}/orders/1");
    tokio::signal::ctrl_c().await?;
    worker.shutdown().await;
    Ok(())
}

impl Shop {
    async fn open(database: &str, time_to_pay: Duration) -> anyhow::Result<Self> {
        let pool = PgPool::connect(database).await?;
        sqlx::raw_sql(TABLES).execute(&pool).await?;
        let queue = Queue::new(PostgresStore::from_pool(pool.clone()).await?);
        Ok(Self { pool, queue, time_to_pay })
    }

    async fn start(&self) -> anyhow::Result<(String, Worker)> {
        let pool = self.pool.clone();
        let worker =
            self.queue.worker().route(EXPIRE.handle(move |order| expire(order, pool))).start().await?;
        let app = Router::new()
            .route("/orders", post(place))
            .route("/orders/{id}", get(status))
            .route("/orders/{id}/payments/{reference}", post(pay))
            .with_state(self.clone());
        Ok((serve::serve(app).await?, worker))
    }
}

async fn place(State(shop): State<Shop>) -> Result<Json<i64>, Refusal> {
    let mut tx = shop.pool.begin().await?;
    let id: i64 =
        sqlx::query_scalar("INSERT INTO shop_orders DEFAULT VALUES RETURNING id").fetch_one(&mut *tx).await?;
    shop.queue.send(&EXPIRE, &id).id(id).after(shop.time_to_pay).in_tx(&mut tx).await?;
    tx.commit().await?;
    Ok(Json(id))
}

/// Every early return drops the transaction, which brings the expiry back.
async fn pay(
    State(shop): State<Shop>,
    Path((id, reference)): Path<(i64, String)>,
) -> Result<&'static str, Refusal> {
    let mut tx = shop.pool.begin().await?;
    let paid =
        sqlx::query("UPDATE shop_orders SET status = 'paid' WHERE id = $1 AND status = 'unpaid'").bind(id);
    if paid.execute(&mut *tx).await?.rows_affected() == 0 {
        return Err(Refusal(StatusCode::CONFLICT, "no such order is waiting for payment"));
    }
    shop.queue.cancel(&EXPIRE, id).in_tx(&mut tx).await?;

    let payment = sqlx::query("INSERT INTO shop_payments VALUES ($1, $2) ON CONFLICT DO NOTHING");
    if payment.bind(reference).bind(id).execute(&mut *tx).await?.rows_affected() == 0 {
        return Err(Refusal(StatusCode::CONFLICT, "that payment has been used already"));
    }
    tx.commit().await?;
    Ok("paid")
}

async fn status(State(shop): State<Shop>, Path(id): Path<i64>) -> Result<String, Refusal> {
    let status = sqlx::query_scalar("SELECT status FROM shop_orders WHERE id = $1").bind(id);
    status.fetch_optional(&shop.pool).await?.ok_or(Refusal(StatusCode::NOT_FOUND, "no such order"))
}

/// The condition makes it safe to run twice, and to race with a payment at the last moment.
async fn expire(order: Delivery<i64>, pool: PgPool) -> HandlerResult<()> {
    let expired =
        sqlx::query("UPDATE shop_orders SET status = 'expired' WHERE id = $1 AND status = 'unpaid'");
    if expired.bind(*order).execute(&pool).await?.rows_affected() == 1 {
        println!("order {} expired", *order);
    }
    Ok(())
}

struct Refusal(StatusCode, &'static str);

impl<E: std::error::Error> From<E> for Refusal {
    fn from(error: E) -> Self {
        eprintln!("a request failed: {error}");
        Self(StatusCode::INTERNAL_SERVER_ERROR, "please try again")
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, self.1).into_response()
    }
}

#[tokio::test]
async fn an_order_expires_unless_its_payment_commits() -> anyhow::Result<()> {
    use dq_postgres::Rescheduled;

    let postgres = dq_harness::PostgresServer::start();
    let shop = Shop::open(&postgres.url(), Duration::from_hours(1)).await?;
    let (url, worker) = shop.start().await?;
    let http = reqwest::Client::builder().no_proxy().build()?;
    let post = |path: &str| http.post(format!("{url}{path}")).send();
    let status = async |id: i64| http.get(format!("{url}/orders/{id}")).send().await?.text().await;

    for id in [1, 2] {
        assert_eq!(post("/orders").await?.json::<i64>().await?, id);
    }
    assert_eq!(post("/orders/1/payments/card-1").await?.status(), StatusCode::OK);
    assert_eq!(post("/orders/2/payments/card-1").await?.status(), StatusCode::CONFLICT);

    // The hour passes: only the order whose payment was rolled back still has an expiry.
    let expire_now = |id: i64| shop.queue.reschedule(&EXPIRE, id).after(Duration::ZERO);
    assert_eq!(expire_now(1).await?, Rescheduled::NotFound);
    assert!(matches!(expire_now(2).await?, Rescheduled::Moved { .. }));
    dq_harness::eventually("order 2 has expired", || async { status(2).await.unwrap() == "expired" }).await;

    assert_eq!(status(1).await?, "paid");
    assert_eq!(post("/orders/2/payments/card-2").await?.status(), StatusCode::CONFLICT);
    assert!(worker.shutdown().await.is_clean());
    Ok(())
}
