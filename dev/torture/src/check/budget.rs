//! Counting the retries, renewals and deliveries of one step.

use dq_core::{Expired, Unacked};

use super::Rule;
use super::chain::{Breach, Turn};
use super::facts::Run;
use crate::history::{Ending, Micros, Role, Setup, micros};

/// How often a final handler may be started and not settle.
const FINAL_DELIVERIES: u32 = 3;

/// Bounds on what was spent. The lower limits what may still run, and the upper how early dq may give up.
#[derive(Default)]
pub(super) struct Budget {
    surely: Spent,
    maybe: Spent,
}

#[derive(Default)]
struct Spent {
    failures: u32,
    /// Deliveries that stopped for a lost lease. Like failures, they raise the attempt.
    stops: u32,
    renewals: u32,
    /// Deliveries that count, to the handler.
    deliveries: u32,
    final_deliveries: u32,
    is_given_up: bool,
}

impl Spent {
    fn count(&mut self, ending: Ending, setup: &Setup, is_single_shot: bool) {
        let is_failure = ending == Ending::Failed;
        self.failures += u32::from(is_failure);
        self.renewals += u32::from(ending == Ending::Renew);
        self.is_given_up |= matches!(ending, Ending::Permanent | Ending::Unacked)
            || (is_single_shot && (is_failure || ending == Ending::Renew))
            || self.failures > setup.retries
            || self.renewals > setup.renewals;
    }
}

impl Budget {
    /// For when the budgets may have started afresh.
    pub(super) fn forget(&mut self) {
        self.surely = Spent::default();
    }

    /// Gives the end of the wait that this turn surely began, if it began one.
    pub(super) fn spend(
        &mut self,
        setup: &Setup,
        turn: &Turn<'_>,
        is_single_shot: bool,
    ) -> Result<Option<Micros>, Breach> {
        let hold = turn.hold;
        let mut wait = None;
        self.maybe.is_given_up |=
            hold.is_given_up_as_expired() || (turn.may_expire_unseen && setup.expired == Expired::Park);
        match hold.runs.first() {
            Some(run) if run.start.role == Role::Final => self.run_final(setup, turn, run)?,
            Some(run) => wait = self.run_handler(setup, turn, run, is_single_shot)?,
            None => {}
        }
        if hold.park.is_some() {
            self.check_giving_up(setup)?;
        }
        self.surely.is_given_up |= hold.is_given_up_as_expired() && turn.is_binding;
        if hold.runs.is_empty() && !hold.applied {
            self.maybe.deliveries += 1;
        }
        Ok(wait)
    }

    fn check_giving_up(&self, setup: &Setup) -> Result<(), Breach> {
        if self.maybe.is_given_up || self.maybe.deliveries >= setup.max_deliveries {
            return Ok(());
        }
        breach("it was given up on with budget left")
    }

    fn run_final(&mut self, setup: &Setup, turn: &Turn<'_>, run: &Run<'_>) -> Result<(), Breach> {
        self.check_giving_up(setup)?;
        if self.surely.final_deliveries >= FINAL_DELIVERIES {
            return breach("the final handler ran too often");
        }
        self.surely.is_given_up = true;
        let counts = setup.sees_every_claim
            && match run.ending() {
                Some(Ending::Dropped) => turn.is_calm,
                Some(Ending::Stopped) => !turn.may_be_cut_off,
                _ => true,
            };
        self.surely.final_deliveries += u32::from(counts);
        Ok(())
    }

    fn run_handler(
        &mut self,
        setup: &Setup,
        turn: &Turn<'_>,
        run: &Run<'_>,
        is_single_shot: bool,
    ) -> Result<Option<Micros>, Breach> {
        let (hold, attempt) = (turn.hold, run.start.attempt);
        if self.surely.is_given_up || self.surely.deliveries >= setup.max_deliveries {
            return breach("the handler ran after its budget was used up");
        }
        if attempt <= self.surely.failures + self.surely.stops
            || (setup.sees_every_claim && attempt > self.maybe.deliveries + 1)
        {
            return breach(&format!("it was told that this is attempt {attempt}"));
        }
        let is_dropped = hold.has_ending(Ending::Dropped);
        let (ending, is_sure) = match run.ending() {
            _ if run.start.role != Role::Handler => (None, false),
            Some(Ending::Dropped) if run.may_have_timed_out(setup) => (Some(Ending::Failed), turn.is_calm),
            Some(Ending::Unacked) if setup.unacked == Unacked::Retry => {
                (Some(Ending::Failed), turn.is_binding)
            }
            ending => (ending, turn.is_binding),
        };
        let is_handed_back = matches!(ending, Some(Ending::Dropped | Ending::HandedBack)) && hold.applied;
        self.maybe.deliveries += u32::from(!is_handed_back);
        let is_stopped = hold.has_ending(Ending::Stopped);
        let may_be_handed_back = (is_dropped && !turn.is_calm)
            || (is_stopped && turn.may_be_cut_off)
            || ending == Some(Ending::HandedBack);
        self.surely.deliveries += u32::from(!may_be_handed_back);
        self.surely.stops += u32::from(is_stopped && hold.applied && !may_be_handed_back);
        let Some(ending) = ending else { return Ok(None) };
        if hold.park.is_some() && setup.has_final_handler && ending != Ending::Unacked {
            return breach("it was parked without its final handler");
        }
        self.maybe.count(ending, setup, is_single_shot);
        if !is_sure {
            return Ok(None);
        }
        self.surely.count(ending, setup, is_single_shot);
        let delay = match ending {
            _ if hold.is_dropped_as_expired || self.check_giving_up(setup).is_ok() => return Ok(None),
            Ending::Failed => micros(setup.retry_after),
            Ending::Renew => micros(setup.renew_after),
            Ending::ThrottledGroup(delay) if !turn.has_group => delay,
            _ => return Ok(None),
        };
        Ok(run.end.map(|(ended, _)| ended + delay))
    }
}

fn breach<T>(detail: &str) -> Result<T, Breach> {
    Err((Rule::Budget, detail.into()))
}
