//! Where the server is, and how to open a connection to it.

use std::fmt;
use std::time::Duration;

use dq_core::StoreError;
use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, PgConnection, PgPool};

use crate::error;
use crate::url::{self, BadUrl};

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// How to connect. `Debug` and `Display` show no password.
#[derive(Clone)]
pub(crate) struct Server {
    source: Source,
    connect_timeout: Duration,
}

#[derive(Clone)]
enum Source {
    Options(Box<PgConnectOptions>),
    /// Asked anew for each connection, since an application may rotate its pool's credentials.
    Pool(PgPool),
}

impl Server {
    fn new(source: Source) -> Self {
        Self { source, connect_timeout: CONNECT_TIMEOUT }
    }

    pub(crate) fn from_pool(pool: PgPool) -> Self {
        Self::new(Source::Pool(pool))
    }

    pub(crate) fn from_url(url: &str) -> Result<Self, BadUrl> {
        Ok(Self::new(Source::Options(Box::new(url::parse(url)?))))
    }

    pub(crate) fn with_connect_timeout(self, connect_timeout: Duration) -> Self {
        Self { connect_timeout, ..self }
    }

    pub(crate) fn connect_timeout(&self) -> Duration {
        self.connect_timeout
    }

    pub(crate) fn options(&self) -> PgConnectOptions {
        let options = match &self.source {
            Source::Options(options) => (**options).clone(),
            Source::Pool(pool) => (*pool.connect_options()).clone(),
        };
        let name = options.get_application_name().unwrap_or("dq").to_owned();
        // PgBouncer refuses `extra_float_digits` by default, and dq reads no floats.
        options.application_name(&name).extra_float_digits(None).disable_statement_logging()
    }

    pub(crate) async fn connect(&self) -> Result<PgConnection, StoreError> {
        self.connect_with(self.options()).await
    }

    /// For a statement that takes longer than the role's timeouts may allow. Behind a pooler a `SET` would reach other
    /// clients, so they are lifted at login, and stay if the pooler refuses that.
    pub(crate) async fn connect_without_timeouts(&self) -> Result<PgConnection, StoreError> {
        let options = self.options().options([("statement_timeout", "0"), ("lock_timeout", "0")]);
        match self.connect_with(options).await {
            Ok(connection) => Ok(connection),
            Err(_) => self.connect().await,
        }
    }

    async fn connect_with(&self, options: PgConnectOptions) -> Result<PgConnection, StoreError> {
        let timeout = self.connect_timeout;
        match tokio::time::timeout(timeout, options.connect()).await {
            Ok(connected) => connected.map_err(|cause| error::cannot_connect(self, cause)),
            Err(_) => Err(StoreError::unavailable(format_args!(
                "cannot connect to Postgres at {self}: no answer within {timeout:?}"
            ))),
        }
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options = self.options();
        match options.get_socket() {
            Some(socket) => write!(f, "{}", socket.display()),
            None => write!(f, "{}:{}", options.get_host(), options.get_port()),
        }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
