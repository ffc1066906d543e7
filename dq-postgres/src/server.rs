//! Where the server is, and how to open a connection to it.

use std::fmt;
use std::time::Duration;

use dq_core::{Error, Result, StoreError};
use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, PgConnection, PgPool};

use crate::error;

/// A source of connection options. `Debug` and `Display` show no password.
#[derive(Clone)]
pub(crate) enum Server {
    Options(Box<PgConnectOptions>),
    /// Asked anew for each connection, since an application may rotate its pool's credentials.
    Pool(PgPool),
}

impl Server {
    /// Reads the setting `what`. No refusal quotes the URL.
    pub(crate) fn from_url(what: &'static str, url: &str) -> Result<Self> {
        let refuse = |why: &str| Err(Error::invalid(what, why));
        let Some(rest) = url.strip_prefix("postgres://").or_else(|| url.strip_prefix("postgresql://")) else {
            return refuse("it must start with postgres:// or postgresql://");
        };
        // Otherwise a part of the password would pass for the host or the database, and be shown as such.
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        if authority.contains(':') && tail.contains('@') {
            return refuse(
                "it has an @ after the host; percent-encode any @, /, ? or # in a name or password",
            );
        }
        // The driver would log this parameter, as one that it doesn't know.
        if tail.contains("sslpassword=") {
            return refuse("sslpassword is not supported; use a client key that is not encrypted");
        }
        match url.parse() {
            Ok(options) => Ok(Self::Options(Box::new(options))),
            Err(sqlx::Error::Configuration(cause)) => refuse(&cause.to_string()),
            Err(cause) => refuse(&cause.to_string()),
        }
    }

    pub(crate) fn options(&self) -> PgConnectOptions {
        let options = match self {
            Self::Options(options) => (**options).clone(),
            Self::Pool(pool) => (*pool.connect_options()).clone(),
        };
        let name = options.get_application_name().unwrap_or("dq").to_owned();
        // PgBouncer refuses `extra_float_digits` by default, and dq reads no floats.
        options.application_name(&name).extra_float_digits(None).disable_statement_logging()
    }

    pub(crate) async fn connect(&self, timeout: Duration) -> Result<PgConnection, StoreError> {
        match tokio::time::timeout(timeout, self.options().connect()).await {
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
