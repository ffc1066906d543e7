//! Requests to stop: SIGINT, SIGTERM and a terminal's SIGHUP, or Ctrl-C on Windows.

use std::io;

/// Once this has been made, the signals no longer end the process.
pub(crate) struct Signals {
    #[cfg(unix)]
    streams: Vec<tokio::signal::unix::Signal>,
    #[cfg(windows)]
    streams: Vec<tokio::signal::windows::CtrlC>,
}

impl Signals {
    #[cfg(unix)]
    pub(crate) fn catch() -> io::Result<Self> {
        use std::io::IsTerminal;

        use tokio::signal::unix::{SignalKind, signal};

        // `nohup` leaves no terminal on either, and catching the signal would undo its work.
        let hangup = (io::stdout().is_terminal() || io::stderr().is_terminal()).then(SignalKind::hangup);
        let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup);
        Ok(Self { streams: kinds.map(signal).collect::<io::Result<_>>()? })
    }

    #[cfg(windows)]
    pub(crate) fn catch() -> io::Result<Self> {
        Ok(Self { streams: vec![tokio::signal::windows::ctrl_c()?] })
    }

    pub(crate) async fn next(&mut self) {
        futures::future::select_all(self.streams.iter_mut().map(|stream| Box::pin(stream.recv()))).await;
        // A hangup comes from both the shell and the kernel, and must not count as two requests. It stays caught.
        self.streams.truncate(2);
    }
}
