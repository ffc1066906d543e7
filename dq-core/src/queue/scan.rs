//! Reading a topic's records from first to last, a page at a time.

use super::Queue;
use super::inspect::bounded;
use crate::store::{MAX_BATCH, Record, Shelf, Timed, Wanted};
use crate::{Group, Page, PageRequest, Result, TopicName};

/// Which records to read.
#[derive(Clone, Debug)]
pub(super) enum Source {
    Shelf(Shelf),
    /// Some of the live ones. A store may give others too.
    Live(Wanted),
    /// Those of one group, or else all that are not plain. A store may give others too.
    Lines(Option<Group>),
}

impl Queue {
    pub(super) async fn records(
        &self,
        topic: &TopicName,
        source: &Source,
        page: &PageRequest,
    ) -> Result<Timed<Page<Record>>> {
        let mut page = bounded(page);
        if let Source::Live(wanted) = source {
            page.wanted = wanted.clone();
        }
        let read = self.client().repeat("list", |store| match source {
            Source::Shelf(shelf) => store.list(topic, *shelf, &page),
            Source::Live(_) => store.list(topic, Shelf::Live, &page),
            Source::Lines(group) => store.lines(topic, group.as_ref(), &page),
        });
        Ok(read.await?)
    }
}

/// Whether a worker has had it since it was put. A record that a worker moves can slip behind a scan, so a scan that must
/// see them all looks again for these.
pub(super) fn is_touched(record: &Record) -> bool {
    record.revision > 0 || record.claims > 0
}

pub(super) struct Scan {
    source: Source,
    /// `None` after the last page.
    request: Option<PageRequest>,
}

impl Scan {
    pub(super) fn new(source: Source) -> Self {
        Self { source, request: Some(PageRequest::first(MAX_BATCH)) }
    }

    pub(super) async fn next_page(
        &mut self,
        queue: &Queue,
        topic: &TopicName,
    ) -> Result<Option<Timed<Vec<Record>>>> {
        let Some(request) = self.request.take() else { return Ok(None) };
        let Timed { now, value: page } = queue.records(topic, &self.source, &request).await?;
        self.request = page.next.map(|cursor| request.after(cursor));
        Ok(Some(Timed::new(now, page.items)))
    }
}
