//! Keeps one connection subscribed to the watched channels of one primary.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use dq_core::StoreError;
use dq_core::backend::Delays;
use futures::future::join_all;
use redis::{PushInfo, PushKind, Value};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::channels::{Channels, Generation};
use crate::net::{Address, Connection, Failure, Routes, Topology};

/// How often the connection is pinged.
const PING_EVERY: Duration = Duration::from_secs(3);

/// How long a channel that the server refused waits before it is asked for again.
const REFUSAL_PAUSE: Duration = Duration::from_secs(15);

const FIRST_DELAY: Duration = Duration::from_millis(25);
const LONGEST_DELAY: Duration = Duration::from_secs(1);

pub(super) struct Listener<'a> {
    pub(super) topology: &'a Topology,
    pub(super) routes: &'a Routes,
    pub(super) address: &'a Address,
    pub(super) channels: &'a Arc<Channels>,
}

impl Listener<'_> {
    /// Never returns.
    pub(super) async fn run(self) {
        let mut changes = self.channels.changes();
        let mut delays = Delays::new(FIRST_DELAY, LONGEST_DELAY);
        loop {
            while self.wanted().is_empty() {
                let _ = changes.changed().await;
            }
            let started = Instant::now();
            if let Err(error) = self.listen(&mut changes).await {
                tracing::debug!(%error, "no hints from Redis until its connection is replaced");
                self.topology.request_refresh();
                if started.elapsed() > PING_EVERY {
                    delays.reset();
                }
                sleep(delays.advance()).await;
            }
        }
    }

    fn wanted(&self) -> HashMap<String, Generation> {
        self.channels
            .wanted(|slot| self.routes.owner(slot).is_some_and(|owner| owner.address == *self.address))
    }

    /// Serves one connection until it fails or no channel is watched.
    async fn listen(&self, changes: &mut watch::Receiver<Generation>) -> Result<(), StoreError> {
        let (report_ended, mut ended) = mpsc::unbounded_channel();
        let channels = Arc::clone(self.channels);
        let on_push = move |push: PushInfo| match (&push.kind, push.data.first()) {
            (PushKind::SUnsubscribe, Some(Value::BulkString(name))) => {
                let _ = report_ended.send(String::from_utf8_lossy(name).into_owned());
            }
            _ => channels.deliver(&push),
        };
        let connection = self.topology.dialer.dial(self.address, on_push).await?;
        let mut session = Session::new(connection, self.topology.clustered);
        let mut next_ping = Instant::now() + PING_EVERY;
        loop {
            let wanted = self.wanted();
            if wanted.is_empty() {
                return Ok(());
            }
            // A cluster ends a subscription by itself when its slot moves away.
            while let Ok(name) = ended.try_recv() {
                session.subscribed.remove(&name);
            }
            session.unsubscribe_all_but(&wanted).await?;
            session.subscribe(wanted, self.topology).await?;
            tokio::select! {
                _ = changes.changed() => {}
                Some(name) = ended.recv() => {
                    session.subscribed.remove(&name);
                }
                () = sleep_until(next_ping) => {
                    session.ping().await?;
                    next_ping = Instant::now() + PING_EVERY;
                }
                () = session.connection.retired() => {
                    return Err(StoreError::unavailable(format!("Redis at {} closed the connection", self.address)));
                }
            }
        }
    }
}

/// The subscriptions of one connection.
struct Session {
    connection: Connection,
    /// Whether hints stay within their shard. A cluster older than Redis 7 sends them to every node.
    sharded: bool,
    subscribed: HashMap<String, Generation>,
    /// When to ask again for each channel that was turned down.
    postponed: HashMap<String, Instant>,
    warned: bool,
}

impl Session {
    fn new(connection: Connection, sharded: bool) -> Self {
        Self { connection, sharded, subscribed: HashMap::new(), postponed: HashMap::new(), warned: false }
    }

    async fn ping(&self) -> Result<(), Failure> {
        match self.connection.send(&redis::cmd("PING")).await {
            // An error reply also shows that the connection is alive.
            Ok(_) | Err(Failure::Reply { .. }) => Ok(()),
            Err(failure) => Err(failure),
        }
    }

    async fn subscribe(
        &mut self,
        wanted: HashMap<String, Generation>,
        topology: &Topology,
    ) -> Result<(), Failure> {
        let now = Instant::now();
        self.postponed.retain(|_, until| *until > now);
        let mut missing: Vec<_> = wanted.into_iter().collect();
        missing.retain(|(name, generation)| {
            self.subscribed.get(name) != Some(generation) && !self.postponed.contains_key(name)
        });

        let mut replies = self.ask_for(&missing).await;
        if self.sharded && replies.iter().any(|reply| reply.as_ref().is_err_and(is_unknown_command)) {
            self.sharded = false;
            replies = self.ask_for(&missing).await;
        }
        for ((name, generation), reply) in missing.into_iter().zip(replies) {
            let Err(failure) = reply else {
                self.subscribed.insert(name, generation);
                continue;
            };
            if failure.suggests_stale_routes() {
                topology.request_refresh();
            }
            if matches!(failure, Failure::Transport(_)) {
                return Err(failure);
            }
            self.postpone(name, &failure.into());
        }
        Ok(())
    }

    async fn ask_for(&self, channels: &[(String, Generation)]) -> Vec<Result<Value, Failure>> {
        let verb = if self.sharded { "SSUBSCRIBE" } else { "SUBSCRIBE" };
        let commands: Vec<_> = channels.iter().map(|(name, _)| redis::cmd(verb).arg(name).take()).collect();
        join_all(commands.iter().map(|command| self.connection.send(command))).await
    }

    fn postpone(&mut self, name: String, error: &StoreError) {
        if !error.is_transient() && !std::mem::replace(&mut self.warned, true) {
            tracing::warn!(%error, channel = name, "cannot subscribe, so messages sent at short notice wait for a poll");
        }
        let pause = if error.is_transient() { LONGEST_DELAY } else { REFUSAL_PAUSE };
        self.postponed.insert(name, Instant::now() + pause);
    }

    async fn unsubscribe_all_but(&mut self, wanted: &HashMap<String, Generation>) -> Result<(), Failure> {
        let unwanted: Vec<_> = self.subscribed.extract_if(|name, _| !wanted.contains_key(name)).collect();
        join_all(unwanted.iter().map(|(name, _)| self.unsubscribe(name))).await.into_iter().collect()
    }

    async fn unsubscribe(&self, name: &str) -> Result<(), Failure> {
        if !self.sharded {
            return self.connection.send(redis::cmd("UNSUBSCRIBE").arg(name)).await.map(drop);
        }
        // The driver does not count the answer to SUNSUBSCRIBE as a reply, so a PING supplies one.
        match self
            .connection
            .send_pair(redis::cmd("SUNSUBSCRIBE").arg(name).take(), redis::cmd("PING"), 1)
            .await?
        {
            Value::SimpleString(_) => Ok(()),
            _ => Err(StoreError::broken("the replies from Redis are out of step").into()),
        }
    }
}

fn is_unknown_command(failure: &Failure) -> bool {
    failure.reply("ERR").is_some_and(|why| why.starts_with("unknown command"))
}
