//! The settings of a [`RedisStore`].

use std::fmt;
use std::time::Duration;

use dq_core::store::Namespace;
use dq_core::{Error, Result};

use crate::net::{Deployment, Router, Target, Timeouts};
use crate::{RedisStore, url};

/// Settings for a [`RedisStore`], from [`RedisStore::builder`]. They override those in the URL, and
/// [`connect`](Self::connect) checks them all.
///
/// ```
/// # #[tokio::main] async fn main() -> dq_redis::Result<()> {
/// # let url = dq_harness::redis_url();
/// use std::time::Duration;
///
/// let store = dq_redis::RedisStore::builder(url)
///     .namespace("shop")
///     .response_timeout(Duration::from_secs(4))
///     .connect()
///     .await?;
/// # Ok(()) }
/// ```
#[must_use = "a builder does nothing until it connects"]
pub struct RedisStoreBuilder {
    target: Result<Target>,
    namespace: Result<Namespace>,
    timeouts: Timeouts,
}

impl RedisStoreBuilder {
    pub(crate) fn new(url: &str) -> Self {
        Self { target: url::parse(url), namespace: Ok(Namespace::default()), timeouts: Timeouts::default() }
    }

    /// The prefix of every key and channel: 1 to 48 of `a-z`, `0-9`, `_` and `-`. The default is `dq`.
    pub fn namespace(self, namespace: impl AsRef<str>) -> Self {
        Self { namespace: Namespace::new(namespace), ..self }
    }

    /// The ACL user to log in as.
    pub fn username(self, username: impl Into<String>) -> Self {
        self.edit(|target| target.credentials.username = Some(username.into()))
    }

    /// The password, as it is: unlike one in the URL it needs no escaping.
    pub fn password(self, password: impl Into<String>) -> Self {
        self.edit(|target| target.credentials.password = Some(password.into()))
    }

    /// Takes the URL's hosts for nodes of a Redis Cluster, as `redis+cluster://` does.
    pub fn cluster(self) -> Self {
        self.edit(|target| target.deployment = Deployment::Cluster)
    }

    /// Takes the URL's hosts for Sentinels that watch the primary of this name, as `redis+sentinel://` does.
    /// The default port stays that of the URL's scheme.
    pub fn sentinel(self, primary: impl Into<String>) -> Self {
        self.edit(|target| target.deployment = Deployment::Sentinel(primary.into()))
    }

    /// The ACL user for the Sentinels themselves. [`username`](Self::username) is only for the servers they watch.
    pub fn sentinel_username(self, username: impl Into<String>) -> Self {
        self.edit(|target| target.sentinel_credentials.username = Some(username.into()))
    }

    /// The password for the Sentinels themselves. [`password`](Self::password) is only for the servers they watch.
    pub fn sentinel_password(self, password: impl Into<String>) -> Self {
        self.edit(|target| target.sentinel_credentials.password = Some(password.into()))
    }

    /// Uses TLS for every connection, as `rediss://` does. Needs the feature `tls`.
    #[cfg(feature = "tls")]
    pub fn tls(self) -> Self {
        self.edit(|target| target.tls = true)
    }

    /// Uses TLS, and trusts these PEM certificates instead of the system's. Needs the feature `tls`.
    #[cfg(feature = "tls")]
    pub fn root_certificates(self, pem: impl Into<Vec<u8>>) -> Self {
        self.tls().edit(|target| target.certificates.roots = Some(pem.into()))
    }

    /// Uses TLS, and presents this PEM certificate chain to servers that ask for one. Needs the feature `tls`.
    #[cfg(feature = "tls")]
    pub fn client_certificate(self, chain_pem: impl Into<Vec<u8>>, key_pem: impl Into<Vec<u8>>) -> Self {
        self.tls().edit(|target| {
            target.certificates.chain = Some(chain_pem.into());
            target.certificates.key = Some(key_pem.into());
        })
    }

    /// How long opening a connection and logging in may take. The default is 3 seconds.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.timeouts.connect = timeout;
        self
    }

    /// How long a whole answer may take before the call fails and its connection is replaced. The default is
    /// 3 seconds. Keep it below the queue's deadline for a call, so that there is time to try again.
    pub fn response_timeout(mut self, timeout: Duration) -> Self {
        self.timeouts.response = timeout;
        self
    }

    /// Connects, and checks that the server can hold a queue. It writes nothing.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] for a bad URL or setting. [`Error::Store`] if the server cannot be reached, refuses the
    /// credentials, is too old, or holds a layout that is too new.
    pub async fn connect(self) -> Result<RedisStore> {
        let (target, namespace) = (self.target?, self.namespace?);
        let Timeouts { connect, response } = self.timeouts;
        for (name, timeout) in [("connect_timeout", connect), ("response_timeout", response)] {
            if timeout.is_zero() {
                return Err(Error::invalid(name, "it must be longer than zero"));
            }
        }
        target.check()?;
        let router = Router::discover(&target, self.timeouts).await?;
        Ok(RedisStore::open(router, namespace, target.database).await?)
    }

    fn edit(mut self, change: impl FnOnce(&mut Target)) -> Self {
        if let Ok(target) = &mut self.target {
            change(target);
        }
        self
    }
}

impl fmt::Debug for RedisStoreBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStoreBuilder")
            .field("target", &self.target)
            .field("namespace", &self.namespace)
            .field("timeouts", &self.timeouts)
            .finish()
    }
}
