//! A namespace's schema: its name, the SQL that installs it, and its version.

use dq_core::store::{HINT_HORIZON, Namespace};
use dq_core::{Error, Result};
use sqlx::{AssertSqlSafe, PgConnection, Row, SqlSafeStr, SqlStr};

/// The layout that this crate installs and works with.
pub(crate) const LAYOUT_VERSION: i32 = 1;

/// Gives a row if the schema is installed.
const FIND_LAYOUT: &str = "SELECT 1 FROM pg_proc JOIN pg_namespace AS n ON n.oid = pronamespace
    WHERE nspname = '@namespace@' AND proname = 'dq_layout'";

/// A queue's table swings between empty and huge faster than its statistics, so the planner is left one choice.
const PINNED_PLANS: [(&str, &str); 7] = [
    ("plan_cache_mode", "force_generic_plan"),
    ("enable_seqscan", "off"),
    ("enable_bitmapscan", "off"),
    ("enable_hashjoin", "off"),
    ("enable_mergejoin", "off"),
    ("enable_sort", "off"),
    ("jit", "off"),
];

/// Ends a call that meets a locked table, so that the server doesn't collect calls that their clients gave up on.
const IMPATIENT: (&str, &str) = ("lock_timeout", "1s");

/// What a store does about its schema when it connects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SchemaMode {
    /// Install or upgrade it. Any number of instances may start at once, and a current schema is only read.
    #[default]
    Install,
    /// Run no DDL, and fail to connect unless it is installed. See [`schema_sql`].
    Require,
    /// Run no DDL, and read a missing schema as empty: for tools that only inspect or delete. Sending, claiming
    /// and pausing fail until it is installed.
    EmptyIfMissing,
}

/// The SQL that installs or upgrades a namespace's schema, for applications that may not run DDL themselves.
///
/// It is one atomic statement that is safe to run again. Use it with [`SchemaMode::Require`].
///
/// ```
/// let sql = dq_postgres::schema_sql("shop")?;
/// assert!(sql.contains(r#"CREATE TABLE "shop".messages"#));
/// # Ok::<(), dq_postgres::Error>(())
/// ```
pub fn schema_sql(namespace: &str) -> Result<String> {
    Ok(Schema::new(namespace)?.install_sql())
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
    fn qualify(&self, template: &str) -> String {
        template
            .replace("@schema@", &format!("\"{}\"", self.0))
            .replace("@namespace@", self.name())
            .replace("@channel@", &self.channel())
    }

    fn install_sql(&self) -> String {
        let shelf = include_str!("sql/shelf.sql");
        let version_1 = [
            include_str!("sql/tables.sql"),
            include_str!("sql/common.sql"),
            include_str!("sql/put.sql"),
            include_str!("sql/claim.sql"),
            include_str!("sql/settle.sql"),
            &shelf.replace("@shelf@", "messages"),
            &shelf.replace("@shelf@", "parked"),
            include_str!("sql/topics.sql"),
            include_str!("sql/transaction.sql"),
        ];
        let clause = |(name, value)| format!("\n    SET {name} = '{value}'");
        let script = include_str!("sql/install.sql")
            .replace("@find_layout@", FIND_LAYOUT)
            .replace("@version_1@", &version_1.join("\n"))
            .replace(" @pinned@", &PINNED_PLANS.map(clause).concat())
            .replace(" @impatient@", &clause(IMPATIENT))
            .replace("@own_transaction@", &own_transaction())
            .replace("@hint_horizon_ms@", &HINT_HORIZON.as_millis().to_string());
        self.qualify(&script)
    }

    /// The installed layout's version, or 0. It takes no lock that anyone waits for.
    pub(crate) async fn installed_version(&self, connection: &mut PgConnection) -> sqlx::Result<i32> {
        if sqlx::raw_sql(self.statement(FIND_LAYOUT)).fetch_all(&mut *connection).await?.is_empty() {
            return Ok(0);
        }
        let read = self.statement("SELECT @schema@.dq_layout()");
        sqlx::raw_sql(read).fetch_one(connection).await?.try_get(0)
    }

    pub(crate) async fn install(&self, connection: &mut PgConnection) -> sqlx::Result<()> {
        // An installer that waited for another must see its work, whatever the database's default isolation.
        let script = format!("SET TRANSACTION ISOLATION LEVEL READ COMMITTED;\n{}", self.install_sql());
        sqlx::raw_sql(AssertSqlSafe(script)).execute(connection).await.map(drop)
    }
}

/// How each procedure begins. Nothing outlasts its transaction, so poolers may share the connection.
fn own_transaction() -> String {
    let settings = PINNED_PLANS.into_iter().chain([IMPATIENT]);
    let settings: String =
        settings.map(|(name, value)| format!("\n    SET LOCAL {name} = '{value}';")).collect();
    format!(
        "IF current_setting('transaction_isolation') <> 'read committed' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;{settings}"
    )
}
