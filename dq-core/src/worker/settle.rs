//! Telling the store how a job ended.

use std::time::Duration;

use tokio::sync::oneshot;

use super::decision::{Confirm, Decision, Settling};
use super::job::Job;
use super::slots::Held;
use crate::entropy::stable_hash;
use crate::lane::Entry;
use crate::message::wire::encode_state;
use crate::message::{Model, Progress};
use crate::policy::{Effect, Ending, Verdict};
use crate::store::{Action, ParkedCopy, Settlement};
use crate::{Error, Id, NodeId};

/// A shorter lease might end while its acknowledgement waits for others.
const ROOMY_LEASE: Duration = Duration::from_secs(1);

impl Job {
    /// Settles it by what its handler did, unless an interruption changes what that means.
    pub(super) fn conclude(self: Box<Self>, ending: Ending, mut confirm: Option<Confirm>) {
        let (hold, station) = (self.hold(), self.station());
        let ending = match ending {
            Ending::HandedBack
                if station.shared.stopping.is_cancelled() || hold.is_lost() || hold.was_told() =>
            {
                ending
            }
            Ending::HandedBack => Ending::Renew(None),
            _ if hold.was_told() => {
                if let Some(confirm) = confirm.take() {
                    let _ = confirm.send(Err(Error::LeaseLost));
                }
                Ending::LeaseLost
            }
            ending => ending,
        };
        if hold.was_told() {
            hold.lose(station);
        }
        self.settle(ending, confirm);
    }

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
        let details = park.or(next.filter(|_| effect != Effect::Done).map(|(_, progress)| progress));
        self.submit(settlement, effect, details.map(Box::new), confirm, kept_ending);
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
        details: Option<Box<Progress>>,
        confirm: Option<Confirm>,
        kept_ending: Option<Ending>,
    ) {
        let (hold, quarantine) = (self.hold().clone(), self.quarantine.take());
        let can_wait = (effect, &settlement.action) == (Effect::Done, &Action::Remove)
            && confirm.is_none()
            && quarantine.is_none()
            && self.station().config.lease >= ROOMY_LEASE;
        let next_due = if let Action::Wait { due, .. } = settlement.action { Some(due) } else { None };
        let decision = |held| Decision {
            held,
            hold,
            effect,
            can_wait,
            next_due,
            details,
            confirm,
            _quarantine: quarantine,
        };
        let station = self.station().clone();
        // Redis rewrites a body to change its state, and Postgres deletes a large one chunk by chunk.
        let moved = self.body_len * (1 + usize::from(settlement.park.is_some() && next_due.is_some()));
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
        lane.submit([Entry::new(settlement, settling, station.client().deadline()).moving(moved)]);
    }
}
