//! Decides what becomes of a message, given how its delivery ended.

use std::time::Duration;

use super::series::after_occurrence;
use super::{Expired, Policy, Unacked};
use crate::message::{GivenUp, Model, Progress, Reason, Triggers, cut_error};
use crate::store::{Throttle, Timestamp, When};
use crate::{DeliveryOutcome, Final, NodeId};

/// How a delivery ended.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Ending {
    Done,
    Finish,
    Renew(Option<Duration>),
    Failed {
        error: String,
        retry_after: Option<Duration>,
    },
    FailedPermanently(String),
    Unacked,
    Throttled(Throttle),
    /// Given back unfinished. It keeps its place, and nothing is counted.
    HandedBack,
    /// The handler knew that its lease was lost. It keeps its place, and counts as if its holder had vanished.
    LeaseLost,
    /// Postponed before any handler ran. Nothing is counted.
    Deferred(Duration),
    Undecodable(String),
    Damaged(String),
    OutOfDeliveries,
    Expired,
    /// A copy whose node is gone.
    Orphaned,
    Final(Final),
    FinalFailed(String),
}

impl Ending {
    pub(crate) fn failed(error: String) -> Self {
        Self::Failed { error, retry_after: None }
    }

    pub(crate) fn error(&self) -> Option<&str> {
        match self {
            Self::Failed { error, .. }
            | Self::FailedPermanently(error)
            | Self::Undecodable(error)
            | Self::Damaged(error)
            | Self::FinalFailed(error) => Some(error),
            _ => None,
        }
    }

    /// What it comes to if the handler acknowledged in a transaction, and that did not commit.
    pub(crate) fn without_a_commit(self) -> Self {
        let error = || "the transaction that acknowledged it did not commit".to_owned();
        match self {
            Self::Done | Self::Finish | Self::Unacked => Self::failed(error()),
            Self::Final(_) => Self::FinalFailed(error()),
            ending => ending,
        }
    }
}

/// A claimed message, and everything else that the decision depends on.
#[derive(Debug)]
pub(crate) struct Case<'a> {
    pub model: &'a Model,
    pub progress: Progress,
    pub due: Timestamp,
    pub claimed_at: Timestamp,
    pub now: Timestamp,
    pub node: &'a NodeId,
    pub policy: &'a Policy,
    pub has_group: bool,
    /// See [`expiry`](super::expiry).
    pub expiry: Option<Timestamp>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Decision {
    pub effect: Effect,
    /// When the message is due again and with what progress, or `None` to remove it.
    pub next: Option<(When, Progress)>,
    /// The progress of a copy to park.
    pub park: Option<Progress>,
    /// Why dq gave up on it, now or before.
    pub reason: Option<Reason>,
}

impl Decision {
    fn new(effect: Effect, next: Option<(When, Progress)>) -> Self {
        Self { effect, next, park: None, reason: None }
    }

    fn because(self, reason: Reason) -> Self {
        Self { reason: Some(reason), ..self }
    }
}

/// The kind of a decision, for logs and counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Done,
    Retried,
    Renewed,
    /// On its way to the final handler.
    GivenUp,
    Parked,
    Discarded,
    HandedBack,
    Deferred,
    Undecodable,
    HandedOff,
    Throttled,
}

impl Effect {
    /// `None` for what only passes a message on.
    pub(crate) fn outcome(self) -> Option<DeliveryOutcome> {
        Some(match self {
            Self::Done => DeliveryOutcome::Done,
            Self::Retried => DeliveryOutcome::Retried,
            Self::Renewed => DeliveryOutcome::Renewed,
            Self::Throttled => DeliveryOutcome::Throttled,
            Self::GivenUp => DeliveryOutcome::GivenUp,
            Self::Parked => DeliveryOutcome::Parked,
            Self::Discarded => DeliveryOutcome::Discarded,
            Self::HandedBack => DeliveryOutcome::HandedBack,
            Self::Undecodable => DeliveryOutcome::Undecodable,
            Self::Deferred | Self::HandedOff => return None,
        })
    }

    /// In the order of declaration, so that an effect can index an array.
    pub(crate) const ALL: [Self; 11] = [
        Self::Done,
        Self::Retried,
        Self::Renewed,
        Self::GivenUp,
        Self::Parked,
        Self::Discarded,
        Self::HandedBack,
        Self::Deferred,
        Self::Undecodable,
        Self::HandedOff,
        Self::Throttled,
    ];

    /// Whether a message that stays is waiting for another try, and not for its next segment or occurrence.
    pub(crate) fn is_same_delivery(self) -> bool {
        !matches!(self, Self::Done | Self::Parked | Self::Discarded)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Retried => "retried",
            Self::Renewed => "renewed",
            Self::GivenUp => "given-up",
            Self::Parked => "parked",
            Self::Discarded => "discarded",
            Self::HandedBack => "handed-back",
            Self::Deferred => "deferred",
            Self::Undecodable => "undecodable",
            Self::HandedOff => "handed-off",
            Self::Throttled => "throttled",
        }
    }
}

/// `chance` gives a number in `0.0..1.0`, for jitter.
pub(crate) fn decide(mut case: Case<'_>, ending: Ending, chance: impl FnOnce() -> f64) -> Decision {
    let waiting_for_a_reader =
        matches!(ending, Ending::Undecodable(_) | Ending::HandedBack | Ending::Deferred(_));
    if !waiting_for_a_reader {
        case.progress.undecodable_since = None;
    }
    match ending {
        Ending::Done => case.move_on(Effect::Done),
        Ending::Finish => Decision::new(Effect::Done, None),
        Ending::Renew(delay) => case.renew(delay),
        Ending::Failed { error, retry_after } => case.with_error(error).retry(retry_after, chance),
        Ending::FailedPermanently(error) => case.with_error(error).give_up(Reason::Permanent),
        Ending::Unacked => match case.policy.unacked {
            Unacked::Park => case.park(Reason::Unacked),
            Unacked::Retry => case.with_error("the handler did not use its Ack".into()).retry(None, chance),
            Unacked::Discard => case.move_on(Effect::Discarded).because(Reason::Unacked),
        },
        Ending::Throttled(throttle) => case.throttle(throttle),
        Ending::HandedBack => case.hand_back(),
        Ending::LeaseLost => {
            case.progress.count_vanished(1);
            case.hand_back()
        }
        Ending::Deferred(delay) => case.wait(Effect::Deferred, delay),
        Ending::Undecodable(error) => case.leave_for_a_newer_instance(error),
        Ending::Damaged(error) => case.with_error(error).park(Reason::Damaged),
        Ending::OutOfDeliveries if case.progress.vanished > 0 => case.give_up(Reason::LeaseExpired),
        Ending::OutOfDeliveries => case.give_up(Reason::DeliveriesExhausted),
        Ending::Expired => case.expire(),
        Ending::Orphaned | Ending::Final(Final::Discard) => {
            let reason = case.progress.given_up.map(|given_up| given_up.reason);
            Decision { reason, ..case.move_on(Effect::Discarded) }
        }
        Ending::Final(Final::Park) => case.park(Reason::Unknown),
        Ending::FinalFailed(error) => {
            let before = case.progress.last_error.take().map(|text| text + "; then ").unwrap_or_default();
            case.with_error(format!("{before}the final handler failed: {error}")).park(Reason::Unknown)
        }
    }
}

impl Case<'_> {
    fn model(&self) -> &Model {
        if self.progress.detached { &Model::Single } else { self.model }
    }

    fn planned(&self) -> Timestamp {
        self.progress.planned.unwrap_or(self.due)
    }

    fn with_error(mut self, error: String) -> Self {
        self.progress.last_error = Some(cut_error(error));
        self
    }

    /// Why another delivery is not allowed, if it isn't. A late segment would hold up the next, so by default
    /// segments are not retried or renewed.
    fn refusal(&self, used: u32, budget: u32, exhausted: Reason) -> Option<Reason> {
        let single_shot = matches!(self.model(), Model::Segmented(_)) && !self.policy.retry_segments;
        if single_shot || used >= budget {
            return Some(exhausted);
        }
        self.is_last_delivery().then_some(Reason::DeliveriesExhausted)
    }

    fn is_last_delivery(&self) -> bool {
        self.progress.deliveries().saturating_add(1) >= self.policy.max_deliveries
    }

    /// Where the store holds the group or topic back, the message stays due, so that a resume frees it too.
    fn throttle(mut self, throttle: Throttle) -> Decision {
        if self.is_last_delivery() {
            return self.give_up(Reason::DeliveriesExhausted);
        }
        self.progress.throttles += 1;
        self.progress.failed_on = None;
        self.progress.handed_off = false;
        match throttle {
            Throttle::Group(delay) if !self.has_group => self.wait(Effect::Throttled, delay),
            _ => Decision { effect: Effect::Throttled, ..self.hand_back() },
        }
    }

    fn retry(mut self, delay: Option<Duration>, chance: impl FnOnce() -> f64) -> Decision {
        if let Some(reason) =
            self.refusal(self.progress.failures, self.policy.retries, Reason::RetriesExhausted)
        {
            return self.give_up(reason);
        }
        self.progress.failures += 1;
        self.progress.failed_on = Some(self.node.clone());
        self.progress.handed_off = false;
        let delay = delay.unwrap_or_else(|| self.policy.retry_after.delay(self.progress.failures, chance()));
        self.try_again(Effect::Retried, delay)
    }

    fn renew(mut self, delay: Option<Duration>) -> Decision {
        if let Some(reason) =
            self.refusal(self.progress.renewals, self.policy.renewals, Reason::RenewalsExhausted)
        {
            return self.give_up(reason);
        }
        self.progress.renewals += 1;
        self.progress.failed_on = None;
        self.progress.handed_off = false;
        let delay = delay.unwrap_or(self.policy.renew_after);
        self.try_again(Effect::Renewed, delay)
    }

    /// A try that would come too late is not waited for, since the message might hold up its group meanwhile.
    fn try_again(self, effect: Effect, delay: Duration) -> Decision {
        match self.expiry {
            Some(expiry) if self.now + delay > expiry => self.expire(),
            _ => self.wait(effect, delay),
        }
    }

    fn expire(self) -> Decision {
        match self.policy.expired {
            Expired::Park => self.give_up(Reason::Expired),
            Expired::Discard => self.move_on(Effect::Discarded).because(Reason::Expired),
        }
    }

    fn leave_for_a_newer_instance(mut self, error: String) -> Decision {
        let since = *self.progress.undecodable_since.get_or_insert(self.now);
        let (every, patience) = (self.policy.undecodable_every, self.policy.undecodable_for);
        // A message that was already given up on keeps its first reason and error.
        if self.progress.given_up.is_none() {
            self = self.with_error(error);
        }
        if self.now.since(since) >= patience {
            self.park(Reason::Undecodable)
        } else {
            self.wait(Effect::Undecodable, every)
        }
    }

    /// Records that dq gave up before the final handler runs, so that no crash brings the main handler back.
    fn give_up(mut self, reason: Reason) -> Decision {
        if !self.policy.has_final_handler {
            return self.park(reason);
        }
        self.progress.given_up = Some(GivenUp { reason, vanished: 0 });
        self.wait(Effect::GivenUp, Duration::ZERO).because(reason)
    }

    fn hand_back(self) -> Decision {
        Decision::new(Effect::HandedBack, Some((When::At(self.due), self.progress)))
    }

    fn wait(mut self, effect: Effect, delay: Duration) -> Decision {
        self.progress.planned = Some(self.planned());
        let due = When::After(delay.min(Timestamp::MAX.since(self.now)));
        Decision::new(effect, Some((due, self.progress)))
    }

    /// `reason` applies unless the message was given up on earlier.
    fn park(self, reason: Reason) -> Decision {
        let is_one_of_several =
            self.progress.pinned.is_some() || matches!(self.model, Model::Segmented(_) | Model::Recurring(_));
        let given_up = self.progress.given_up.unwrap_or(GivenUp { reason, vanished: 0 });
        let copy = Progress {
            planned: Some(self.planned()),
            given_up: Some(given_up),
            triggers: Triggers::default(),
            detached: self.progress.detached || is_one_of_several,
            ..self.progress.clone()
        };
        Decision { park: Some(copy), ..self.move_on(Effect::Parked) }.because(given_up.reason)
    }

    fn move_on(self, effect: Effect) -> Decision {
        let next = next_delivery(self.model, self.progress, self.due, (self.claimed_at, self.now));
        Decision::new(effect, next.map(|(due, progress)| (When::At(due), progress)))
    }
}

/// The segment or occurrence after the one that was `due`, whose last delivery lasted from `started` to `ended`. It has
/// fresh budgets. Both count from the planned time, so neither drifts.
pub(crate) fn next_delivery(
    model: &Model,
    progress: Progress,
    due: Timestamp,
    (started, ended): (Timestamp, Timestamp),
) -> Option<(Timestamp, Progress)> {
    let Progress { segment, planned, detached, triggers, unknown, .. } = progress;
    let planned = planned.unwrap_or(due);
    let (due, next) = match model {
        Model::Segmented(segments) if !detached => {
            (planned + segments.gap_after(segment)?, Progress { segment: segment + 1, ..Progress::default() })
        }
        Model::Recurring(series) if !detached => {
            after_occurrence(series, triggers, planned, (started, ended))?
        }
        _ => return None,
    };
    Some((due, Progress { unknown, ..next }))
}
