//! `get`, `list`, `lines` and `stats`.

use dq_core::StoreError;
use dq_core::store::{
    Count, Cursor, Group, Id, Lease, MAX_BATCH, Page, PageRequest, Record, Reply, Shelf, Stats, StatsRequest,
    Timed, Timestamp, TopicName, Wanted,
};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::{Blob, Calls, script, shelf_text};
use crate::layout::{lease, record};

/// An id, its record, its index (0 for due times, 1 for the ends of leases), its score there, and its lease.
type Row = (Blob, Blob, u32, f64, Blob);

type StatsReply = (u64, u64, u64, u64, u64, Option<u64>, bool, Vec<u64>, [Option<u64>; 3]);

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
        let score_of = |time: &Timestamp| time.as_millis() as f64;
        let (start, last_due) = match &page.wanted {
            Wanted::DueIn(times) => (Some((0, score_of(times.start()), Vec::new())), score_of(times.end())),
            Wanted::Leased => (Some((1, 0.0, Vec::new())), f64::MAX),
            _ => (None, f64::MAX),
        };
        let after = page.after.as_ref().map(|cursor| read_cursor(cursor).ok_or_else(foreign_cursor));
        if let Some((index, score, id)) = after.transpose()?.or(start) {
            call.command.arg(index).arg(score).arg(id);
        }

        let (now, rows, more): (u64, Vec<Row>, bool) = self.run(call).await?;
        let next = rows.last().filter(|_| more).map(|(id, _, index, score, _)| match index {
            0 if *score > last_due => write_cursor(1, 0.0, &[]),
            _ => write_cursor(*index, *score, id.bytes()),
        });
        let records = rows.into_iter().filter_map(to_record).collect();
        Ok(Timed::new(Timestamp::from_micros(now), Page::new(records, next)))
    }

    pub(crate) async fn lines(
        &self,
        topic: &TopicName,
        group: Option<&Group>,
        page: &PageRequest,
    ) -> Reply<Page<Record>> {
        let mut call = self.call(&script::LINES, topic);
        call.command
            .arg(group.map_or("", Group::as_str))
            .arg(page.limit.clamp(1, MAX_BATCH))
            .arg(page.max_bytes);
        if let Some(cursor) = &page.after {
            let (index, score, member) = read_cursor(cursor).ok_or_else(foreign_cursor)?;
            call.command.arg(index).arg(score).arg(member);
        }

        let (now, rows, stop): (u64, Vec<Row>, Option<(u32, f64, Blob)>) = self.run(call).await?;
        let next = stop.map(|(index, score, member)| write_cursor(index, score, member.bytes()));
        let records = rows.into_iter().filter_map(to_record).collect();
        Ok(Timed::new(Timestamp::from_micros(now), Page::new(records, next)))
    }

    /// Sorted sets count in logarithmic time, so every count is exact.
    pub(crate) async fn stats(&self, topic: &TopicName, request: &StatsRequest) -> Reply<Stats> {
        let mut call = self.call(&script::STATS, topic);
        for &end in &request.ahead {
            call.command.arg((Timestamp::MIN + end).as_millis());
        }
        let (now, waiting, due, running, parked, oldest_due, paused, ahead, details): StatsReply =
            self.run(call).await?;
        let mut stats = Stats::default();
        [stats.waiting, stats.due, stats.running, stats.parked] =
            [waiting, due, running, parked].map(Count::Exactly);
        (stats.oldest_due, stats.paused) = (oldest_due.map(Timestamp::from_millis), paused);
        stats.ahead = ahead.into_iter().map(Count::Exactly).collect();
        if request.details {
            [stats.latest_due, stats.throttled_until, stats.rate_allows_at] =
                details.map(|time| time.map(Timestamp::from_millis));
        }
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

fn write_cursor(index: u32, score: f64, id: &[u8]) -> Cursor {
    Cursor::new(format!("{index}:{score}:{}", percent_encode(id, NON_ALPHANUMERIC)))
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
