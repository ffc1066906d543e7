//! Sending credits, each in the transaction that notes what is owed for it.

use std::time::{Duration, SystemTime};

use dq_harness::eventually;
use dq_postgres::sqlx::{self, PgConnection, PgPool};
use dq_postgres::{InTransaction, PostgresStore, Queue, RepeatBuilder, Schedule};
use dq_system_tests::ledger::{Credit, Kind, micros};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

const SERIES: i64 = 8;
/// The interval of every series. Their beats count from 1970.
pub(super) const BEAT: Duration = Duration::from_millis(200);
const SEGMENTS: [Duration; 3] = [Duration::ZERO, Duration::from_millis(20), Duration::from_millis(300)];
const PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Producer {
    queue: Queue,
    tasks: JoinSet<()>,
    /// The tasks end once this is dropped.
    running: watch::Receiver<()>,
}

impl Producer {
    pub(super) async fn start(url: &str) -> Self {
        let patience = Duration::from_mins(1);
        let store = PostgresStore::builder(url).connect_timeout(patience).response_timeout(patience);
        let (queue, pool) = (Queue::new(store.connect().await.unwrap()), PgPool::connect_lazy(url).unwrap());
        let mut tx = pool.begin().await.unwrap();
        for number in 0..SERIES {
            let first = series(&queue, number).in_tx(&mut tx).await.unwrap().due;
            note_owed(Kind::Series, credit(number, SERIES), micros(first), &mut tx).await.unwrap();
        }
        tx.commit().await.unwrap();

        let (mut tasks, (stop, running)) = (JoinSet::new(), watch::channel(()));
        tasks.spawn(keep_sending(queue.clone(), pool, stop.clone()));
        tasks.spawn(keep_redefining(queue.clone(), stop));
        Self { queue, tasks, running }
    }

    /// Returns when only the series are left, and each has moved on since the last fault.
    pub(super) async fn stop_and_drain(self) {
        drop(self.running);
        self.tasks.join_all().await;
        let (queue, stopped) = (&self.queue, SystemTime::now());
        for kind in [Kind::Single, Kind::Segments, Kind::Ordered] {
            eventually(&format!("no {kind:?} credit is left"), || async {
                let stats = queue.stats(&kind.topic()).await;
                stats.is_ok_and(|stats| stats.waiting.get() + stats.due.get() + stats.running.get() == 0)
            })
            .await;
        }
        for number in 0..SERIES {
            eventually("a series has moved on", || async {
                let series = queue.get(&Kind::Series.topic(), number).await;
                series.is_ok_and(|series| series.unwrap().planned() > stopped)
            })
            .await;
        }
    }
}

fn credit(number: i64, accounts: i64) -> Credit {
    Credit { number, account: number % accounts, amount: 1 + number * 37 % 100 }
}

fn series(queue: &Queue, number: i64) -> RepeatBuilder {
    let schedule = Schedule::every(BEAT).unwrap();
    let series = queue.repeat(&Kind::Series.topic(), number, schedule, &credit(number, SERIES));
    let series = if number < SERIES / 2 { series.group(number) } else { series };
    series.starting(SystemTime::UNIX_EPOCH + BEAT)
}

/// A redefinition takes the lease from a running occurrence, which must still be acknowledged once. It fails while
/// the server is down or a frozen handler has the series locked.
async fn keep_redefining(queue: Queue, stop: watch::Sender<()>) {
    for edition in (0..).take_while(|_| !stop.is_closed()) {
        let _ = series(&queue, edition % SERIES).header("edition", edition.to_string()).await;
        sleep(PAUSE).await;
    }
}

/// A transaction that fails is not repeated. Whether it committed or not, the ledger owes just what was sent.
async fn keep_sending(queue: Queue, pool: PgPool, stop: watch::Sender<()>) {
    for batch in (0..).take_while(|_| !stop.is_closed()) {
        let _ = send(batch, &queue, &pool).await;
        sleep(PAUSE).await;
    }
}

async fn send(batch: i64, queue: &Queue, pool: &PgPool) -> anyhow::Result<()> {
    let mut tx = pool.begin().await?;
    for (kind, count, accounts) in [(Kind::Single, 3, 100), (Kind::Segments, 1, 100), (Kind::Ordered, 3, 10)]
    {
        for number in batch * count..(batch + 1) * count {
            let credit = credit(number, accounts);
            let send = queue.send(&kind.topic(), &credit).id(number);
            let (send, steps) = match kind {
                Kind::Segments => (send.segments(SEGMENTS), SEGMENTS.len()),
                Kind::Ordered => (send.group(credit.account), 1),
                _ => (send, 1),
            };
            send.in_tx(&mut tx).await?;
            for step in 0..steps {
                note_owed(kind, credit, step.try_into()?, &mut tx).await?;
            }
        }
    }
    Ok(tx.commit().await?)
}

async fn note_owed(kind: Kind, credit: Credit, step: i64, tx: &mut PgConnection) -> sqlx::Result<()> {
    let query = sqlx::query("INSERT INTO owed VALUES ($1, $2, $3, $4, $5)").bind(kind.name());
    query.bind(credit.account).bind(credit.number).bind(step).bind(credit.amount).execute(tx).await?;
    Ok(())
}
