//! `get`, `list` and `stats`.

use dq_core::StoreError;
use dq_core::store::{
    Count, Cursor, Id, Lease, MAX_BATCH, Page, PageRequest, Record, Reply, Shelf, Stats, Timed, Timestamp,
    TopicName,
};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::{Blob, Calls, script, shelf_text};
use crate::layout::{lease, record};

/// An id, its record, its index (0 for due times, 1 for the ends of leases), its score there, and its lease.
type Row = (Blob, Blob, u32, f64, Blob);

impl Calls {
    pub(crate) async fn get(&self, topic: &TopicName, shelf: Shelf, id: &Id) -> Reply<Option<Record>> {
        let mut call = self.call(&script::GET, topic);
        call.command.arg(shelf_text(shelf)?).arg(id.as_str());
        let (now, row): (u64, Option<Row>) = self.run(call).await?;
        Ok(Timed::new(Timestamp::from_micros(now), row.and_then(to_record)))
    }

    pub(crate) async fn list(
        &self,
        topic: &TopicName,
        shelf: Shelf,
        page: &PageRequest,
    ) -> Reply<Page<Record>> {
        let mut call = self.call(&script::LIST, topic);
        call.command.arg(shelf_text(shelf)?).arg(page.limit.clamp(1, MAX_BATCH)).arg(page.max_bytes);
        if let Some(cursor) = &page.after {
            let (index, score, id) = read_cursor(cursor).ok_or_else(foreign_cursor)?;
            call.command.arg(index).arg(score).arg(id);
        }

        let (now, rows, more): (u64, Vec<Row>, bool) = self.run(call).await?;
        let next = rows.last().filter(|_| more).map(write_cursor);
        let records = rows.into_iter().filter_map(to_record).collect();
        Ok(Timed::new(Timestamp::from_micros(now), Page::new(records, next)))
    }

    /// Sorted sets count in logarithmic time, so every count is exact.
    pub(crate) async fn stats(&self, topic: &TopicName) -> Reply<Stats> {
        let (now, waiting, due, running, parked, oldest_due, paused): (_, _, _, _, _, Option<u64>, _) =
            self.run(self.call(&script::STATS, topic)).await?;
        let mut stats = Stats::default();
        [stats.waiting, stats.due, stats.running, stats.parked] =
            [waiting, due, running, parked].map(Count::Exactly);
        (stats.oldest_due, stats.paused) = (oldest_due.map(Timestamp::from_millis), paused);
        Ok(Timed::new(Timestamp::from_micros(now), stats))
    }
}

fn to_record((id, stored, _, score, lease): Row) -> Option<Record> {
    let score = Timestamp::from_millis(score as u64);
    let mut record = record::unpack(id.name(Id::stored)?, stored.0, score);
    if let Some((holder, claims)) = lease::parse(lease.bytes()) {
        (record.claims, record.lease) =
            (record.claims.saturating_add(claims), Some(Lease::new(holder, score)));
    }
    Some(record)
}

fn write_cursor((id, _, index, score, _): &Row) -> Cursor {
    Cursor::new(format!("{index}:{score}:{}", percent_encode(id.bytes(), NON_ALPHANUMERIC)))
}

fn read_cursor(cursor: &Cursor) -> Option<(u32, f64, Vec<u8>)> {
    let (index, rest) = cursor.as_str().split_once(':')?;
    let (score, id) = rest.split_once(':')?;
    let index = index.parse().ok().filter(|index| *index <= 1)?;
    let score = score.parse().ok().filter(|score: &f64| !score.is_nan())?;
    Some((index, score, percent_decode_str(id).collect()))
}

pub(super) fn foreign_cursor() -> StoreError {
    StoreError::refused("the cursor does not come from such a listing in Redis")
}
