//! Where the server is, and how to open a connection to it.

use std::fmt;
use std::time::Duration;

use dq_core::{Error, Result, StoreError};
use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, PgConnection, PgPool};

use crate::error;

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// The URL parameters that the driver reads, beside `options[NAME]`. It logs any other with its value, and that may be
/// a password under a wrong name, or what follows an `&` in one.
const PARAMETERS: &str = "host, hostaddr, port, dbname, user, password, application_name, options, sslmode, \
                          sslrootcert, sslcert, sslkey, statement-cache-capacity";
const OTHER_SPELLINGS: &str = "ssl-mode, ssl-root-cert, ssl-ca, ssl-cert, ssl-key";

/// Why a URL was refused.
#[derive(Debug)]
pub(crate) struct BadUrl(String);

impl BadUrl {
    pub(crate) fn given_as(self, setting: &'static str) -> Error {
        Error::invalid(setting, self.0)
    }
}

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

    /// No refusal quotes the URL.
    pub(crate) fn from_url(url: &str) -> Result<Self, BadUrl> {
        let refuse = |why: &str| Err(BadUrl(why.to_owned()));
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
        let query = tail.split_once('?').map_or("", |(_, query)| query);
        let names =
            query.split('&').filter(|pair| !pair.is_empty()).filter_map(|pair| pair.split('=').next());
        match (1..).zip(names).find(|(_, name)| !is_known(name)) {
            Some((_, "sslpassword")) => {
                return refuse("sslpassword is not supported; use a client key that is not encrypted");
            }
            Some((number, _)) => {
                return refuse(&format!(
                    "parameter {number} after the ? is none of {PARAMETERS}; write an & in a value as %26"
                ));
            }
            None => {}
        }
        match url.parse() {
            Ok(options) => Ok(Self::new(Source::Options(Box::new(options)))),
            Err(sqlx::Error::Configuration(cause)) => refuse(&cause.to_string()),
            Err(cause) => refuse(&cause.to_string()),
        }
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
        let timeout = self.connect_timeout;
        match tokio::time::timeout(timeout, self.options().connect()).await {
            Ok(connected) => connected.map_err(|cause| error::cannot_connect(self, cause)),
            Err(_) => Err(StoreError::unavailable(format_args!(
                "cannot connect to Postgres at {self}: no answer within {timeout:?}"
            ))),
        }
    }
}

fn is_known(name: &str) -> bool {
    PARAMETERS.split(", ").chain(OTHER_SPELLINGS.split(", ")).any(|known| known == name)
        || ["options[", "options%5B", "options%5b"].iter().any(|start| name.starts_with(start))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_that_the_driver_would_log_are_refused_unquoted() {
        for (query, number) in [
            ("Password=secret", 1),
            ("pwd=secret", 1),
            ("password=a&secret", 2),
            ("port=1&&secret=b", 2),
            ("=secret", 1),
        ] {
            let BadUrl(why) = Server::from_url(&format!("postgres://me@localhost/db?{query}")).unwrap_err();
            assert!(why.starts_with(&format!("parameter {number} ")) && !why.contains("secret"), "{why}");
        }
    }

    #[test]
    fn parameters_that_the_driver_reads_pass() {
        let url =
            "postgres://localhost?user=me&password=a%26b=c&ssl-mode=disable&options[a]=1&options%5Bb%5D=2&";
        let options = Server::from_url(url).unwrap().options();
        assert_eq!((options.get_username(), options.get_options()), ("me", Some("-c a=1 -c b=2")));
    }
}
