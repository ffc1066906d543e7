//! Accounting for the store's answer to a settlement.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::job::Job;
use super::lease::{Extension, Hold};
use super::outlook::Known;
use super::series;
use super::slots::Held;
use super::tally::Activity;
use crate::lane::{Answered, Waiter};
use crate::message::Progress;
use crate::policy::{Effect, Ending};
use crate::store::{Settled, Settlement, StoreError, When};
use crate::{Error, Result};

pub(super) type Confirm = oneshot::Sender<Result<()>>;

/// Who waits for a settlement's answer.
pub(super) enum Settling {
    Extension(Extension),
    Decision(Decision),
    /// The job is kept, in case its series was redefined and it has to be decided anew.
    Occurrence(Box<(Decision, Box<Job>, Ending)>),
}

impl Waiter<Settlement> for Settling {
    fn finish(self, _: Settlement, result: Result<Answered<Settled>, StoreError>) {
        match self {
            Self::Extension(extension) => extension.finish(result.ok().map(|answered| answered.answer)),
            Self::Decision(decision) => decision.finish(result),
            Self::Occurrence(occurrence) => match result {
                Ok(Answered { answer: Settled::Stale, repeated }) => {
                    tokio::spawn(async move {
                        let (decision, job, ending) = *occurrence;
                        let answer = series::settle(&job, &ending).await;
                        drop(job);
                        decision.finish(answer.map(|answer| Answered { answer, repeated }));
                    });
                }
                result => {
                    let (decision, job, _) = *occurrence;
                    drop(job);
                    decision.finish(result);
                }
            },
        }
    }

    fn can_wait(&self) -> bool {
        matches!(self, Self::Decision(decision) if decision.can_wait)
    }
}

pub(super) struct Decision {
    pub held: Held,
    pub hold: Arc<Hold>,
    pub effect: Effect,
    /// It is a plain acknowledgement that nothing awaits, with plenty of its lease left.
    pub can_wait: bool,
    pub next_due: Option<When>,
    /// What to log, for anything but plain success.
    pub details: Option<Box<Progress>>,
    pub confirm: Option<Confirm>,
    pub _quarantine: Option<OwnedSemaphorePermit>,
}

impl Decision {
    fn finish(self, result: Result<Answered<Settled>, StoreError>) {
        let station = self.held.station();
        let (topic, id) = (station.topic(), &self.hold.id);
        let result = match result {
            Ok(Answered { answer: Settled::Applied, .. }) => {
                station.tally.settled(self.effect);
                if self.effect == Effect::HandedBack && station.shared.stopping.is_cancelled() {
                    station.tally.handed_back_at_shutdown.fetch_add(1, Relaxed);
                }
                self.log();
                self.look_again();
                Ok(())
            }
            Ok(Answered { repeated: true, .. }) => {
                station.tally.unconfirmed();
                tracing::debug!(%topic, %id, "settlement unconfirmed: the reply to its first attempt was lost");
                Err(StoreError::interrupted(
                    "unconfirmed: the store's first reply was lost, and the lease is gone",
                )
                .into())
            }
            Ok(_) => {
                self.hold.lose(station);
                Err(Error::LeaseLost)
            }
            Err(error) => {
                station.tally.unconfirmed();
                station.tally.note(Activity::Background, Some(&error));
                tracing::debug!(%topic, %id, "settlement failed: the message is due again when its lease ends");
                Err(error.into())
            }
        };
        if let Some(confirm) = self.confirm {
            let _ = confirm.send(result);
        }
    }

    /// A store without hints would leave this worker's own retries, segments and occurrences to the next safety poll.
    fn look_again(&self) {
        if let Some(due) = self.next_due {
            let station = self.held.station();
            if !station.client().capabilities.hints {
                station.outlook.tell(Known::due_at(due.resolve(station.now())));
            }
        }
    }

    fn log(&self) {
        let (topic, id, outcome) = (self.held.station().topic(), &self.hold.id, self.effect.name());
        let Some(progress) = self.details.as_deref() else {
            return tracing::debug!(%topic, %id, outcome, "settled");
        };
        // Errors are logged as `Debug`, which escapes what a terminal would obey.
        let error = progress.last_error.as_deref().map(tracing::field::debug);
        let reason = progress.given_up.map(|given_up| tracing::field::display(given_up.reason));
        let delay = self.next_due.and_then(|due| {
            if let When::After(delay) = due { Some(tracing::field::debug(delay)) } else { None }
        });
        let attempt = progress.attempt();
        match self.effect {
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
