//! `history` and `entries`.

use dq_core::StoreError;
use dq_core::store::{
    Cursor, Group, HistoryState, HistoryUpdate, Id, MAX_BATCH, NewEntry, Page, PageRequest, Reply,
    StoredEntry, Timed, Timestamp, TopicName,
};

use super::inspect::foreign_cursor;
use super::{Blob, Calls, check_batch, script};
use crate::layout::history::{pack_entry, parse_retention, retention_text};

/// A time, an id, a group and data.
type Row = (u64, Blob, Blob, Blob);

impl Calls {
    pub(crate) async fn history(&self, topic: &TopicName, update: &HistoryUpdate) -> Reply<HistoryState> {
        let mut call = self.call(&script::HISTORY, topic);
        match update {
            HistoryUpdate::Read => call.command.arg("read"),
            HistoryUpdate::Trim => call.command.arg("trim"),
            HistoryUpdate::Declare(retention) => call.command.arg("declare").arg(retention_text(*retention)),
            HistoryUpdate::Add(entries) => {
                check_batch(entries.len())?;
                let mut packed = Vec::new();
                entries.iter().try_for_each(|entry| pack_entry(0, entry, &mut packed))?;
                call.command.arg("add").arg(packed)
            }
            _ => return Err(StoreError::unsupported("this update of a history")),
        };

        let (now, retention, next_trim): (u64, Blob, Option<u64>) = self.run(call).await?;
        let state =
            HistoryState::new(parse_retention(retention.bytes()), next_trim.map(Timestamp::from_millis));
        Ok(Timed::new(Timestamp::from_micros(now), state))
    }

    pub(crate) async fn entries(
        &self,
        topic: &TopicName,
        id: Option<&Id>,
        page: &PageRequest,
    ) -> Reply<Page<StoredEntry>> {
        let start =
            page.after.as_ref().map(|cursor| read_cursor(cursor).ok_or_else(foreign_cursor)).transpose()?;
        let mut call = self.call(&script::ENTRIES, topic);
        call.command
            .arg(id.map_or("", Id::as_str))
            .arg(page.limit.clamp(1, MAX_BATCH))
            .arg(start.unwrap_or_default());

        let (now, rows, next): (u64, Vec<Row>, Option<String>) = self.run(call).await?;
        let entries = rows.into_iter().filter_map(to_entry).collect();
        Ok(Timed::new(Timestamp::from_micros(now), Page::new(entries, next.map(Cursor::new))))
    }
}

/// A cursor is the id of an entry in the stream.
fn read_cursor(cursor: &Cursor) -> Option<String> {
    let (time, number) = cursor.as_str().split_once('-')?;
    Some(format!("{}-{}", time.parse::<u64>().ok()?, number.parse::<u64>().ok()?))
}

fn to_entry((time, id, group, data): Row) -> Option<StoredEntry> {
    let group = (!group.bytes().is_empty()).then(|| group.name(|name| Group::new(name))).flatten();
    let entry = NewEntry::new(id.name(Id::stored)?, group, data.0?.into());
    Some(StoredEntry::new(Timestamp::from_millis(time), entry))
}
