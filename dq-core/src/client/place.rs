//! Where a record stands in its line when a put, and not a settlement, makes it wait.

use super::Client;
use crate::TopicName;
use crate::store::{LimitsUpdate, Record, StoreError, When};

impl Client {
    /// The store's own [rule](crate::store::Place) for a record that waits for another try. At its old place it holds
    /// up its whole line until `due`.
    pub(crate) async fn keeps_its_place(
        &self,
        topic: &TopicName,
        record: &Record,
        due: When,
    ) -> Result<bool, StoreError> {
        let is_due_as_before = due == When::At(record.due);
        if is_due_as_before || record.group().is_none() {
            return Ok(is_due_as_before);
        }
        let read = LimitsUpdate::Read(None);
        let limits = self.repeat("limits", |store| store.limits(topic, &read)).await?.value;
        Ok(limits.declared.ordered)
    }
}
