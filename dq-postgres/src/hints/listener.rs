//! The task that keeps a `LISTEN` connection alive and passes on what it hears.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::sync::Weak;
use std::time::Duration;

use dq_core::backend::Delays;
use dq_core::store::{Hint, NodeId, Timestamp};
use parking_lot::Mutex;
use sqlx::postgres::{PgListener, PgPoolOptions};
use sqlx::{Acquire, Connection};
use tokio::time::{sleep, timeout};

use super::Topics;
use crate::server::Server;

/// After this much silence, a ping checks that the connection is alive. It runs no statement.
const QUIET: Duration = Duration::from_secs(3);

const FIRST_DELAY: Duration = Duration::from_millis(50);
const LONGEST_DELAY: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct Listener {
    pub(super) server: Server,
    pub(super) channel: String,
    pub(super) response_timeout: Duration,
}

impl Listener {
    /// Runs until it is aborted.
    pub(super) async fn run(self, topics: Weak<Mutex<Topics>>) {
        let with_topics = |act: &dyn Fn(&mut Topics)| {
            if let Some(topics) = topics.upgrade() {
                act(&mut topics.lock());
            }
        };
        let mut delays = Delays::new(FIRST_DELAY, LONGEST_DELAY);
        loop {
            let error = match self.subscribe().await {
                Ok(listener) => {
                    delays.reset();
                    with_topics(&|topics| topics.set_subscribed(true));
                    let send = |topic: &str, hint| with_topics(&|topics| topics.send(topic, &hint));
                    let Err(error) = self.relay(listener, send).await;
                    with_topics(&|topics| topics.set_subscribed(false));
                    error
                }
                Err(error) => error,
            };
            let delay = delays.advance();
            // One warning for each outage.
            if delay == FIRST_DELAY {
                tracing::warn!(server = %self.server, %error, "cannot listen to Postgres; polling until it is back");
            }
            sleep(delay).await;
        }
    }

    async fn subscribe(&self) -> sqlx::Result<PgListener> {
        // sqlx listens only through a pool. Each attempt has its own, so a connection that hangs can't block the next.
        let pool = PgPoolOptions::new().max_connections(1).max_lifetime(None).idle_timeout(None);
        let pool = pool.connect_lazy_with(self.server.options());
        let mut listener = within(self.server.connect_timeout(), PgListener::connect_with(&pool)).await?;
        listener.eager_reconnect(false);
        within(self.response_timeout, listener.listen(&self.channel)).await?;
        Ok(listener)
    }

    async fn relay(&self, mut listener: PgListener, send: impl Fn(&str, Hint)) -> sqlx::Result<Infallible> {
        loop {
            let Ok(heard) = timeout(QUIET, listener.try_recv()).await else {
                within(self.response_timeout, async { listener.acquire().await?.ping().await }).await?;
                continue;
            };
            let notification = heard?.ok_or(sqlx::Error::Io(ErrorKind::ConnectionReset.into()))?;
            if let Some((topic, hint)) = parse(notification.payload()) {
                send(topic, hint);
            }
        }
    }
}

async fn within<T>(limit: Duration, step: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
    timeout(limit, step).await.unwrap_or_else(|_| Err(sqlx::Error::Io(ErrorKind::TimedOut.into())))
}

/// Reads a topic, a kind and a detail, with tabs between them. An unknown kind reads as `LookNow`.
fn parse(payload: &str) -> Option<(&str, Hint)> {
    let (topic, rest) = payload.split_once('\t')?;
    let hint = match rest.split_once('\t')? {
        ("due", millis) => Hint::Due(Timestamp::from_millis(millis.parse().ok()?)),
        ("assigned", node) => Hint::Assigned(NodeId::new(node).ok()?),
        _ => Hint::LookNow,
    };
    Some((topic, hint))
}
