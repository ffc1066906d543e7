//! Deciding when to claim, and how many. It does no I/O and reads no clock: news, the results of claims and the time go
//! in, and a [`Plan`] comes out.
//!
//! The planner also keeps the route's [low-water mark](crate::store::Claim::mark), whose invariant is stated there.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::pacing::{ClaimReport, Pacing};
use crate::scheduler::tick_limit;
use crate::store::{MAX_BATCH, Scope, Timestamp};
use crate::worker::inbox::{Mark, News};
use crate::worker::slots::Overlap;
use crate::{PollState, Precise, Round, Scheduler, TopicName, Wake, panics};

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
    pub overlap: Option<Overlap>,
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
    /// The next claim waits for no rest, and it is no lost race if it finds nothing.
    has_freed_permit: bool,
    /// The latest claim left due messages behind.
    has_backlog: bool,
    /// The scheduler last wanted a claim whenever something is due, and not at some tick.
    is_continuous: bool,
    /// Oldest first, which is the order in which their answers are told.
    in_flight: VecDeque<InFlight>,
    limited_round: Option<LimitedRound>,
    last_round: Option<Round>,
    pacing: Pacing,
}

struct InFlight {
    sent: Timestamp,
    /// The due time that it was sent for.
    expected: Option<Timestamp>,
    follows_freed_permit: bool,
    /// What was heard since it left. Its answer may know nothing of that.
    news: News,
}

/// A round with a [limit](Wake::limit), which may take several claims. Any other round is a single claim.
struct LimitedRound {
    started: Timestamp,
    limit: usize,
    taken: usize,
    may_claim: bool,
}

impl LimitedRound {
    fn wanted(&self) -> usize {
        if self.may_claim { self.limit.saturating_sub(self.taken) } else { 0 }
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
            has_freed_permit: false,
            has_backlog: false,
            is_continuous: false,
            in_flight: VecDeque::new(),
            limited_round: None,
            last_round: None,
            pacing: Pacing::new(now),
        }
    }

    pub(super) fn earliest_due(&self) -> Option<Timestamp> {
        self.earliest_due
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
        self.in_flight.iter_mut().for_each(|claim| claim.news.merge(news));
        self.learn(news);
    }

    fn learn(&mut self, news: News) {
        if let Some(earliest) = news.earliest {
            self.earliest_due = Some(self.earliest_due.map_or(earliest.due, |due| due.min(earliest.due)));
            self.mark = self.mark.min(earliest);
        }
        self.has_assignments |= news.has_assignments;
        self.has_freed_permit |= news.has_freed_permit;
        if let Some(round) = &mut self.limited_round {
            round.may_claim |= news.has_copies;
        }
    }

    pub(super) fn plan(&mut self, situation: &Situation) -> Plan {
        if !self.in_flight.is_empty() {
            return self.plan_second_claim(situation);
        }
        let is_over = |round: &mut LimitedRound| round.wanted() == 0 && !situation.is_round_running;
        if let Some(round) = self.limited_round.take_if(is_over) {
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

    /// `None` unless a backlog is being claimed in parts.
    fn overlap(&self) -> Option<Overlap> {
        self.config.overlap.filter(|_| self.has_backlog && self.is_continuous)
    }

    /// With a second claim on its way, the store has work while the first one's answer is read and its handlers run.
    fn plan_second_claim(&mut self, situation: &Situation) -> Plan {
        let Some(Overlap { part, claims_in_flight }) = self.overlap() else { return Plan::Wait };
        let is_wanted = self.in_flight.len() < claims_in_flight
            && part <= situation.free_slots
            && self.pacing.rest_until <= situation.now
            && self.ask_scheduler(situation).is_some_and(|(at, _)| at <= situation.now)
            && self.is_continuous;
        if is_wanted {
            Plan::Claim { scope: Scope::All, limit: part, in_limited_round: false }
        } else {
            Plan::Wait
        }
    }

    fn plan_for_due(&mut self, situation: &Situation) -> Plan {
        let rest_until = if self.has_freed_permit { self.pacing.retry_at } else { self.pacing.rest_until };
        let (at, limit) = match &self.limited_round {
            Some(round) if round.wanted() == 0 => return Plan::Wait,
            Some(round) => (rest_until, Some(round.wanted())),
            None => match self.ask_scheduler(situation) {
                Some((at, limit)) => (at.max(rest_until), limit),
                None => return Plan::Wait,
            },
        };
        if at > situation.now {
            return Plan::WaitUntil {
                at,
                is_exact: !(at == rest_until && self.pacing.is_resting_for_a_rival()),
            };
        }
        if let Some(limit) = limit {
            let started = situation.store_now;
            self.limited_round.get_or_insert(LimitedRound { started, limit, taken: 0, may_claim: true });
        }
        let most = limit.or(self.overlap().map(|overlap| overlap.part)).unwrap_or(MAX_BATCH).min(MAX_BATCH);
        Plan::Claim { scope: Scope::All, limit: most, in_limited_round: limit.is_some() }
    }

    /// When the first claim of the next round should leave, and that round's limit.
    fn ask_scheduler(&mut self, situation: &Situation) -> Option<(Instant, Option<usize>)> {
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
        let at = at?;
        self.is_continuous = Some(at) == state.earliest_due && limit.is_none();
        // A claim for a due time leaves so as to arrive then. If it is too quick, the store gives nothing and the next
        // one follows. A tick has no such second chance.
        let lead = if self.is_continuous { situation.lead } else { Duration::ZERO };
        let wait = Timestamp::from(at).since(situation.store_now).min(FAR_ENOUGH).saturating_sub(lead);
        Some((situation.now + wait, limit.map(|limit| self.config.batch_limit.map_or(limit, tick_limit))))
    }

    /// A planned claim leaves at `now` on the store's clock. Gives the mark that it may look from.
    pub(super) fn sent(&mut self, now: Timestamp) -> Mark {
        self.in_flight.push_back(InFlight {
            sent: now,
            expected: self.earliest_due,
            follows_freed_permit: self.has_freed_permit,
            news: News::default(),
        });
        self.mark
    }

    /// The oldest claim was for due messages, and is answered. That replaces all that was known before it left.
    pub(super) fn claimed(&mut self, now: Instant, mark: Mark, report: &ClaimReport) {
        let Some(claim) = self.in_flight.pop_front() else { return };
        match (claim.follows_freed_permit, report.taken) {
            (false, _) => self.pacing.claimed(now, claim.expected, report),
            (true, 0) => self.pacing.store_answered(),
            (true, _) => self.pacing.claimed(now, None, report),
        }
        self.has_freed_permit = false;
        (self.earliest_due, self.mark, self.has_backlog) = (report.next, mark, report.has_more());
        // A claim takes assignments first, so none is left unless it was full.
        self.has_assignments &= report.has_more();
        match &mut self.limited_round {
            Some(round) => (round.taken, round.may_claim) = (round.taken + report.taken, report.has_more()),
            None => self.last_round = Some(Round::new(claim.sent, report.now.max(claim.sent), report.taken)),
        }
        self.learn(claim.news);
    }

    /// The oldest claim was for assignments, and is answered.
    pub(super) fn collected(&mut self, is_full: bool) {
        let Some(claim) = self.in_flight.pop_front() else { return };
        self.has_assignments = is_full || claim.news.has_assignments;
        self.pacing.store_answered();
    }

    /// The oldest claim has failed, so all that was known still holds. A limited round goes on trying.
    pub(super) fn failed(&mut self, now: Instant, store_now: Timestamp, scope: Scope) {
        let Some(claim) = self.in_flight.pop_front() else { return };
        if scope == Scope::All && self.limited_round.is_none() {
            self.last_round = Some(Round::new(claim.sent, store_now, 0));
        }
        self.back_off(now);
    }

    pub(super) fn back_off(&mut self, now: Instant) {
        self.pacing.claim_failed(now);
    }
}

#[cfg(test)]
mod tests;
