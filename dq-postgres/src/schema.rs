//! A namespace's schema: its name, and the SQL that is handed out for it.

use dq_core::store::Namespace;
use dq_core::{Error, Result};
use sqlx::{AssertSqlSafe, SqlSafeStr, SqlStr};

use crate::upgrade::Release;

/// The layout that this crate installs and works with.
pub(crate) const LAYOUT_VERSION: i32 = 1;

/// What a store does about its schema when it connects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SchemaMode {
    /// Install or upgrade it. Any number of instances may start at once, and a current schema is only read.
    ///
    /// If an upgrade is not allowed, or a table stays locked, the store warns once and uses the older schema.
    #[default]
    Install,
    /// Run no DDL, and fail to connect unless it is installed. See [`schema_sql`].
    ///
    /// On an older schema the store warns once, and works without what the upgrade would add.
    Require,
    /// Run no DDL, and read a missing schema as empty: for tools that only inspect or delete. Sending, claiming
    /// and pausing fail until it is installed.
    EmptyIfMissing,
}

/// The SQL that installs or upgrades a namespace's schema, for applications that may not run DDL themselves.
///
/// It is one atomic statement that is safe to run again. Use it with [`SchemaMode::Require`], and follow it with
/// [`concurrent_schema_sql`]. It leaves the schema of a later release alone.
///
/// Clients may keep working while it runs. Commit right after it, since tables that it alters stay locked until then.
/// If it can't lock them within a minute, it fails and changes nothing.
///
/// ```
/// let sql = dq_postgres::schema_sql("shop")?;
/// assert!(sql.contains(r#"CREATE TABLE "shop".messages"#));
/// # Ok::<(), dq_postgres::Error>(())
/// ```
pub fn schema_sql(namespace: &str) -> Result<String> {
    Ok(Release::CURRENT.install_sql(&Schema::new(namespace)?, "60s"))
}

/// The statements of an upgrade that can't run in a transaction, such as `CREATE INDEX CONCURRENTLY`.
///
/// Run them after [`schema_sql`], in order, each on its own. They block no client, and the whole list is safe to run
/// again, also after a failure. Groups and limits need the index that it builds.
///
/// ```
/// use dq_postgres::sqlx::{self, AssertSqlSafe, Connection, PgConnection};
///
/// # #[tokio::main] async fn main() -> Result<(), dq_postgres::BoxError> {
/// # let url = &dq_harness::postgres_url();
/// let mut owner = PgConnection::connect(url).await?;
/// sqlx::raw_sql(AssertSqlSafe(dq_postgres::schema_sql("shop")?)).execute(&mut owner).await?;
/// for statement in dq_postgres::concurrent_schema_sql("shop")? {
///     sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut owner).await?;
/// }
/// # Ok(()) }
/// ```
pub fn concurrent_schema_sql(namespace: &str) -> Result<Vec<String>> {
    Ok(Release::CURRENT.concurrent_sql(&Schema::new(namespace)?))
}

/// A namespace that is safe to use as a schema.
#[derive(Clone, Debug)]
pub(crate) struct Schema(Namespace);

impl Schema {
    pub(crate) fn new(namespace: &str) -> Result<Self> {
        if matches!(namespace, "public" | "information_schema") || namespace.starts_with("pg_") {
            let why = format!("{namespace:?} is a schema name that Postgres keeps; dq needs one of its own");
            return Err(Error::invalid("namespace", why));
        }
        Namespace::new(namespace).map(Self)
    }

    pub(crate) fn name(&self) -> &str {
        self.0.as_str()
    }

    /// Where the namespace's hints go.
    pub(crate) fn channel(&self) -> String {
        format!("dq:{}", self.0)
    }

    /// One of this crate's statements, for this schema. `@now@` is the server's time, and checks the layout.
    pub(crate) fn statement(&self, template: &str) -> SqlStr {
        let sql = self.qualify(&template.replace("@now@", &format!("@schema@.clock({LAYOUT_VERSION})")));
        AssertSqlSafe(std::sync::Arc::<str>::from(sql)).into_sql_str()
    }

    /// A namespace has no character that could end a quoted name or a string.
    pub(crate) fn qualify(&self, template: &str) -> String {
        template
            .replace("@schema@", &format!("\"{}\"", self.0))
            .replace("@namespace@", self.name())
            .replace("@channel@", &self.channel())
    }
}
