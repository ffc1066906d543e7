//! A store's settings.

use std::time::Duration;

use dq_core::store::{Fence, Namespace};
use dq_core::{Error, Result, StoreError};
use sqlx::{Connection, PgConnection};

use crate::calls::Statements;
use crate::connections::Connections;
use crate::error;
use crate::hints::Hints;
use crate::postgres_store::{Inner, PostgresStore};
use crate::schema::{Schema, SchemaMode};
use crate::server::{CONNECT_TIMEOUT, Server};
use crate::upgrade::{Release, Upgrader};
use crate::url::BadUrl;

const MAX_CONNECTIONS_PER_KIND: usize = 100;

/// Which calls wait for the server's disk. Sends and cancels always do.
///
/// A crash of the server can undo the last calls that did not wait. Those messages then run again; none is lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durability {
    /// Claims wait too, so a lease outlasts a crash. Every delivery starts one disk flush later.
    Full,
    /// Acknowledgements and retries wait, and claims and hand-offs don't.
    #[default]
    Standard,
    /// Neither waits, so an acknowledged message can run again after a crash.
    Relaxed,
}

/// The settings of a [`PostgresStore`]. [`connect`](Self::connect) checks them.
///
/// ```
/// use dq_postgres::{Durability, PostgresStore};
///
/// # #[tokio::main] async fn main() -> dq_postgres::Result<()> {
/// # let url = dq_harness::postgres_url();
/// let store = PostgresStore::builder(url).namespace("shop").durability(Durability::Full).connect().await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "a builder does nothing until `connect`"]
pub struct PostgresStoreBuilder {
    server: Result<Server, BadUrl>,
    listen: Listen,
    namespace: String,
    schema_mode: SchemaMode,
    durability: Durability,
    connect_timeout: Duration,
    response_timeout: Duration,
    connections_per_kind: usize,
}

#[derive(Debug)]
enum Listen {
    SameServer,
    Elsewhere(Result<Server, BadUrl>),
    Never,
}

impl PostgresStoreBuilder {
    pub(crate) fn new(server: Result<Server, BadUrl>) -> Self {
        Self {
            server,
            listen: Listen::SameServer,
            namespace: Namespace::default().to_string(),
            schema_mode: SchemaMode::default(),
            durability: Durability::default(),
            connect_timeout: CONNECT_TIMEOUT,
            response_timeout: Duration::from_secs(3),
            connections_per_kind: 2,
        }
    }

    /// The schema that holds the queue; `dq` by default.
    ///
    /// It is 1 to 48 of `a-z`, `0-9`, `_` and `-`, but not `public`, `information_schema` or `pg_…`.
    pub fn namespace(self, namespace: impl AsRef<str>) -> Self {
        Self { namespace: namespace.as_ref().to_owned(), ..self }
    }

    /// Whether the store installs its schema, as it does by default.
    pub fn schema_mode(self, schema_mode: SchemaMode) -> Self {
        Self { schema_mode, ..self }
    }

    /// Which calls wait for the disk.
    pub fn durability(self, durability: Durability) -> Self {
        Self { durability, ..self }
    }

    /// Listens for hints at this URL, which must lead to the same database: the way around a pooler in
    /// transaction mode. It undoes [`poll_only`](Self::poll_only).
    pub fn listener_url(self, url: impl AsRef<str>) -> Self {
        Self { listen: Listen::Elsewhere(Server::from_url(url.as_ref())), ..self }
    }

    /// Never uses `LISTEN`. Workers then learn of new messages by their polls, so a message that is due sooner
    /// than the next poll is late. Sends still notify the workers that do listen.
    pub fn poll_only(self) -> Self {
        Self { listen: Listen::Never, ..self }
    }

    /// How long opening a connection and logging in may take; 3 s by default.
    pub fn connect_timeout(self, timeout: Duration) -> Self {
        Self { connect_timeout: timeout, ..self }
    }

    /// How long a call waits for its turn, and then for an answer before giving the connection up; 3 s by default.
    ///
    /// Keep it below the queue's deadline for a call, so that there is time to try a new connection.
    pub fn response_timeout(self, timeout: Duration) -> Self {
        Self { response_timeout: timeout, ..self }
    }

    /// The most connections for each of the five kinds of call: sends and cancels, claims, settlements, safety
    /// polls, and inspection. The default is 2, the limit 100. They are opened on demand.
    pub fn connections_per_kind(self, connections: usize) -> Self {
        Self { connections_per_kind: connections, ..self }
    }

    /// Connects, and installs or upgrades the schema if the [`SchemaMode`] allows. It never waits for an index.
    ///
    /// It fails at once, naming the cause, on a bad setting, a server that can't be reached or refuses the
    /// credentials, or a schema whose layout is too new for this version of dq.
    pub async fn connect(self) -> Result<PostgresStore> {
        self.connect_as(Release::CURRENT).await
    }

    pub(crate) async fn connect_as(self, release: &'static Release) -> Result<PostgresStore> {
        let Self { server, listen, namespace, schema_mode, durability, connections_per_kind, .. } = self;
        let (connect_timeout, timeout) = (self.connect_timeout, self.response_timeout);
        let server = server.map_err(|bad| bad.given_as("url"))?.with_connect_timeout(connect_timeout);
        let schema = Schema::new(&namespace)?;
        for (name, timeout) in [("connect_timeout", connect_timeout), ("response_timeout", timeout)] {
            if timeout.is_zero() {
                return Err(Error::invalid(name, "it must be longer than zero"));
            }
        }
        if !(1..=MAX_CONNECTIONS_PER_KIND).contains(&connections_per_kind) {
            let why = format!("it is {connections_per_kind}; the limit is 1 to {MAX_CONNECTIONS_PER_KIND}");
            return Err(Error::invalid("connections_per_kind", why));
        }
        let listener = match listen {
            Listen::SameServer => Some(server.clone()),
            Listen::Elsewhere(listener) => {
                let listener = listener.map_err(|bad| bad.given_as("listener_url"))?;
                let listener = listener.with_connect_timeout(connect_timeout);
                // A wrong URL would otherwise show only as late messages.
                listener.connect().await?.close().await.ok();
                Some(listener)
            }
            Listen::Never => None,
        };

        let mut first = server.connect().await?;
        check_version(&mut first, &schema, timeout).await?;
        // Behind a pooler without prepared statements this fails, since the first connection's statement exists.
        let mut second = server.connect().await?;
        check_version(&mut second, &schema, timeout).await?;
        let upgrader = Upgrader::new(server.clone(), schema.clone(), release, schema_mode, timeout);
        let upgrade = upgrader.start(&mut first).await?;

        let connections = Connections::new(server, schema.clone(), timeout, connections_per_kind);
        connections.keep(second);
        connections.keep(first);
        Ok(PostgresStore::new(Inner {
            statements: Statements::current(&schema),
            version_1_statements: Statements::version_1(&schema),
            upgrade,
            hints: listener.map(|server| Hints::new(server, schema.channel(), timeout)),
            connections,
            fence: Fence::new(),
            schema,
            schema_mode,
            durability,
        }))
    }
}

async fn check_version(
    connection: &mut PgConnection,
    schema: &Schema,
    limit: Duration,
) -> Result<(), StoreError> {
    let ask = sqlx::query_scalar("SELECT current_setting('server_version_num')::integer / 10000");
    match error::within(schema, limit, ask.fetch_one(connection)).await? {
        13_i32.. => Ok(()),
        major => Err(StoreError::refused(format_args!("dq needs Postgres 13 or later, and this is {major}"))),
    }
}
