//! Printing deliveries on a thread of their own, so that leases are kept up while a slow reader blocks it.

use std::sync::mpsc;
use std::time::SystemTime;

use dq_core::{Delivery, Headers, Id};
use serde::Serialize;
use tokio::sync::oneshot;

use crate::output::{Format, Grouping, Millis, Payload, Row, Table, Unwritten, text};

type Confirm = oneshot::Sender<Result<(), Unwritten>>;

/// Holds no more lines than the worker has slots, since each handler waits for its own.
pub(super) struct Printer(mpsc::Sender<(Started, Confirm)>);

impl Printer {
    pub(super) fn spawn(format: Format) -> Self {
        let (sender, lines) = mpsc::channel::<(Started, Confirm)>();
        std::thread::spawn(move || {
            let mut table = Table::of_width(format, usize::MAX);
            // A line that nobody waits for belongs to a message that was handed back.
            for (line, confirm) in lines.iter().filter(|(_, confirm)| !confirm.is_closed()) {
                let _ = confirm.send(table.print(&[line], SystemTime::now()));
            }
        });
        Self(sender)
    }

    /// Returns once the line has been written and flushed.
    pub(super) async fn print(&self, delivery: &Delivery<Vec<u8>>) -> anyhow::Result<()> {
        let (confirm, confirmation) = oneshot::channel();
        let _ = self.0.send((Started::now(delivery), confirm));
        Ok(confirmation.await??)
    }
}

/// Ends when standard output is a pipe that has lost its reader, so that `dq listen | head -1` need not wait for a
/// second message to find out.
pub(super) async fn reader_leaves() {
    #[cfg(unix)]
    {
        use rustix::event::{PollFd, PollFlags, poll};

        let (tell, told) = oneshot::channel();
        std::thread::spawn(move || {
            let stdout = std::io::stdout();
            let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
            let _ = rustix::io::retry_on_intr(|| poll(&mut watched, None));
            tell.send(watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP))
        });
        if told.await == Ok(true) {
            return;
        }
    }
    std::future::pending().await
}

#[derive(Serialize)]
struct Started {
    id: Id,
    #[serde(flatten)]
    payload: Payload,
    due_ms: Millis,
    started_ms: Millis,
    attempt: u32,
    segment: Option<usize>,
    #[serde(flatten)]
    grouping: Grouping,
    node: String,
    headers: Headers,
}

impl Started {
    fn now(delivery: &Delivery<Vec<u8>>) -> Self {
        let meta = delivery.meta();
        Self {
            started_ms: Millis(SystemTime::now()),
            id: meta.id().clone(),
            payload: Payload(delivery.to_vec()),
            due_ms: Millis(meta.due()),
            attempt: meta.attempt(),
            segment: meta.segment().map(|segment| segment.index),
            grouping: Grouping::new(meta.group(), meta.priority()),
            node: meta.node().name().to_owned(),
            headers: meta.headers().clone(),
        }
    }
}

impl Row for Started {
    const HEADINGS: &[&str] = &["STARTED", "ID", "GROUP", "PRIORITY", "ATTEMPT", "SEGMENT", "PAYLOAD"];
    const OPTIONAL: &[&str] = &["GROUP", "PRIORITY", "SEGMENT"];

    /// The payload is whole, since this line may be all that is left of the message.
    fn cells(&self, _: SystemTime) -> Vec<String> {
        let [group, priority] = self.grouping.cells();
        vec![
            self.started_ms.to_string(),
            self.id.to_string(),
            group,
            priority,
            self.attempt.to_string(),
            self.segment.map(|index| index.to_string()).unwrap_or_default(),
            text::escape(&self.payload.0),
        ]
    }
}
