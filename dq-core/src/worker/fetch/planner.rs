//! Deciding when to claim, and how many. It does no I/O and reads no clock: news, the results of claims and the time go
//! in, and a [`Plan`] comes out.
//!
//! The planner also keeps the route's [low-water mark](crate::store::Claim::mark), whose invariant is stated there.

use std::time::Duration;

use tokio::time::Instant;

use super::pacing::{ClaimReport, Pacing};
use crate::scheduler::tick_limit;
use crate::store::{MAX_BATCH, Scope, Timestamp};
use crate::worker::inbox::{Mark, News};
use crate::{PollState, Precise, Round, Scheduler, TopicName, Wake, panics};

/// A backlog is claimed in halves of the concurrency, so that one half runs while the other is fetched. Halves smaller
/// than this cost the store more in calls than that gains.
const SMALLEST_HALF: usize = 128;

const FAR_ENOUGH: Duration = Duration::from_hours(24 * 365);

/// The moment at which a plan is made.
#[derive(Clone, Copy, Debug)]
pub(super) struct Situation {
    pub now: Instant,
    pub store_now: Timestamp,
    /// How long before a time on the store's clock a call can leave and not arrive early.
    pub lead: Duration,
    pub free_slots: usize,
    /// Handlers of the present round still have their slots.
    pub is_round_running: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Plan {
    /// Claim at once as many as there are free slots, up to `limit`.
    Claim { scope: Scope, limit: usize, in_limited_round: bool },
    /// Plan again at this time, or when something changes.
    WaitUntil { at: Instant, is_exact: bool },
    /// Plan again when something changes.
    Wait,
}

pub(in crate::worker) struct PlannerConfig {
    pub topic: TopicName,
    pub concurrency: usize,
    pub batch_limit: Option<usize>,
    /// The store tells of every due time, so a tick with nothing due can be left out.
    pub knows_every_due_time: bool,
}

pub(super) struct Planner {
    scheduler: Box<dyn Scheduler>,
    config: PlannerConfig,
    earliest_due: Option<Timestamp>,
    mark: Mark,
    has_assignments: bool,
    /// The latest claim left due messages behind.
    has_backlog: bool,
    /// Whether the latest round was [continuous](OpenRound::is_continuous).
    is_continuous: bool,
    round: Option<OpenRound>,
    last_round: Option<Round>,
    pacing: Pacing,
}

/// What a scheduler's [`Wake`] has begun.
struct OpenRound {
    started: Timestamp,
    /// Without one, the round is a single claim.
    limit: Option<usize>,
    /// The scheduler claims whenever something is due, so the next round follows at once under a backlog.
    is_continuous: bool,
    taken: usize,
    may_claim: bool,
}

impl OpenRound {
    fn wanted(&self) -> usize {
        if self.may_claim { self.limit.unwrap_or(usize::MAX).saturating_sub(self.taken) } else { 0 }
    }
}

impl Planner {
    pub(super) fn new(scheduler: Box<dyn Scheduler>, config: PlannerConfig, now: Instant) -> Self {
        Self {
            scheduler,
            config,
            earliest_due: None,
            mark: Mark::default(),
            has_assignments: false,
            has_backlog: false,
            is_continuous: false,
            round: None,
            last_round: None,
            pacing: Pacing::new(now),
        }
    }

    pub(super) fn earliest_due(&self) -> Option<Timestamp> {
        self.earliest_due
    }

    /// Where the next claim for due messages starts to look.
    pub(super) fn mark(&self) -> Mark {
        self.mark
    }

    /// After a failure, no claim leaves before this.
    pub(super) fn retry_at(&self) -> Instant {
        self.pacing.retry_at
    }

    /// Whether a message that is given back would be claimed again at once, and not at some later tick.
    pub(super) fn is_continuous(&self) -> bool {
        self.is_continuous
    }

    /// Rests long enough for another worker to claim what this one is giving back.
    pub(super) fn let_others_go_first(&mut self, now: Instant) {
        self.pacing.rest_until = self.pacing.rest_until.max(now + Duration::from_millis(50));
    }

    pub(super) fn hear(&mut self, news: News) {
        if let Some(earliest) = news.earliest {
            self.earliest_due = Some(self.earliest_due.map_or(earliest.due, |due| due.min(earliest.due)));
            self.mark = self.mark.min(earliest);
        }
        self.has_assignments |= news.has_assignments;
        if let Some(round) = self.round.as_mut().filter(|round| round.limit.is_some()) {
            round.may_claim |= news.has_copies;
        }
    }

    pub(super) fn plan(&mut self, situation: &Situation) -> Plan {
        let is_over = |round: &mut OpenRound| round.wanted() == 0 && !situation.is_round_running;
        if let Some(round) = self.round.take_if(is_over) {
            self.last_round = Some(Round::new(round.started, situation.store_now, round.taken));
        }
        if situation.free_slots == 0 {
            return Plan::Wait;
        }
        let for_due = self.plan_for_due(situation);
        if !self.has_assignments || matches!(for_due, Plan::Claim { .. }) {
            return for_due;
        }
        // Assignments are collected whatever the scheduler.
        if self.pacing.retry_at > situation.now {
            return Plan::WaitUntil { at: self.pacing.retry_at, is_exact: false };
        }
        Plan::Claim { scope: Scope::Assigned, limit: MAX_BATCH, in_limited_round: false }
    }

    fn plan_for_due(&mut self, situation: &Situation) -> Plan {
        let rest_until = self.pacing.rest_until;
        let (at, new_round) = match &self.round {
            Some(round) if round.wanted() == 0 => return Plan::Wait,
            Some(_) => (rest_until, None),
            None => match self.next_round(situation) {
                Some((at, round)) => (at.max(rest_until), Some(round)),
                None => return Plan::Wait,
            },
        };
        if at > situation.now {
            return Plan::WaitUntil {
                at,
                is_exact: !(at == rest_until && self.pacing.is_resting_for_a_rival()),
            };
        }
        self.round = self.round.take().or(new_round);
        let Some(round) = &self.round else { return Plan::Wait };
        self.is_continuous = round.is_continuous;
        let half = self.config.concurrency.div_ceil(2);
        let in_halves =
            self.has_backlog && half >= SMALLEST_HALF && (round.is_continuous || round.limit.is_some());
        let limit = round.wanted().min(if in_halves { half } else { usize::MAX }).min(MAX_BATCH);
        Plan::Claim { scope: Scope::All, limit, in_limited_round: round.limit.is_some() }
    }

    /// The round that the scheduler wants next, and when its first claim should leave.
    fn next_round(&mut self, situation: &Situation) -> Option<(Instant, OpenRound)> {
        let state = PollState {
            now: situation.store_now.into(),
            earliest_due: self.earliest_due.map(Into::into),
            last_round: self.last_round,
            exact: self.config.knows_every_due_time,
        };
        let Wake { at, limit } = panics::catch(|| self.scheduler.next_poll(&state)).unwrap_or_else(|panic| {
            let topic = &self.config.topic;
            tracing::error!(%topic, error = ?panic, "the scheduler panicked; using the default instead");
            self.scheduler = Box::new(Precise::default());
            self.scheduler.next_poll(&state)
        });
        let is_continuous = at == state.earliest_due && limit.is_none();
        // A claim for a due time leaves so as to arrive then. If it is too quick, the store gives nothing and the next
        // one follows. A tick has no such second chance.
        let lead = if is_continuous { situation.lead } else { Duration::ZERO };
        let wait = Timestamp::from(at?).since(situation.store_now).min(FAR_ENOUGH).saturating_sub(lead);
        let limit = limit.map(|limit| self.config.batch_limit.map_or(limit, tick_limit));
        let round =
            OpenRound { started: situation.store_now, limit, is_continuous, taken: 0, may_claim: true };
        Some((situation.now + wait, round))
    }

    /// A claim for due messages was answered. Its answer replaces all that was known before it left.
    pub(super) fn claimed(&mut self, now: Instant, mark: Mark, report: &ClaimReport) {
        self.pacing.claimed(now, self.earliest_due, report);
        (self.earliest_due, self.mark, self.has_backlog) = (report.next, mark, report.has_more());
        // A claim takes assignments first, so none is left unless it was full.
        self.has_assignments &= report.has_more();
        if let Some(round) = &mut self.round {
            round.taken += report.taken;
            round.may_claim = round.limit.is_some() && report.has_more();
        }
    }

    /// A claim for assignments was answered.
    pub(super) fn collected(&mut self, is_full: bool) {
        self.has_assignments = is_full;
        self.pacing.store_answered();
    }

    /// A claim failed, so all that was known still holds. A limited round goes on trying.
    pub(super) fn failed(&mut self, now: Instant) {
        self.pacing.claim_failed(now);
        if let Some(round) = self.round.as_mut().filter(|round| round.limit.is_none()) {
            round.may_claim = false;
        }
    }
}

#[cfg(test)]
mod tests;
