//! Who may do what.

use std::fmt;

use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderValue, header};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use cookie::{Cookie, SameSite};
use dq_core::{Error, Result};
use futures::FutureExt;
use futures::future::BoxFuture;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::problem::Problem;

const SHORTEST_TOKEN: usize = 16;

/// What a request may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Role {
    /// See every page, and read through the API.
    ReadOnly,
    /// Send through the API, which can also replace a message with the same id. It sees nothing.
    SendOnly,
    /// Everything.
    Full,
}

/// How a [`Dashboard`](crate::Dashboard) decides the [`Role`] of a request. One that gets none is refused.
pub struct Access(Kind);

enum Kind {
    Tokens(Vec<Token>),
    Check(Box<dyn Fn(Parts) -> BoxFuture<'static, Option<Role>> + Send + Sync>),
    Open(Vec<String>, Role),
    Invalid(&'static str),
}

/// It keeps only hashes, which are all of one length and so compare in constant time.
struct Token {
    hash: String,
    /// The value of a browser's cookie. The API does not take it, and the token cannot be worked out from it.
    session: String,
    role: Role,
}

fn hash(purpose: &str, token: &[u8]) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(Sha256::new().chain_update(purpose).chain_update(token).finalize())
}

/// 43 characters from the system's random source, for [`Access::token`].
pub fn random_token() -> std::io::Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| std::io::Error::other(error.to_string()))?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

impl Access {
    /// Whoever has this token: at least 16 printable ASCII characters, with spaces around it ignored.
    ///
    /// The API takes it as `Authorization: Bearer TOKEN`. A browser gives it once, in a form or as `?token=` on any
    /// page, and gets a cookie for it.
    ///
    /// ```
    /// use dq_web::{Access, Role, random_token};
    ///
    /// let access = Access::token(random_token()?, Role::Full).or_token(random_token()?, Role::SendOnly);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn token(token: impl AsRef<str>, role: Role) -> Self {
        Self(Kind::Tokens(Vec::new())).or_token(token, role)
    }

    /// Adds another [`token`](Self::token).
    #[must_use]
    pub fn or_token(self, token: impl AsRef<str>, role: Role) -> Self {
        let token = token.as_ref().trim().as_bytes();
        let new = Token { hash: hash("token", token), session: hash("session", token), role };
        Self(match self.0 {
            Kind::Invalid(why) => Kind::Invalid(why),
            Kind::Check(_) | Kind::Open(..) => Kind::Invalid("`or_token` goes only with `Access::token`"),
            _ if token.len() < SHORTEST_TOKEN => Kind::Invalid("a token needs at least 16 characters"),
            _ if !token.iter().all(u8::is_ascii_graphic) => {
                Kind::Invalid("a token may have only printable ASCII, and no spaces")
            }
            Kind::Tokens(tokens) if tokens.iter().any(|old| old.hash == new.hash) => {
                Kind::Invalid("two tokens are the same")
            }
            Kind::Tokens(tokens) => Kind::Tokens(tokens.into_iter().chain([new]).collect()),
        })
    }

    /// The application's own check, for every request. It also sees what earlier middleware put in the extensions.
    ///
    /// ```
    /// use dq_web::{Access, Role};
    ///
    /// #[derive(Clone)]
    /// struct User {
    ///     is_admin: bool,
    /// }
    ///
    /// let access = Access::check(|request| async move {
    ///     let user = request.extensions.get::<User>()?;
    ///     Some(if user.is_admin { Role::Full } else { Role::ReadOnly })
    /// });
    /// ```
    pub fn check<F>(check: impl Fn(Parts) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Option<Role>> + Send + 'static,
    {
        Self(Kind::Check(Box::new(move |request| check(request).boxed())))
    }

    /// Anyone who can reach it under one of these host names, such as `localhost` or `queue.internal:8080`.
    ///
    /// A name without a port stands for any port. The names stop another site from pointing its own at this server.
    pub fn open(hosts: impl IntoIterator<Item = impl Into<String>>, role: Role) -> Self {
        let hosts: Vec<String> = hosts.into_iter().map(Into::into).collect();
        let is_valid = |host: &String| host.parse::<Authority>().is_ok() && !host.contains(['*', '@']);
        Self(match !hosts.is_empty() && hosts.iter().all(is_valid) {
            true => Kind::Open(hosts, role),
            false => {
                Kind::Invalid("open access needs host names, such as localhost or [::1]:3000, and no `*`")
            }
        })
    }

    pub(crate) fn checked(self) -> Result<Self> {
        if let Kind::Invalid(why) = self.0 { Err(Error::invalid("access", why)) } else { Ok(self) }
    }

    pub(crate) fn has_tokens(&self) -> bool {
        !self.tokens().is_empty()
    }

    fn tokens(&self) -> &[Token] {
        if let Kind::Tokens(tokens) = &self.0 { tokens } else { &[] }
    }

    fn find(&self, given: &str, field: fn(&Token) -> &String) -> Option<&Token> {
        self.tokens().iter().find(|token| field(token).as_bytes().ct_eq(given.as_bytes()).into())
    }

    fn find_token(&self, token: &str) -> Result<&Token, Problem> {
        let found = self.find(&hash("token", token.trim().as_bytes()), |token| &token.hash);
        found.ok_or_else(|| Problem::unauthorized("the token is wrong"))
    }

    pub(crate) async fn role_of(&self, request: &Parts, takes_cookie: bool) -> Result<Role, Problem> {
        match &self.0 {
            Kind::Check(check) => check(request.clone())
                .await
                .ok_or_else(|| Problem::forbidden("you have no access to this queue")),
            Kind::Open(hosts, role) => {
                let is_named = |host: Authority| {
                    let spellings = [host.as_str(), host.host()];
                    hosts.iter().any(|name| spellings.iter().any(|one| one.eq_ignore_ascii_case(name)))
                };
                let is_open = host_of(request).is_some_and(is_named);
                is_open
                    .then_some(*role)
                    .ok_or_else(|| Problem::forbidden("it is not open under this host name"))
            }
            Kind::Tokens(_) | Kind::Invalid(_) => match bearer_of(request) {
                Some(token) => Ok(self.find_token(token)?.role),
                None if takes_cookie => self.role_by_cookie(request).ok_or_else(|| Problem::unauthorized("")),
                None => Err(Problem::unauthorized("it needs the header `Authorization: Bearer TOKEN`")),
            },
        }
    }

    fn role_by_cookie(&self, request: &Parts) -> Option<Role> {
        let lines = request.headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes);
        let (name, mut cookies) =
            (self.cookie_name(), lines.map(String::from_utf8_lossy).flat_map(Cookie::split_parse).flatten());
        cookies.find_map(|cookie| {
            self.find(cookie.value(), |token| &token.session)
                .filter(|_| cookie.name() == name)
                .map(|one| one.role)
        })
    }

    /// Servers on one host share cookies whatever their ports, so each takes a name of its own.
    fn cookie_name(&self) -> String {
        let first = self.tokens().first().map_or("", |token| &token.hash);
        format!("dq-{:.6}", hash("cookie", first.as_bytes()))
    }

    /// The `Set-Cookie` for a token, or with none the one that logs out. It has no path: the browser then takes the
    /// dashboard's prefix as it sees it, whatever a proxy has made of that.
    pub(crate) fn cookie_for(&self, token: Option<&str>, request: &Parts) -> Result<String, Problem> {
        let session = token.map(|token| self.find_token(token)).transpose()?.map(|token| &*token.session);
        let is_https = request.uri.scheme_str() == Some("https")
            || request
                .headers
                .get("x-forwarded-proto")
                .is_some_and(|list| list.as_bytes().starts_with(b"https"));
        let cookie = Cookie::build((self.cookie_name(), session.unwrap_or_default()));
        let cookie = cookie.http_only(true).same_site(SameSite::Lax).secure(is_https);
        Ok(if session.is_some() { cookie } else { cookie.removal() }.to_string())
    }
}

fn bearer_of(request: &Parts) -> Option<&str> {
    let (scheme, token) = request.headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

pub(crate) fn host_of(request: &Parts) -> Option<Authority> {
    request.uri.authority().cloned().or_else(|| request.headers.get(header::HOST)?.as_bytes().try_into().ok())
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Access").finish_non_exhaustive()
    }
}
