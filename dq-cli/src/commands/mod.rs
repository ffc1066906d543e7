//! One module per command, or per family of small ones.

pub(crate) mod cron;
pub(crate) mod groups;
pub(crate) mod import;
pub(crate) mod inspect;
pub(crate) mod listen;
pub(crate) mod parked;
pub(crate) mod schema;
pub(crate) mod send;
pub(crate) mod stats;
pub(crate) mod steer;

use dq_core::store::MAX_BATCH;
use dq_core::{Id, Page, PageRequest, Queue, Raw, Topic, TopicName};

use crate::output::{Format, Row, Table};

/// The topic with its payloads as they are stored, whatever codec the application uses.
fn raw(topic: &TopicName) -> dq_core::Result<Topic<Vec<u8>, Raw>> {
    Topic::named(topic)
}

/// Prints a whole listing, with one page in memory at a time.
async fn print_pages<T, R: Row>(
    queue: &Queue,
    format: Format,
    read: impl AsyncFn(&PageRequest) -> dq_core::Result<Page<T>>,
    row: impl AsyncFn(T) -> dq_core::Result<R>,
) -> anyhow::Result<()> {
    let (mut table, mut request) = (Table::new(format), PageRequest::first(MAX_BATCH));
    loop {
        let page = read(&request).await?;
        let mut rows = Vec::with_capacity(page.items.len());
        for item in page.items {
            rows.push(row(item).await?);
        }
        table.print(&rows, queue.now().await?)?;
        let Some(cursor) = page.next else { return Ok(()) };
        request = request.after(cursor);
    }
}

fn not_found(topic: &TopicName, id: &Id) -> anyhow::Error {
    anyhow::anyhow!("message {id:?} was not found in {topic:?}; `dq parked list` shows those that failed")
}
