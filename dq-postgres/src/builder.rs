//! A store's settings, and what it does to start.

use std::time::Duration;

use dq_core::store::Namespace;
use dq_core::{Error, Result, StoreError};
use sqlx::{Connection, PgConnection};

use crate::calls::Statements;
use crate::connections::Connections;
use crate::error;
use crate::hints::Hints;
use crate::postgres_store::{Inner, PostgresStore};
use crate::schema::{LAYOUT_VERSION, Schema, SchemaMode};
use crate::server::Server;

/// Installing may have to wait for other instances that do the same.
const INSTALL_TIMEOUT: Duration = Duration::from_secs(30);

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
    server: Result<Server>,
    listen: Listen,
    namespace: String,
    schema_mode: SchemaMode,
    durability: Durability,
    timeout: Duration,
    connections_per_kind: usize,
}

#[derive(Debug)]
enum Listen {
    SameServer,
    Elsewhere(Result<Server>),
    Never,
}

impl PostgresStoreBuilder {
    pub(crate) fn new(server: Result<Server>) -> Self {
        Self {
            server,
            listen: Listen::SameServer,
            namespace: Namespace::default().to_string(),
            schema_mode: SchemaMode::default(),
            durability: Durability::default(),
            timeout: Duration::from_secs(3),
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
        Self { listen: Listen::Elsewhere(Server::from_url("listener URL", url.as_ref())), ..self }
    }

    /// Never uses `LISTEN`. Workers then learn of new messages by their polls, so a message that is due sooner
    /// than the next poll is late. Sends still notify the workers that do listen.
    pub fn poll_only(self) -> Self {
        Self { listen: Listen::Never, ..self }
    }

    /// How long to wait for a connection, and for an answer, before giving the connection up; 3 s by default.
    ///
    /// Keep it below the queue's deadline for a call, so that there is time to try a new connection.
    pub fn response_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The most connections for each of the five kinds of call: sends and cancels, claims, settlements, safety
    /// polls, and inspection. The default is 2, the limit 100. They are opened on demand.
    pub fn connections_per_kind(self, connections: usize) -> Self {
        Self { connections_per_kind: connections, ..self }
    }

    /// Connects, and sees to the schema.
    ///
    /// It fails at once, naming the cause, on a bad setting, a server that can't be reached or refuses the
    /// credentials, or a schema that a newer version of dq has upgraded.
    pub async fn connect(self) -> Result<PostgresStore> {
        let Self { server, listen, namespace, schema_mode, durability, timeout, connections_per_kind } = self;
        let server = server?;
        let schema = Schema::new(&namespace)?;
        if timeout.is_zero() {
            return Err(Error::invalid("response timeout", "it must be above zero"));
        }
        if !(1..=MAX_CONNECTIONS_PER_KIND).contains(&connections_per_kind) {
            let why = format!("it is {connections_per_kind}; the limit is 1 to {MAX_CONNECTIONS_PER_KIND}");
            return Err(Error::invalid("connections per kind", why));
        }
        let listener = match listen {
            Listen::SameServer => Some(server.clone()),
            Listen::Elsewhere(listener) => {
                let listener = listener?;
                // A wrong URL would otherwise show only as late messages.
                listener.connect(timeout).await?.close().await.ok();
                Some(listener)
            }
            Listen::Never => None,
        };

        let start = Start { schema: &schema, timeout };
        let mut first = server.connect(timeout).await?;
        start.check_server(&mut first).await?;
        // Behind a pooler that mixes up prepared statements, the second connection meets those of the first.
        let mut second = server.connect(timeout).await?;
        start.check_server(&mut second).await?;
        start.see_to_schema(&mut first, schema_mode).await?;

        let connections = Connections::new(server, schema.clone(), timeout, connections_per_kind);
        connections.keep(second);
        connections.keep(first);
        Ok(PostgresStore::new(Inner {
            statements: Statements::new(&schema),
            hints: listener.map(|server| Hints::new(server, schema.channel(), timeout)),
            connections,
            schema,
            schema_mode,
            durability,
        }))
    }
}

struct Start<'a> {
    schema: &'a Schema,
    timeout: Duration,
}

impl Start<'_> {
    async fn check_server(&self, connection: &mut PgConnection) -> Result<(), StoreError> {
        let ask = sqlx::query_scalar("SELECT current_setting('server_version_num')::integer / 10000");
        match self.within(self.timeout, ask.fetch_one(connection)).await? {
            13_i32.. => Ok(()),
            major => {
                Err(StoreError::refused(format_args!("dq needs Postgres 13 or later, and this is {major}")))
            }
        }
    }

    async fn see_to_schema(&self, connection: &mut PgConnection, mode: SchemaMode) -> Result<(), StoreError> {
        let mut version = self.within(self.timeout, self.schema.installed_version(connection)).await?;
        if version < LAYOUT_VERSION && mode == SchemaMode::Install {
            self.within(self.timeout.max(INSTALL_TIMEOUT), self.schema.install(connection)).await?;
            version = self.within(self.timeout, self.schema.installed_version(connection)).await?;
        }
        match version {
            LAYOUT_VERSION => Ok(()),
            0 if mode == SchemaMode::EmptyIfMissing => Ok(()),
            0 => Err(error::not_installed(self.schema)),
            _ => Err(StoreError::refused(format_args!(
                "cannot use the schema {:?}: it has layout version {version}, and this version of dq works with \
                 {LAYOUT_VERSION}",
                self.schema.name()
            ))),
        }
    }

    async fn within<T>(
        &self,
        limit: Duration,
        step: impl Future<Output = sqlx::Result<T>>,
    ) -> Result<T, StoreError> {
        let answer = tokio::time::timeout(limit, step).await.map_err(|_| error::no_answer(limit))?;
        answer.map_err(|cause| error::call_failed(self.schema, cause))
    }
}
