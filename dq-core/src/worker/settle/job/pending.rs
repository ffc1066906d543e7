//! A job whose settlement has left, and what the store's answer to it means.

use std::time::Duration;

use tokio::sync::oneshot;

use super::{Attempt, Resources, Sequel, Settler};
use crate::client::{Answered, Waiter};
use crate::message::{Model, Progress};
use crate::policy::Effect;
use crate::store::{Settled, Settlement, StoreError, When};
use crate::worker::inbox::News;
use crate::{DeliveryOutcome, Error, Event, HistoryEntry, Result};

/// What to count, log and tell if a settlement applies.
pub(super) struct Report {
    pub effect: Effect,
    /// What to log, for anything but plain success.
    pub details: Option<Box<Progress>>,
    pub event: Option<Box<Event>>,
    /// What the settlement enters in the history.
    pub entries: Vec<HistoryEntry>,
}

/// A job whose settlement awaits the store's answer.
pub(super) struct PendingResult {
    pub resources: Resources,
    pub report: Report,
    pub next_due: Option<When>,
    /// It is a plain acknowledgement that nothing awaits, on a route whose leases are long enough.
    pub can_wait: bool,
    pub stored_bytes: usize,
    pub if_redefined: Option<Box<Attempt>>,
    pub confirm: Option<oneshot::Sender<Result<()>>>,
}

impl Waiter<Settlement> for PendingResult {
    fn finish(self, result: Result<Answered<Settled>, StoreError>) {
        match result {
            Ok(Answered { answer: Settled::Stale, repeated })
                if self.if_redefined.is_some() || self.resources.lease.transaction().is_some() =>
            {
                tokio::spawn(async move {
                    let mut pending = self;
                    let answer = pending.look_into_staleness().await;
                    pending.record(answer.map(|answer| Answered {
                        answer: answer.unwrap_or(Settled::Stale),
                        repeated: repeated || answer.is_none(),
                    }));
                });
            }
            result => self.record(result),
        }
    }

    fn can_wait(&self) -> bool {
        self.can_wait
    }

    fn stored_bytes(&self) -> usize {
        self.stored_bytes
    }
}

impl PendingResult {
    /// A stale answer is not a loss if the series was redefined, or if the handler's own acknowledgement committed.
    /// `None` if that is in doubt, as it is after a lost reply.
    async fn look_into_staleness(&mut self) -> Result<Option<Settled>, StoreError> {
        let Resources { settler, lease, .. } = &self.resources;
        if let Some(occurrence) = &self.if_redefined {
            let decide =
                |model: &Model, stored: Progress| occurrence.decide_again(settler, model, stored.triggers);
            let answer = settler.series.change(&lease.id, lease.token, decide).await;
            if self.report.effect == Effect::HandedOff {
                (self.report.effect, self.next_due) = (Effect::Deferred, Some(When::At(occurrence.due)));
            }
            if answer? == Settled::Applied {
                settler.history.add(&self.report.entries);
                return Ok(Some(Settled::Applied));
            }
        }
        let has_committed = self.resources.has_committed().await?;
        if has_committed != Some(true) {
            return Ok(has_committed.map(|_| Settled::Stale));
        }
        (self.report.effect, self.report.details) = (Effect::Done, None);
        self.report.event.iter_mut().for_each(|event| (event.error, event.reason) = (None, None));
        // The next segment or occurrence may be due.
        self.next_due = (lease.sequel != Sequel::Nothing).then_some(When::After(Duration::ZERO));
        Ok(Some(Settled::Applied))
    }

    fn record(mut self, result: Result<Answered<Settled>, StoreError>) {
        let Settler { topic, leases, results, counters, events, history, .. } = &*self.resources.settler;
        let id = &self.resources.lease.id;
        match &result {
            Ok(_) => results.note_answer(),
            Err(error) => results.note_failure(error),
        }
        let result = match result {
            Ok(Answered { answer: Settled::Applied, .. }) => {
                self.applied();
                Ok(())
            }
            Ok(Answered { repeated: true, .. }) => {
                counters.unconfirmed.add_one();
                tracing::debug!(%topic, %id, "settlement unconfirmed: a lost reply, or a restart");
                let why =
                    "unconfirmed: the store's first reply was lost or it restarted, and the lease is gone";
                Err(StoreError::interrupted(why).into())
            }
            Ok(_) => {
                // If the lease had run out, the next holder enters this attempt as vanished.
                if !self.resources.lease.has_run_out() {
                    let own = self.report.entries.last_mut().filter(|entry| entry.node.is_some());
                    own.into_iter()
                        .for_each(|own| (own.outcome, own.reason) = (DeliveryOutcome::LeaseLost, None));
                    history.add(&self.report.entries);
                }
                leases.note_loss(&self.resources.lease);
                Err(Error::LeaseLost)
            }
            Err(error) => {
                counters.unconfirmed.add_one();
                tracing::debug!(%topic, %id, "settlement failed: the message is due again when its lease ends");
                Err(error.into())
            }
        };
        let outcome = match &result {
            Ok(()) => self.report.effect.outcome(),
            Err(Error::LeaseLost) => Some(DeliveryOutcome::LeaseLost),
            Err(_) => Some(DeliveryOutcome::Unconfirmed),
        };
        if let (Some(events), Some(event), Some(outcome)) = (events, self.report.event.take(), outcome) {
            events.post(Event { outcome, reason: event.reason.filter(|_| result.is_ok()), ..*event });
        }
        if let Some(confirm) = self.confirm {
            let _ = confirm.send(result);
        }
    }

    fn applied(&self) {
        let Settler { client, counters, inbox, stop, .. } = &*self.resources.settler;
        counters.settled(self.report.effect);
        if self.report.effect == Effect::HandedBack && stop.stopping.is_cancelled() {
            counters.handed_back_at_shutdown.add_one();
        }
        // A permit that comes free may let another message start at once.
        let freed_permit = self.resources.lease.terms.as_ref().map(|_| When::After(Duration::ZERO));
        if let Some((inbox, due)) = inbox.as_ref().zip(freed_permit.or(self.next_due)) {
            // What this worker passes on is for others to claim first.
            let has_freed_permit = freed_permit.is_some()
                && !matches!(self.report.effect, Effect::HandedBack | Effect::HandedOff);
            inbox.post(News {
                has_freed_permit,
                ..News::due_at(due.resolve(client.clock.now().unwrap_or_default()))
            });
        }
        self.log();
    }

    fn log(&self) {
        let (topic, id, outcome) =
            (&self.resources.settler.topic, &self.resources.lease.id, self.report.effect.name());
        let Some(progress) = self.report.details.as_deref() else {
            return tracing::debug!(%topic, %id, outcome, "settled");
        };
        // Errors are logged as `Debug`, which escapes what a terminal would obey.
        let error = progress.last_error.as_deref().map(tracing::field::debug);
        let reason = progress.given_up.map(|given_up| tracing::field::display(given_up.reason));
        let delay = self.next_due.and_then(|due| {
            if let When::After(delay) = due { Some(tracing::field::debug(delay)) } else { None }
        });
        let attempt = progress.attempt();
        match self.report.effect {
            Effect::Retried => {
                tracing::warn!(%topic, %id, attempt = attempt - 1, error, delay, "handler failed; retrying")
            }
            Effect::GivenUp => {
                tracing::warn!(%topic, %id, attempt, reason, error, "giving up; calling the final handler")
            }
            Effect::Parked => tracing::error!(%topic, %id, attempt, reason, error, "message parked"),
            Effect::Undecodable => {
                tracing::warn!(%topic, %id, error, delay, "cannot decode; left for a newer instance")
            }
            _ => tracing::debug!(%topic, %id, outcome, delay, "settled"),
        }
    }
}
