//! Requests to stop: SIGINT and SIGTERM, or Ctrl-C on Windows.

use std::io;

#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Once this has been made, the signals no longer end the process.
pub(crate) struct Signals {
    #[cfg(unix)]
    streams: [Signal; 2],
    #[cfg(windows)]
    streams: [tokio::signal::windows::CtrlC; 1],
}

impl Signals {
    pub(crate) fn catch() -> io::Result<Self> {
        Ok(Self {
            #[cfg(unix)]
            streams: [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?],
            #[cfg(windows)]
            streams: [tokio::signal::windows::ctrl_c()?],
        })
    }

    pub(crate) async fn next(&mut self) {
        futures::future::select_all(self.streams.iter_mut().map(|stream| Box::pin(stream.recv()))).await;
    }
}
