//! Reading a URL. No refusal quotes it, since any part may be a misplaced password.

use dq_core::Error;
use sqlx::postgres::PgConnectOptions;

/// The URL parameters that the driver reads, beside `options[NAME]`. It logs any other with its value, and that may be
/// a password under a wrong name, or what follows an `&` in one.
const PARAMETERS: &str = "host, hostaddr, port, dbname, user, password, application_name, options, sslmode, \
                          sslrootcert, sslcert, sslkey, statement-cache-capacity";
const OTHER_SPELLINGS: &str = "ssl-mode, ssl-root-cert, ssl-ca, ssl-cert, ssl-key";

/// Parameters of other drivers that hosts put in their URLs. These are safe to name.
const FOREIGN_PARAMETERS: &str = "channel_binding, connect_timeout, connection_limit, gssencmode, keepalives, \
                                  keepalives_count, keepalives_idle, keepalives_interval, pgbouncer, pool_timeout, \
                                  schema, ssl, sslnegotiation, sslsni, supa, target_session_attrs";

/// Why a URL was refused.
#[derive(Debug)]
pub(crate) struct BadUrl(String);

impl BadUrl {
    pub(crate) fn given_as(self, setting: &'static str) -> Error {
        Error::invalid(setting, self.0)
    }
}

fn refuse<T>(why: impl Into<String>) -> Result<T, BadUrl> {
    Err(BadUrl(why.into()))
}

pub(crate) fn parse(url: &str) -> Result<PgConnectOptions, BadUrl> {
    let Some(rest) = url.strip_prefix("postgres://").or_else(|| url.strip_prefix("postgresql://")) else {
        return refuse("it must start with postgres:// or postgresql://");
    };
    // Otherwise a part of the password would pass for the host or the database, and be shown as such.
    let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    if authority.contains(':') && tail.contains('@') {
        return refuse("it has an @ after the host; percent-encode any @, /, ? or # in a name or password");
    }
    if authority.rsplit('@').next().is_some_and(|host| host.contains(',')) {
        return refuse("it has several hosts; give one that always leads to the primary");
    }
    let query = tail.split_once('?').map_or("", |(_, query)| query);
    let parameters = query.split('&').filter(|pair| !pair.is_empty());
    (1..).zip(parameters.clone()).try_for_each(|(number, pair)| check_parameter(number, pair))?;

    // libpq's form for a socket, `user@/database?host=/path`, has an empty host that the driver refuses.
    let is_socket_form =
        authority.ends_with('@') && parameters.into_iter().any(|pair| pair.starts_with("host="));
    let stand_in = if is_socket_form { "localhost" } else { "" };
    format!("postgres://{authority}{stand_in}{tail}").parse().map_err(explain)
}

/// The driver quotes a value that it doesn't know. One that is more than a word may have run on into a password.
fn explain(error: sqlx::Error) -> BadUrl {
    let why = error.to_string().replace("error with configuration: ", "");
    let quote = why.find('"').zip(why.rfind('"')).and_then(|(first, last)| why.get(first..=last));
    let is_a_word =
        |quote: &str| quote.trim_matches('"').chars().all(|c| c.is_ascii_alphabetic() || c == '-');
    BadUrl(quote.filter(|quote| !is_a_word(quote)).map(|quote| why.replace(quote, "***")).unwrap_or(why))
}

fn check_parameter(number: usize, pair: &str) -> Result<(), BadUrl> {
    let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
    let is_among = |names: &str| names.split(", ").any(|known| known == name);
    let is_an_option = ["options[", "options%5B", "options%5b"].iter().any(|start| name.starts_with(start));
    match (name, value) {
        ("sslpassword", _) => refuse("sslpassword is not supported; use a client key that is not encrypted"),
        ("sslrootcert", "system") => refuse(
            "sslrootcert=system is not supported; sslmode=verify-full without it trusts the system's roots",
        ),
        _ if is_among(PARAMETERS) || is_among(OTHER_SPELLINGS) || is_an_option => Ok(()),
        _ if is_among(FOREIGN_PARAMETERS) => refuse(format!("the driver does not support {name}; remove it")),
        _ => refuse(format!(
            "parameter {number} after the ? is none of {PARAMETERS}; write an & in a value as %26"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_says_what_to_change_and_quotes_no_value() {
        for (rest, start) in [
            ("h/db?Password=secret", "parameter 1 "),
            ("h/db?pwd=secret", "parameter 1 "),
            ("h/db?password=a&secret", "parameter 2 "),
            ("h/db?port=1&&secret=b", "parameter 2 "),
            ("h/db?=secret", "parameter 1 "),
            ("h/db?sslmode=require?password=secret", "unknown value *** for `ssl_mode`"),
            ("h/db?sslmode=require&channel_binding=require", "the driver does not support channel_binding;"),
            ("h/db?sslrootcert=system", "sslrootcert=system is not supported"),
            ("h1:5432,h2:5432/db", "it has several hosts"),
        ] {
            let BadUrl(why) = parse(&format!("postgres://me@{rest}")).unwrap_err();
            assert!(why.starts_with(start) && !why.contains("secret"), "{rest}: {why}");
        }
    }

    #[test]
    fn parameters_that_the_driver_reads_pass() {
        let url =
            "postgres://localhost?user=me&password=a%26b=c&ssl-mode=disable&options[a]=1&options%5Bb%5D=2&";
        let options = parse(url).unwrap();
        assert_eq!((options.get_username(), options.get_options()), ("me", Some("-c a=1 -c b=2")));
    }

    #[test]
    fn a_socket_may_follow_an_empty_host() {
        let options = parse("postgresql://me:p,w@/shop?host=/run/postgresql").unwrap();
        assert_eq!(options.get_socket().unwrap().to_str(), Some("/run/postgresql"));
        assert_eq!((options.get_username(), options.get_database()), ("me", Some("shop")));
    }
}
