//! `remove`.

use dq_core::store::{Pass, Remove, Removed, Reply, Shelf, Timed, Timestamp, TopicName};

use super::{Calls, check_batch, script, shelf_text, version_bytes};
use crate::layout::Variant;

impl Calls {
    pub(crate) async fn remove(
        &self,
        topic: &TopicName,
        shelf: Shelf,
        all: &[Remove],
        pass: Pass,
    ) -> Reply<Vec<Removed>> {
        check_batch(all.len())?;
        let mut call = self.call_with(&script::REMOVE, Variant::Plain, topic, Some(pass));
        call.command.arg(shelf_text(shelf)?);
        for remove in all {
            call.command.arg(remove.id.as_str()).arg(remove.version.map(version_bytes).unwrap_or_default());
        }

        let (now, outcomes): (u64, Vec<u32>) = self.run(call).await?;
        let results = outcomes.into_iter().map(|outcome| match outcome {
            0 => Removed::Absent,
            _ => Removed::Deleted { was_running: outcome == 2 },
        });
        Ok(Timed::new(Timestamp::from_micros(now), results.collect()))
    }
}
