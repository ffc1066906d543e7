//! Opens connections.

use std::time::Duration;

use dq_core::{Result, StoreError};
use redis::io::tcp::TcpSettings;
use redis::io::tcp::socket2::TcpKeepalive;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, IntoConnectionInfo, ProtocolVersion, PushInfo,
    RedisConnectionInfo, RedisResult,
};
use tokio_util::sync::CancellationToken;

use super::failure::connect_error;
use super::{Address, Connection, Credentials, Target, Timeouts};

/// Shorter than the time after which common firewalls and load balancers forget an idle connection.
const KEEPALIVE: Duration = Duration::from_secs(60);

/// All that a connection needs except its address.
#[derive(Clone)]
pub(crate) struct Dialer {
    login: RedisConnectionInfo,
    /// A TLS address whose settings every connection copies.
    tls: Option<ConnectionAddr>,
    timeouts: Timeouts,
}

impl Dialer {
    pub(super) fn new(target: &Target, timeouts: Timeouts) -> Result<Self> {
        #[cfg(feature = "tls")]
        let tls = target.tls.then(|| tls::template(&target.certificates)).transpose()?;
        #[cfg(not(feature = "tls"))]
        let tls = None;
        Ok(Self { login: login(&target.credentials).set_db(target.database.into()), tls, timeouts })
    }

    pub(super) fn for_sentinels(&self, credentials: &Credentials) -> Self {
        Self { login: login(credentials), ..self.clone() }
    }

    /// Connects and logs in. `on_push` gets what the server sends unasked.
    pub(crate) async fn dial(
        &self,
        address: &Address,
        on_push: impl Fn(PushInfo) + Send + Sync + 'static,
    ) -> Result<Connection, StoreError> {
        // The driver drops the push handler when the connection ends, and with it this guard.
        let closed = CancellationToken::new();
        let guard = closed.clone().drop_guard();
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(self.timeouts.connect))
            .set_response_timeout(Some(self.timeouts.response))
            .set_push_sender(move |push| {
                let _ = &guard;
                on_push(push);
                Ok::<(), ()>(())
            });
        let connect =
            async { self.client(address)?.get_multiplexed_async_connection_with_config(&config).await };
        match connect.await {
            Ok(driver) => Ok(Connection::new(driver, address.clone(), self.timeouts.response, closed)),
            Err(error) => Err(connect_error(address, &error, self.timeouts.connect)),
        }
    }

    fn client(&self, address: &Address) -> RedisResult<Client> {
        let address = match (address.clone(), self.tls.clone()) {
            (Address::Unix(path), _) => ConnectionAddr::Unix(path),
            (Address::Tcp { host, port }, Some(ConnectionAddr::TcpTls { tls_params, .. })) => {
                ConnectionAddr::TcpTls { host, port, insecure: false, tls_params }
            }
            (Address::Tcp { host, port }, _) => ConnectionAddr::Tcp(host, port),
        };
        let tcp =
            TcpSettings::default().set_nodelay(true).set_keepalive(TcpKeepalive::new().with_time(KEEPALIVE));
        Client::open(
            address.into_connection_info()?.set_tcp_settings(tcp).set_redis_settings(self.login.clone()),
        )
    }
}

fn login(credentials: &Credentials) -> RedisConnectionInfo {
    let mut login =
        RedisConnectionInfo::default().set_protocol(ProtocolVersion::RESP3).set_skip_set_lib_name();
    if let Some(username) = &credentials.username {
        // Without a password the driver would skip the login, and quietly act as the default user.
        login = login.set_username(username).set_password("");
    }
    match &credentials.password {
        Some(password) => login.set_password(password),
        None => login,
    }
}

#[cfg(feature = "tls")]
mod tls {
    use dq_core::{Error, Result};
    use redis::{Client, ClientTlsConfig, ConnectionAddr, TlsCertificates};
    use rustls::crypto::{CryptoProvider, ring};
    use rustls::pki_types::CertificateDer;
    use rustls::pki_types::pem::PemObject;

    use crate::net::target::Certificates;

    pub(super) fn template(Certificates { roots, chain, key }: &Certificates) -> Result<ConnectionAddr> {
        if CryptoProvider::get_default().is_none() {
            // This fails only if another thread has just installed one, which serves as well.
            #[allow(deprecated, reason = "ring has no post-quantum exchange, but is far lighter to build")]
            let _ = ring::default_provider().install_default();
        }
        for (name, pem) in [("root_certificates", roots), ("client_certificate", chain)] {
            if pem.as_ref().is_some_and(|pem| CertificateDer::from_pem_slice(pem).is_err()) {
                return Err(Error::invalid(name, "it is not a certificate in PEM form"));
            }
        }
        let client_tls = (chain.clone().zip(key.clone()))
            .map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
        let blank =
            ConnectionAddr::TcpTls { host: String::new(), port: 0, insecure: false, tls_params: None };
        match Client::build_with_tls(blank, TlsCertificates { client_tls, root_cert: roots.clone() }) {
            Ok(client) => Ok(client.get_connection_info().addr().clone()),
            // What follows the colon may quote a line of the private key.
            Err(error) => Err(Error::invalid(
                if chain.is_some() { "client_certificate" } else { "root_certificates" },
                error.to_string().split(':').next().unwrap_or_default(),
            )),
        }
    }
}
