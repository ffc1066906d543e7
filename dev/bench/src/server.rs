//! Scratch space on a server, and the measurements that are taken from the server's side.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::StreamExt;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, InfoDict};
use sqlx::postgres::PgPoolOptions;
use sqlx::{AssertSqlSafe, PgPool};
use tokio::time::sleep;

use crate::process::{Driver, cpu_secs};

pub(crate) enum Kind {
    Memory,
    Redis,
    Postgres,
}

impl Kind {
    pub(crate) fn of(url: &str) -> Result<Self> {
        match url.split_once("://").map_or(url, |(scheme, _)| scheme) {
            "-" => Ok(Self::Memory),
            "redis" => Ok(Self::Redis),
            "postgres" | "postgresql" => Ok(Self::Postgres),
            _ => bail!("the URL must be redis://…, postgres://… or -"),
        }
    }
}

/// A run has a namespace of its own on Redis, and a database of its own on Postgres.
pub(crate) struct Server {
    pub url: String,
    pub namespace: String,
    link: Link,
}

enum Link {
    Memory,
    Redis(Box<redis::Client>, MultiplexedConnection),
    Postgres { admin: PgPool, scratch: PgPool, database: String },
}

async fn run(pool: &PgPool, sql: String) -> Result<()> {
    Ok(sqlx::raw_sql(AssertSqlSafe(sql)).execute(pool).await.map(drop)?)
}

async fn number(pool: &PgPool, query: &'static str) -> Result<i64> {
    Ok(sqlx::query_scalar::<_, Option<i64>>(query).fetch_one(pool).await?.unwrap_or(0))
}

async fn info<T: redis::FromRedisValue>(connection: &MultiplexedConnection, field: &str) -> Result<T> {
    let info: InfoDict = redis::cmd("INFO").query_async(&mut connection.clone()).await?;
    info.get(field).with_context(|| format!("INFO has no {field}"))
}

impl Server {
    pub(crate) async fn open(url: &str, kept: Option<&str>) -> Result<Self> {
        let namespace = kept.map_or_else(|| format!("dq_bench_{}", std::process::id()), String::from);
        let (url, link) = match Kind::of(url)? {
            Kind::Memory => (url.to_owned(), Link::Memory),
            Kind::Redis => {
                let client = redis::Client::open(url)?;
                let patient =
                    AsyncConnectionConfig::new().set_response_timeout(Some(Duration::from_secs(60)));
                let connection = client.get_multiplexed_async_connection_with_config(&patient).await?;
                (url.to_owned(), Link::Redis(Box::new(client), connection))
            }
            Kind::Postgres => {
                let pool = || PgPoolOptions::new().max_connections(2).acquire_timeout(Duration::from_secs(5));
                let admin = pool().connect(url).await.context("cannot connect to Postgres")?;
                let mut url = url::Url::parse(url)?;
                if kept.is_none() {
                    run(&admin, format!("create database {namespace}")).await?;
                    url.set_path(&namespace);
                }
                let scratch = pool().connect_lazy(url.as_str())?;
                (url.into(), Link::Postgres { admin, scratch, database: namespace.clone() })
            }
        };
        Ok(Self { url, namespace, link })
    }

    pub(crate) fn is_memory(&self) -> bool {
        matches!(self.link, Link::Memory)
    }

    pub(crate) async fn version(&self) -> Result<String> {
        Ok(match &self.link {
            Link::Memory => "in-process".into(),
            Link::Redis(_, connection) => {
                format!("redis {}", info::<String>(connection, "redis_version").await?)
            }
            Link::Postgres { scratch, .. } => {
                let version = number(scratch, "select current_setting('server_version_num')::int8").await?;
                format!("postgres {}.{}", version / 10_000, version % 10_000)
            }
        })
    }

    /// Redis's memory, Postgres's tables with their indexes, or the resident size of the process.
    pub(crate) async fn bytes(&self, producer: &Driver) -> Result<i64> {
        match &self.link {
            Link::Memory => producer.memory("VmRSS"),
            Link::Redis(_, connection) => info(connection, "used_memory").await,
            Link::Postgres { scratch, .. } => {
                number(scratch, "select sum(pg_total_relation_size(relid))::int8 from pg_stat_user_tables")
                    .await
            }
        }
    }

    /// CPU seconds so far. For Postgres, those of its present processes, if they are on this machine.
    pub(crate) async fn cpu_secs(&self) -> Result<f64> {
        match &self.link {
            Link::Memory => Ok(0.0),
            Link::Redis(_, connection) => Ok(info::<f64>(connection, "used_cpu_sys").await?
                + info::<f64>(connection, "used_cpu_user").await?),
            Link::Postgres { scratch, .. } => {
                let pids = sqlx::query_scalar("select pid from pg_stat_activity").fetch_all(scratch).await?;
                Ok(pids.into_iter().filter_map(cpu_secs).sum())
            }
        }
    }

    pub(crate) async fn connections(&self) -> Result<i64> {
        match &self.link {
            Link::Memory => Ok(0),
            Link::Redis(_, connection) => info(connection, "connected_clients").await,
            Link::Postgres { scratch, .. } => {
                number(scratch, "select count(*) from pg_stat_activity where backend_type = 'client backend'")
                    .await
            }
        }
    }

    pub(crate) async fn analyze(&self) -> Result<()> {
        let Link::Postgres { scratch, .. } = &self.link else { return Ok(()) };
        let tables = "select string_agg(relid::regclass::text, ',') from pg_stat_user_tables";
        run(scratch, format!("analyze {}", sqlx::query_scalar::<_, String>(tables).fetch_one(scratch).await?))
            .await
    }

    pub(crate) async fn hold_a_snapshot(&self, period: Duration) -> Result<()> {
        let Link::Postgres { scratch, .. } = &self.link else { bail!("--snapshot needs Postgres") };
        let mut transaction = scratch.begin_with("begin isolation level repeatable read").await?;
        sqlx::query("select 1").execute(&mut *transaction).await?;
        sleep(period).await;
        Ok(transaction.rollback().await?)
    }

    /// Has the statements of connections that open from now on counted.
    pub(crate) async fn prepare_to_count_calls(&self) -> Result<()> {
        let Link::Postgres { admin, scratch, database } = &self.link else { return Ok(()) };
        run(scratch, "create extension pg_stat_statements".into()).await?;
        run(admin, format!("alter database {database} set pg_stat_statements.track = 'top'")).await
    }

    /// Commands outside scripts, or top-level statements, that arrive during `period`.
    pub(crate) async fn count_calls(&self, period: Duration) -> Result<i64> {
        match &self.link {
            Link::Memory => Ok(0),
            Link::Redis(client, _) => {
                let commands =
                    client.get_async_monitor().await?.into_on_message::<String>().take_until(sleep(period));
                Ok(commands.fold(0, async |count, line| count + i64::from(!line.contains(" lua] "))).await)
            }
            Link::Postgres { scratch, .. } => {
                let calls = "select sum(calls)::int8 from pg_stat_statements s join pg_database d on d.oid = s.dbid
                             where d.datname = current_database() and s.query not like '%pg_stat_statements%'";
                let before = number(scratch, calls).await?;
                sleep(period).await;
                Ok(number(scratch, calls).await? - before)
            }
        }
    }

    /// Leaves the server as it was found.
    pub(crate) async fn clean_up(self) -> Result<()> {
        match self.link {
            Link::Memory => Ok(()),
            Link::Redis(_, mut connection) => {
                // A driver that was just killed may still have a call on its way.
                sleep(Duration::from_millis(100)).await;
                let mut keys = redis::cmd("KEYS");
                let keys: Vec<Vec<u8>> =
                    keys.arg(format!("{}:*", self.namespace)).query_async(&mut connection).await?;
                if !keys.is_empty() {
                    redis::cmd("DEL").arg(keys).exec_async(&mut connection).await?;
                }
                Ok(())
            }
            Link::Postgres { admin, database, .. } => {
                run(&admin, format!("drop database {database} with (force)")).await
            }
        }
    }
}
