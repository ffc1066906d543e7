//! Standard error by way of a thread, so that leases are kept up while a slow reader blocks it.

use std::io::{self, Write};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use super::text;

/// Lines beyond this many are dropped.
const BACKLOG: usize = 10_000;
const PATIENCE_AT_THE_END: Duration = Duration::from_secs(1);

enum Order {
    Write(String),
    Confirm(mpsc::Sender<()>),
}

static WRITER: LazyLock<mpsc::SyncSender<Order>> = LazyLock::new(|| {
    let (sender, orders) = mpsc::sync_channel(BACKLOG);
    std::thread::spawn(move || {
        for order in orders {
            match order {
                Order::Write(line) => drop(io::stderr().write_all(line.as_bytes())),
                Order::Confirm(waiter) => drop(waiter),
            }
        }
    });
    sender
});

/// Takes events, each of which comes as one write of one line, and never waits.
pub(crate) struct Log;

impl Log {
    pub(crate) fn line(line: &(impl AsRef<[u8]> + ?Sized)) {
        let _ = WRITER.try_send(Order::Write(text::escape(line) + "\n"));
    }

    /// Waits a little for the lines so far to be written.
    pub(crate) fn drain() {
        let (waiter, written) = mpsc::channel();
        if LazyLock::get(&WRITER).is_some_and(|writer| writer.try_send(Order::Confirm(waiter)).is_ok()) {
            let _ = written.recv_timeout(PATIENCE_AT_THE_END);
        }
    }
}

impl Write for Log {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        Self::line(event.strip_suffix(b"\n").unwrap_or(event));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
