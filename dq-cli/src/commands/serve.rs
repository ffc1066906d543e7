//! `dq serve`.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::Context;
use axum::serve::ListenerExt;
use dq_web::{Access, Dashboard, Role, random_token};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use super::send::longest_line;
use crate::connect::Setup;
use crate::exit::Misuse;
use crate::input::variable;
use crate::output::{Format, note};
use crate::signals::Signals;

/// How long requests may take to finish after a signal.
const GRACE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(crate) struct Serve {
    /// The address and port; it speaks plain HTTP, so put a proxy with TLS before any that others can reach
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7878")]
    listen: String,
    /// Refuse every change, sends included
    #[arg(long)]
    read_only: bool,
}

impl Serve {
    pub(crate) async fn run(self, setup: Setup, format: Format) -> anyhow::Result<()> {
        let (access, made) = self.access()?;
        let listener = TcpListener::bind(&self.listen).await.map_err(|error| match error.kind() {
            std::io::ErrorKind::InvalidInput => {
                Misuse("--listen takes HOST:PORT, as in 127.0.0.1:7878".into()).into()
            }
            _ => anyhow::Error::from(error).context(format!("cannot listen on {}", self.listen)),
        })?;
        let (title, max_body) = (setup.namespace.to_string(), longest_line(&setup.settings).max(8 << 20));
        let queue = if self.read_only { setup.open().await? } else { setup.open_or_create().await? };
        let dashboard = Dashboard::new(queue, access).title(if title == "dq" { "" } else { &title });
        let router = dashboard.max_body(max_body.try_into()?).router()?;

        let mut signals = Signals::catch()?;
        let url = url_of(listener.local_addr()?, made);
        format.report(&json!({ "url": url }), format_args!("serving on {url}"))?;
        let (stop, stopped) = oneshot::channel();
        let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
        let server = axum::serve(listener, router).with_graceful_shutdown(async { _ = stopped.await });
        let grace_ends = async {
            signals.next().await;
            let _ = stop.send(());
            let _ = tokio::time::timeout(GRACE, signals.next()).await;
        };
        tokio::select! {
            ended = server => ended.context("cannot serve"),
            () = grace_ends => Ok(()),
        }
    }

    /// With the token, if it had to be made.
    fn access(&self) -> anyhow::Result<(Access, Option<String>)> {
        let (token, made) = match variable("DQ_TOKEN")? {
            Some(token) => (token, None),
            None => random_token().map(|token| (token.clone(), Some(token)))?,
        };
        let mut access = Access::token(token, if self.read_only { Role::ReadOnly } else { Role::Full });
        match variable("DQ_SEND_TOKEN")? {
            Some(_) if self.read_only => note("DQ_SEND_TOKEN is not accepted, because of --read-only"),
            Some(token) => access = access.or_token(token, Role::SendOnly),
            None => {}
        }
        Ok((access, made))
    }
}

fn url_of(mut address: SocketAddr, token: Option<String>) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("http://{address}/{}", token.map(|token| format!("?token={token}")).unwrap_or_default())
}
