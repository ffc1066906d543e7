//! Following a series that `repeat` redefined while one of its occurrences ran.
//!
//! The replacement has no lease. It names the old claim as its predecessor, and is due when that claim's lease would
//! have ended. So the holder keeps others away by moving the due time, and settles by replacing the record.

use super::job::Job;
use super::lease::Hold;
use super::station::Station;
use crate::message::wire::{self, encode_state};
use crate::message::{Model, Progress};
use crate::policy::{Ending, FINAL_DELIVERIES};
use crate::store::{Condition, Put, PutResult, Remove, Removed, Settled, Shelf, StoreError, When};

pub(super) async fn extend(station: &Station, hold: &Hold) -> Result<Settled, StoreError> {
    follow(station, hold, |_, progress| Some((When::After(station.config.lease), progress))).await
}

pub(super) async fn settle(job: &Job, ending: &Ending) -> Result<Settled, StoreError> {
    follow(job.station(), job.hold(), |model, _| {
        let verdict = job.decide(model, ending.clone());
        let Some(mut failed) = verdict.park else { return verdict.next };
        // Only a lease can park. This has whoever claims it next do so, without a final handler.
        failed.detached = false;
        failed.given_up.iter_mut().for_each(|given_up| given_up.vanished = FINAL_DELIVERIES);
        Some((When::At(job.due), failed))
    })
    .await
}

/// `change` gives the new due time and progress, or `None` to end the series.
async fn follow(
    station: &Station,
    hold: &Hold,
    change: impl Fn(&Model, Progress) -> Option<(When, Progress)>,
) -> Result<Settled, StoreError> {
    let queue = station.queue();
    let mut operation = queue.begin(station.topic(), Some(&hold.id)).await?;
    loop {
        let record = operation.get(Shelf::Live, &hold.id).await?.value;
        let Some(record) = record.filter(|record| record.lease.is_none()) else { return Ok(Settled::Stale) };
        let (Ok(envelope), progress) = wire::open(&record, queue.0.max_payload) else {
            return Ok(Settled::Stale);
        };
        if progress.predecessor != Some(hold.token) {
            return Ok(Settled::Stale);
        }
        let is_applied = match change(&envelope.model, progress) {
            Some((due, progress)) => {
                let put = Put::new(hold.id.clone(), queue.0.entropy.stamp(), due, record.body.clone())
                    .with_state(encode_state(&progress))
                    .with_condition(Condition::IfUnchanged(record.version()))
                    .with_even_when_full(true);
                operation.put(put).await? != PutResult::Changed
            }
            None => {
                let remove = Remove::new(hold.id.clone()).with_version(record.version());
                operation.remove(Shelf::Live, remove).await? != Removed::Absent
            }
        };
        if is_applied {
            return Ok(Settled::Applied);
        }
    }
}
