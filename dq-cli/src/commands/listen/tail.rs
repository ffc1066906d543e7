//! Passing a command's standard error on, and keeping its last lines.

use std::io::{self, PipeWriter, Read, Write};
use std::time::Duration;

use tokio::sync::watch;

/// With the command's name and status, this fits in an entry of the history.
const MOST_BYTES: usize = 800;
const MOST_LINES: usize = 5;
/// A child of the command may keep the pipe open.
const PATIENCE: Duration = Duration::from_millis(200);

pub(super) struct Tail(watch::Receiver<Vec<u8>>);

impl Tail {
    /// It copies on a thread of its own, so a slow reader holds up only the command.
    pub(super) fn start() -> io::Result<(Self, PipeWriter)> {
        let ((mut reader, writer), (sender, last_bytes)) = (io::pipe()?, watch::channel(Vec::new()));
        std::thread::Builder::new().spawn(move || {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(length @ 1..) = reader.read(&mut buffer) {
                sender.send_modify(|last| {
                    last.extend_from_slice(&buffer[length.saturating_sub(MOST_BYTES)..length]);
                    last.drain(..last.len().saturating_sub(MOST_BYTES));
                });
                let _ = io::stderr().write_all(&buffer[..length]);
            }
        })?;
        Ok((Self(last_bytes), writer))
    }

    /// For a command that has ended: waits until all is passed on, and gives the last lines that are not blank.
    pub(super) async fn last_lines(mut self) -> String {
        let _ = tokio::time::timeout(PATIENCE, self.0.wait_for(|_| false)).await;
        let bytes = self.0.borrow();
        let text = String::from_utf8_lossy(&bytes);
        let mut lines: Vec<_> = text.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect();
        let is_first_cut = bytes.len() == MOST_BYTES && lines.len() > 1;
        lines.drain(..lines.len().saturating_sub(MOST_LINES).max(is_first_cut.into()));
        lines.join("\n")
    }
}
