//! `history` and `entries`.

use dq_core::StoreError;
use dq_core::store::{
    Cursor, HistoryState, HistoryUpdate, Id, MAX_BATCH, Page, PageRequest, Reply, StoredEntry, Timed,
    Timestamp, TopicName,
};

use super::inspect::foreign_cursor;
use super::{Blob, Calls, check_batch, script};
use crate::layout::history::{pack_entry, parse_retention, retention_text, unpack_entry};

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
        // A cursor is the number of an entry.
        let start =
            page.after.as_ref().map(|cursor| cursor.as_str().parse::<u64>().map_err(|_| foreign_cursor()));
        let mut call = self.call(&script::ENTRIES, topic);
        call.command
            .arg(id.map_or("", Id::as_str))
            .arg(page.limit.clamp(1, MAX_BATCH))
            .arg(start.transpose()?.map(|number| number.to_string()).unwrap_or_default());

        let (now, rows, next): (u64, Vec<(u64, Blob)>, Option<u64>) = self.run(call).await?;
        let entries =
            rows.iter().filter_map(|(time, content)| unpack_entry(*time, content.bytes())).collect();
        let next = next.map(|number| Cursor::new(number.to_string()));
        Ok(Timed::new(Timestamp::from_micros(now), Page::new(entries, next)))
    }
}
