//! Telling the store how a job ended, and accounting for its answer.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::job::Job;
use super::lease::{Extension, Hold};
use super::outlook::Known;
use super::series;
use super::slots::Held;
use super::tally::Activity;
use crate::entropy::stable_hash;
use crate::lane::{Answered, Entry, Waiter};
use crate::message::wire::encode_state;
use crate::message::{Model, Progress};
use crate::policy::{Effect, Ending, Verdict};
use crate::store::{Action, ParkedCopy, Settled, Settlement, StoreError, When};
use crate::{Error, Id, NodeId, Result};

/// A shorter lease might end while its acknowledgement waits for others.
const ROOMY_LEASE: Duration = Duration::from_secs(1);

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
    held: Held,
    hold: Arc<Hold>,
    effect: Effect,
    /// It is a plain acknowledgement that nothing awaits, with plenty of its lease left.
    can_wait: bool,
    /// What to log, for anything but plain success.
    details: Option<Box<(Option<When>, Progress)>>,
    confirm: Option<Confirm>,
    _quarantine: Option<OwnedSemaphorePermit>,
}

impl Job {
    pub(super) fn settle(self: Box<Self>, ending: Ending, confirm: Option<Confirm>) {
        let kept_ending = self.hold().is_series.then(|| ending.clone());
        let Verdict { effect, next, park } = self.decide(&self.envelope.model, ending);
        let action = match &next {
            Some((due, progress)) => Action::Wait { due: *due, state: encode_state(progress) },
            None => Action::Remove,
        };
        let mut settlement = Settlement::new(self.hold().id.clone(), self.hold().token, action);
        let park = park.map(|copy| Progress { origin: Some(self.id().clone()), ..copy });
        settlement.park = park.as_ref().map(|copy| self.parked_copy(copy));
        let details = match (park, next) {
            (Some(copy), _) => Some(Box::new((None, copy))),
            (None, Some((due, progress))) if effect != Effect::Done => Some(Box::new((Some(due), progress))),
            _ => None,
        };
        self.submit(settlement, effect, details, confirm, kept_ending);
    }

    /// Settles it, and waits for the store's answer.
    pub(super) fn settle_and_wait(self: Box<Self>, ending: Ending) -> impl Future<Output = ()> {
        let (confirm, confirmation) = oneshot::channel();
        self.settle(ending, Some(confirm));
        async { drop(confirmation.await) }
    }

    pub(super) fn hand_off(mut self: Box<Self>, node: NodeId) {
        let station = self.station().clone();
        self.progress.handed_off = true;
        let lease = station.shared.config.assignment;
        let action = Action::Assign { node, lease, state: encode_state(&self.progress) };
        let settlement = Settlement::new(self.hold().id.clone(), self.hold().token, action);
        self.submit(settlement, Effect::HandedOff, None, None, None);
    }

    /// A series keeps only its latest failure, so its key is always the same.
    fn parked_copy(&self, copy: &Progress) -> ParkedCopy {
        let entropy = &self.station().queue().0.entropy;
        let key = if matches!(self.envelope.model, Model::Recurring(_)) && !self.progress.detached {
            Id::trusted(&format!("series-{:016x}", stable_hash(&[self.id().as_str()])))
        } else {
            entropy.id()
        };
        ParkedCopy::new(key, entropy.stamp(), encode_state(copy))
    }

    fn submit(
        mut self: Box<Self>,
        settlement: Settlement,
        effect: Effect,
        details: Option<Box<(Option<When>, Progress)>>,
        confirm: Option<Confirm>,
        kept_ending: Option<Ending>,
    ) {
        let (hold, quarantine) = (self.hold().clone(), self.quarantine.take());
        let can_wait = (effect, &settlement.action) == (Effect::Done, &Action::Remove)
            && confirm.is_none()
            && quarantine.is_none()
            && self.station().config.lease >= ROOMY_LEASE;
        let decision =
            |held| Decision { held, hold, effect, can_wait, details, confirm, _quarantine: quarantine };
        let station = self.station().clone();
        let settling = match kept_ending {
            Some(ending) => {
                self.leased.let_go();
                Settling::Occurrence(Box::new((decision(Held::message(&station)), self, ending)))
            }
            None => {
                drop(self.leased);
                Settling::Decision(decision(self.held))
            }
        };
        let lane = if effect == Effect::HandedOff { &station.hand_offs } else { &station.settlements };
        lane.submit([Entry::new(settlement, settling, station.client().deadline())]);
    }
}

impl Decision {
    fn finish(self, result: Result<Answered<Settled>, StoreError>) {
        let station = self.held.station();
        let (topic, id) = (station.topic(), &self.hold.id);
        let result = match result {
            Ok(Answered { answer: Settled::Applied, .. }) => {
                station.tally.settled(self.effect);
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

    /// A store without hints would leave this worker's own retries to the next safety poll.
    fn look_again(&self) {
        if let Some((Some(due), _)) = self.details.as_deref() {
            let station = self.held.station();
            if !station.client().capabilities.hints {
                station.outlook.tell(Known::due_at(due.resolve(station.now())));
            }
        }
    }

    fn log(&self) {
        let (topic, id, outcome) = (self.held.station().topic(), &self.hold.id, self.effect.name());
        let Some((due, progress)) = self.details.as_deref() else {
            return tracing::debug!(%topic, %id, outcome, "settled");
        };
        // Errors are logged as `Debug`, which escapes what a terminal would obey.
        let error = progress.last_error.as_deref().map(tracing::field::debug);
        let reason = progress.given_up.map(|given_up| tracing::field::display(given_up.reason));
        let delay = due.and_then(|due| {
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
