//! Which segment or occurrence a chain has reached. Any other message is a single step.

use super::chain::{Breach, Turn};
use super::facts::Hold;
use super::index::{Chain, Index, Kind};
use super::{Rule, Totals};
use crate::history::{Action, Call, Ending, MessageId, Micros, Model, Start};

#[derive(Default)]
pub(super) struct Steps {
    /// The index of the segment, or the planned time of the occurrence, that ran last.
    current: Option<u64>,
    last_run: Option<LastRun>,
    /// The current step is surely over.
    is_over: bool,
    /// How many steps may have ended since the last run began.
    may_have_ended: u64,
    /// The last run was cut off, or its settlement may not have arrived.
    is_unsettled: bool,
    /// The occurrence that must come next.
    promised: Option<Micros>,
}

#[derive(Clone, Copy)]
struct LastRun {
    planned: Micros,
    claimed: Micros,
    message: MessageId,
}

impl Steps {
    pub(super) fn new(kind: Kind<'_>) -> Self {
        Self { current: (kind != Kind::Series).then_some(0), ..Self::default() }
    }

    pub(super) fn forget(&mut self) {
        *self = Self::default();
    }

    /// Says whether this run begins a new step.
    pub(super) fn start(
        &mut self,
        chain: &Chain<'_>,
        hold: &Hold<'_>,
        start: &Start,
        totals: &mut Totals,
    ) -> Result<bool, Breach> {
        let step = match chain.kind {
            Kind::Series => start.planned,
            Kind::Sent(Model::Segmented(_)) => start.segment.map_or(u64::MAX, |index| index as u64),
            _ => 0,
        };
        // An occurrence that was moved ahead of its planned time makes way for a new definition.
        if let (Kind::Series, Some(last)) = (chain.kind, self.last_run)
            && last.claimed < last.planned
            && last.message != hold.claim.message
        {
            self.forget();
        }
        let is_new = self.current != Some(step);
        match (self.current, chain.kind) {
            (None, _) => {}
            (_, Kind::Series) if !is_new && self.is_over => {
                return Err((Rule::Series, format!("the occurrence at {step} ran again after it was over")));
            }
            _ if !is_new && self.is_over => {
                return Err((Rule::Repeat, "it ran again after it was over".into()));
            }
            _ if !is_new => totals.repeats += u64::from(self.is_unsettled),
            (Some(current), Kind::Sent(Model::Segmented(offsets))) => {
                self.check_segment(current, step, start.planned, offsets)?;
            }
            (Some(current), _) => self.check_occurrence(current, step)?,
        }
        let last_run =
            LastRun { planned: start.planned, claimed: hold.claim.now, message: hold.claim.message };
        *self = Self { current: Some(step), last_run: Some(last_run), ..Self::default() };
        Ok(is_new)
    }

    fn check_segment(
        &self,
        current: u64,
        step: u64,
        planned: Micros,
        offsets: &[Micros],
    ) -> Result<(), Breach> {
        let is_in_order = current < step && step - current <= self.may_have_ended;
        let Some(offset) = offsets.get(step as usize).filter(|_| is_in_order) else {
            return Err((Rule::Order, format!("segment {step} ran while segment {current} had its turn")));
        };
        match self.last_run.zip(offsets.get(current as usize)) {
            Some((last, before)) if planned + before != last.planned + offset => {
                Err((Rule::Order, format!("segment {step} drifted from its offset")))
            }
            _ => Ok(()),
        }
    }

    fn check_occurrence(&self, current: Micros, planned: Micros) -> Result<(), Breach> {
        if planned < current {
            return Err((
                Rule::Series,
                format!("the occurrence at {planned} ran after the one at {current}"),
            ));
        }
        if self.may_have_ended == 0 {
            return Err((Rule::Lost, format!("the occurrence at {current} never ended")));
        }
        match self.promised {
            Some(promised) if promised != planned => {
                Err((Rule::Lost, format!("the occurrence at {promised} never ran")))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn settle(
        &mut self,
        index: &Index<'_>,
        chain: &Chain<'_>,
        turn: &Turn<'_>,
    ) -> Result<(), Breach> {
        let (hold, is_series) = (turn.hold, chain.kind == Kind::Series);
        // A timeout and a shutdown both drop a handler, and the history cannot tell them apart.
        let (concludes, is_dropped) = (hold.concludes(index.setup), hold.has_ending(Ending::Dropped));
        if hold.is_half_done() && hold.action.is_some() && hold.may_be_applied() && !hold.keeps_its_place() {
            let detail = format!("its work stopped half-way, yet it was settled with {:?}", hold.action);
            return Err((Rule::Lost, detail));
        }
        if hold.moves_on() && hold.action != Some(Action::Remove) && !concludes {
            return Err((Rule::Lost, format!("it moved on after {:?}", hold.ending())));
        }
        if hold.action == Some(Action::Remove) && !self.may_remove(chain, hold, concludes) {
            return Err((Rule::Lost, format!("it was removed after {:?}", hold.ending())));
        }
        if !hold.runs.is_empty() {
            self.is_unsettled = !turn.is_binding || hold.is_half_done() || (is_dropped && !turn.is_calm);
        }
        if concludes {
            // The holder of a redefined series settles without its lease.
            self.may_have_ended += u64::from(hold.may_be_applied() || is_series);
            self.is_over |= turn.is_binding && (!is_dropped || turn.is_calm);
            self.promised = None;
        }
        self.may_have_ended += u64::from(turn.may_expire_unseen && !concludes);
        if let Some(Action::WaitUntil(next)) = hold.action
            && let Call::Repeat { period, .. } = *index.origins[&hold.claim.message].call
            && is_series
            && concludes
            && !turn.is_near_a_trigger
        {
            let (planned, reached) = (hold.claim.planned, hold.claim.planned.max(hold.claim.now));
            if next <= reached || next > reached + period || !(next - planned).is_multiple_of(period) {
                return Err((Rule::Series, format!("{next} is not the occurrence after {planned}")));
            }
            self.promised = hold.applied.then_some(next);
        }
        self.promised.take_if(|promised| {
            turn.is_near_a_trigger || turn.redefined_at.is_some_and(|at| at <= *promised)
        });
        Ok(())
    }

    fn may_remove(&self, chain: &Chain<'_>, hold: &Hold<'_>, concludes: bool) -> bool {
        match chain.kind {
            _ if hold.ending() == Some(Ending::Finish) => true,
            Kind::Series => false,
            Kind::Sent(Model::Segmented(offsets)) => {
                let is_last = |step| step + self.may_have_ended + 1 >= offsets.len() as u64;
                concludes && self.current.is_none_or(is_last)
            }
            // A copy goes with its node. Whether it went rightly is judged for the broadcast as a whole.
            Kind::Copy | Kind::Sent(Model::Everywhere) => concludes || hold.runs.is_empty(),
            _ => concludes,
        }
    }
}
