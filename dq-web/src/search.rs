//! Filters as they are written in links, and reading what they match within a page's time.

use std::time::{Duration, SystemTime};

use dq_core::store::{MAX_BATCH, Timestamp};
use dq_core::{Cursor, Filter, Group, Id, Page, PageRequest, Selection, SweepBuilder, TopicName};
use tokio::time::Instant;

use crate::link::Link;
use crate::problem::{Problem, Result};
use crate::redaction::Redaction;
use crate::tasks::Change;

/// The parameters of a filter. `from` and `to` are Unix milliseconds.
pub(crate) const CONDITIONS: [&str; 9] =
    ["status", "model", "group", "prefix", "header", "reason", "error", "from", "to"];

pub(crate) const ROWS: usize = 50;
/// So that no call holds the store for long.
const PAGE_BYTES: usize = 1 << 20;

/// `base` with the conditions of a link.
pub(crate) fn filter_of(
    link: &Link,
    base: Filter,
    topic: &TopicName,
    redaction: &Redaction,
) -> Result<Filter> {
    let mut filter = link.parsed("status")?.into_iter().fold(base, Filter::status);
    filter = link.parsed("model")?.into_iter().fold(filter, Filter::model);
    filter = link.parsed::<Group>("group")?.into_iter().fold(filter, Filter::group);
    filter = link.get("prefix").into_iter().fold(filter, Filter::id_prefix);
    filter = link.parsed("reason")?.into_iter().fold(filter, Filter::reason);
    if let Some(header) = link.get("header") {
        let (name, value) = parse_header(header)?;
        if redaction.header(topic, name, value).as_deref() != Some(value) {
            return Err(Problem::forbidden("this header is hidden, so it cannot be searched for"));
        }
        filter = filter.header(name, value);
    }
    if let Some(error) = link.get("error") {
        if redaction.errors.is_some() {
            return Err(Problem::forbidden("errors are not shown as they are, so they cannot be searched"));
        }
        filter = filter.error(error);
    }
    Ok(match due_times(link)? {
        Some(times) => filter.due(times),
        None => filter,
    })
}

/// The messages that a change is for.
pub(crate) enum Target {
    /// An id, or the key of a parked message.
    One(Id),
    Matching(Box<Filter>),
}

impl Target {
    /// Only the parameter `all` means every message.
    pub(crate) fn of(link: &Link, change: Change, topic: &TopicName, redaction: &Redaction) -> Result<Self> {
        let name = if change.is_of_parked() { "key" } else { "id" };
        if let Some(id) = link.parsed(name)? {
            link.check_strictly(&["topic", name])?;
            return Ok(Self::One(id));
        }
        link.check_strictly(
            &[&CONDITIONS[..], &["topic", "all", "further", "expected", "count_only"]].concat(),
        )?;
        let base = if link.get("all") == Some("yes") { Filter::all() } else { Filter::new() };
        let filter = filter_of(link, base, topic, redaction)?;
        if filter == Filter::new() {
            return Err(Problem::bad_request("it names no message and has no filter"));
        }
        Ok(Self::Matching(Box::new(filter)))
    }
}

/// A dry run that counts the messages that a change would touch.
pub(crate) fn count(selection: &Selection<Vec<u8>>, change: Change, now: SystemTime) -> SweepBuilder {
    let sweep = match change {
        Change::Run => selection.reschedule(now),
        Change::Reschedule | Change::Cancel => selection.cancel(),
        Change::Replay | Change::Discard => selection.discard(),
    };
    sweep.dry_run()
}

pub(crate) fn due_times(link: &Link) -> Result<Option<std::ops::Range<SystemTime>>> {
    let time = |name| Ok::<_, Problem>(link.parsed(name)?.map(Timestamp::from_millis));
    Ok(match (time("from")?, time("to")?) {
        (None, None) => None,
        (from, to) => Some(from.unwrap_or(Timestamp::MIN).into()..to.unwrap_or(Timestamp::MAX).into()),
    })
}

pub(crate) fn parse_header(text: &str) -> Result<(&str, &str)> {
    text.split_once('=').ok_or_else(|| Problem::bad_request("a header is written NAME=VALUE"))
}

/// How far a page counts. Its links offer the next step, which is ten times as far.
#[derive(Clone, Copy, Default)]
pub(crate) struct Effort(u32);

impl Effort {
    /// Counting further than this could outlast the store's timeout.
    const MOST: u32 = 2;

    pub(crate) fn of(link: &Link) -> Result<Self> {
        Ok(Self(link.parsed("further")?.unwrap_or(0).min(Self::MOST)))
    }

    pub(crate) fn is_least(self) -> bool {
        self.0 == 0
    }

    /// Where counting is slow, each count stops here.
    pub(crate) fn cap(self) -> u64 {
        20_000 * 10u64.pow(self.0)
    }

    /// No further call to the store begins after this.
    pub(crate) fn deadline(self) -> Instant {
        Instant::now() + Duration::from_millis(100) * 10u32.pow(self.0)
    }

    pub(crate) fn further(self, link: &Link) -> Option<Link> {
        (self.0 < Self::MOST).then(|| link.without("notice").with("further", self.0 + 1))
    }
}

/// Reads on from the link's cursor until it has about [`ROWS`] matches, the listing ends or the time is up.
pub(crate) async fn find<T, F>(link: &Link, read: impl Fn(PageRequest) -> F) -> Result<Page<T>>
where
    F: Future<Output = dq_core::Result<Page<T>>>,
{
    let (deadline, mut found) = (Effort::default().deadline(), Vec::new());
    let mut request = PageRequest::first(ROWS).with_max_bytes(PAGE_BYTES);
    request.after = link.get("after").map(Cursor::new);
    loop {
        let page = read(request.clone()).await?;
        // A cursor can stand only at the end of a page, so one with too many matches is read again, shorter.
        if page.items.len() > ROWS && request.limit > ROWS {
            request.limit = (request.limit / 4).max(ROWS);
            continue;
        }
        if page.items.len() < ROWS / 4 {
            request.limit = (request.limit * 4).min(MAX_BATCH);
        }
        found.extend(page.items);
        if page.next.is_none() || found.len() >= ROWS || Instant::now() >= deadline {
            return Ok(Page::new(found, page.next));
        }
        request.after = page.next;
    }
}

/// Passes everything that a listing gives in time to `visit`, and tells whether it came to the end.
pub(crate) async fn visit_all<T, F>(
    effort: Effort,
    read: impl Fn(PageRequest) -> F,
    mut visit: impl FnMut(T),
) -> Result<bool>
where
    F: Future<Output = dq_core::Result<Page<T>>>,
{
    let (deadline, mut request) =
        (effort.deadline(), PageRequest::first(MAX_BATCH).with_max_bytes(PAGE_BYTES));
    loop {
        let page = read(request.clone()).await?;
        page.items.into_iter().for_each(&mut visit);
        if page.next.is_none() || Instant::now() >= deadline {
            return Ok(page.next.is_none());
        }
        request.after = page.next;
    }
}
