//! A producer or worker process: the only part of the benchmark that uses dq, and only through its public API.

use std::ops::Range;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Result, ensure};
use dq_core::{Delivery, HandlerResult, Queue, SendBuilder, Topic, Worker};
use dq_memory::MemoryStore;
use dq_postgres::PostgresStore;
use dq_redis::RedisStore;
use futures::future::try_join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::protocol::{Report, Request, Sent, Setup, TOPIC, unix_millis};
use crate::server::Kind;

const BENCH: Topic<Payload> = Topic::new(TOPIC);
const PRODUCERS: usize = 64;
const BULK: usize = 1000;

#[derive(Serialize, Deserialize)]
struct Payload {
    id: usize,
    /// In Unix milliseconds.
    due: u64,
    pad: String,
}

struct Log {
    /// By message number; NaN until it is handled.
    late: Vec<f32>,
    handled: usize,
    duplicates: usize,
}

static LOG: Mutex<Log> = Mutex::new(Log { late: Vec::new(), handled: 0, duplicates: 0 });

async fn note_the_time(message: Delivery<Payload>) -> HandlerResult<()> {
    let now = unix_millis();
    let log = &mut *LOG.lock();
    match log.late.get_mut(message.id) {
        Some(late) if late.is_nan() => {
            *late = (now - message.due as f64) as f32;
            log.handled += 1;
        }
        _ => log.duplicates += 1,
    }
    Ok(())
}

pub(crate) async fn serve(setup: Setup) -> Result<()> {
    let builder = match Kind::of(&setup.url)? {
        Kind::Memory => Queue::builder(MemoryStore::new()),
        Kind::Redis => {
            Queue::builder(RedisStore::builder(&setup.url).namespace(&setup.namespace).connect().await?)
        }
        Kind::Postgres => {
            Queue::builder(PostgresStore::builder(&setup.url).namespace(&setup.namespace).connect().await?)
        }
    };
    let queue = builder.settings(serde_json::from_value(setup.settings.into())?).build()?;
    let mut worker = None;
    println!("{{}}");
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        println!("{}", answer(&queue, &mut worker, serde_json::from_str(&line)?).await?);
    }
    Ok(())
}

/// One line of JSON.
async fn answer(queue: &Queue, worker: &mut Option<Worker>, request: Request) -> Result<String> {
    let start = Instant::now();
    let sent = match request {
        Request::Enqueue { n, delay_ms, secs } => {
            produce(queue, move |queue, first| async move {
                let mut sent = 0;
                for id in (first..n).step_by(PRODUCERS).take_while(|_| start.elapsed().as_secs_f64() < secs) {
                    message(&queue, id, unix_millis() as u64 + delay_ms).await?;
                    sent += 1;
                }
                Ok(sent)
            })
            .await?
        }
        Request::Bulk { n, delay_ms, secs, named } => {
            let mut sent = 0;
            while sent < n && start.elapsed().as_secs_f64() < secs {
                let due = unix_millis() as u64 + delay_ms;
                let one = |id| if named { message(queue, id, due).id(id) } else { message(queue, id, due) };
                sent += send_all(queue, sent..n.min(sent + BULK), one).await?;
            }
            sent
        }
        Request::Paced { n, rate, batch, seed, secs } => paced(queue, n, rate, batch, seed, secs).await?,
        Request::Cancel { ids } => {
            for id in &ids {
                ensure!(queue.cancel(&BENCH, id).await?.was_found(), "message {id} was not there to cancel");
            }
            ids.len()
        }
        Request::Work { n, idle_topics } => {
            LOG.lock().late = vec![f32::NAN; n];
            let idle: Result<Vec<_>, _> =
                (0..idle_topics).map(|n| Topic::<Payload>::named(format!("idle-{n}"))).collect();
            let routes: Vec<_> =
                idle?.iter().chain([&BENCH]).map(|topic| topic.handle(note_the_time)).collect();
            *worker = Some(queue.worker().routes(routes).start().await?);
            return Ok(Value::Null.to_string());
        }
        Request::Handled => return Ok(LOG.lock().handled.to_string()),
        Request::Report => return Ok(serde_json::to_string(&report(worker.as_ref()))?),
        Request::Unacked => {
            let stats = queue.stats_up_to(&BENCH, 1).await?;
            return Ok((stats.due.get() + stats.running.get() + stats.parked.get() > 0).to_string());
        }
    };
    Ok(json!(Sent { sent, secs: start.elapsed().as_secs_f64() }).to_string())
}

fn report(worker: Option<&Worker>) -> Report {
    let log = LOG.lock();
    let late = (0..).zip(log.late.iter().copied()).filter(|(_, late)| !late.is_nan()).collect();
    let error = worker.and_then(|worker| worker.health().routes.into_iter().find_map(|route| route.error));
    Report { late, duplicates: log.duplicates, error }
}

fn message(queue: &Queue, id: usize, due: u64) -> SendBuilder {
    queue.send(&BENCH, &Payload { id, due, pad: "x".repeat(60) }).at(UNIX_EPOCH + Duration::from_millis(due))
}

async fn send_all(queue: &Queue, ids: Range<usize>, message: impl Fn(usize) -> SendBuilder) -> Result<usize> {
    let sent = queue.send_all(ids.map(message)).await;
    Ok(sent.into_iter().try_fold(0, |count, result| result.map(|_| count + 1))?)
}

/// Runs the producers, each in a task of its own, and adds up what they sent.
async fn produce<F>(queue: &Queue, producer: impl Fn(Queue, usize) -> F) -> Result<usize>
where
    F: Future<Output = Result<usize>> + Send + 'static,
{
    try_join_all((0..PRODUCERS).map(|number| tokio::spawn(producer(queue.clone(), number))))
        .await?
        .into_iter()
        .sum()
}

async fn paced(queue: &Queue, n: usize, rate: u32, batch: usize, seed: u32, secs: f64) -> Result<usize> {
    let lehmer = std::iter::successors(Some(u64::from(seed)), |x| Some(x * 48_271 % 2_147_483_647));
    let delays: std::sync::Arc<[u16]> = lehmer.skip(1).take(n).map(|x| (1000 + x % 2001) as u16).collect();
    let start = Instant::now();
    produce(queue, |queue, producer| {
        let delays = delays.clone();
        async move {
            let mut sent = 0;
            let firsts = (producer * batch..n).step_by(PRODUCERS * batch);
            for first in firsts.take_while(|_| start.elapsed().as_secs_f64() < secs) {
                tokio::time::sleep_until(
                    (start + Duration::from_secs_f64(first as f64 / f64::from(rate))).into(),
                )
                .await;
                let one = |id: usize| message(&queue, id, unix_millis() as u64 + u64::from(delays[id]));
                sent += match batch {
                    1 => one(first).await.map(|_| 1)?,
                    _ => send_all(&queue, first..n.min(first + batch), one).await?,
                };
            }
            Ok(sent)
        }
    })
    .await
}
