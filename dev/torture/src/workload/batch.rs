//! A handler that takes several deliveries a call, and answers for all or for each.

use std::time::Duration;

use dq_core::{BatchOutcome, Delivery, HandlerResult, Outcome};

use super::Ticket;
use super::handlers::{AUTOMATIC, Handlers, result, result_or_panic, tidy_up};
use super::work::{Watch, work};
use crate::history::{Ending, Event, Role};

/// The arguments of `handle_batch`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Batching {
    pub max: usize,
    pub linger: Duration,
}

#[derive(Clone, Copy, PartialEq)]
enum Results {
    ForAll,
    OneEach,
    /// One too few, which must fail them all.
    TooFew,
}

impl Handlers {
    /// The first troublesome delivery, if there is one, decides how long the call takes, and what a result for all is.
    pub(super) async fn handle_batch(self, batch: Vec<Delivery<Ticket>>) -> HandlerResult<BatchOutcome> {
        self.journal.write(Event::Batch { holds: batch.iter().map(|delivery| delivery.hold()).collect() });
        let mut runs = Vec::from_iter(batch.iter().map(|delivery| self.begin(delivery, Role::Handler)));
        let (metas, random) = (Vec::from_iter(batch.iter().map(Delivery::meta)), &mut self.fork());
        let leader = batch.iter().find(|delivery| self.is_troublesome(delivery)).unwrap_or(&batch[0]);
        let (end, watch) = self.plan(leader, random);
        let results = match random.u8(..30) {
            0 => Results::TooFew,
            1..15 => Results::OneEach,
            _ => Results::ForAll,
        };
        let is_interrupted = work(&metas, end, watch, &self.stopping).await.is_some();
        if is_interrupted {
            let lost = Vec::from_iter(metas.iter().map(|meta| meta.is_lease_lost()));
            runs.iter_mut().for_each(|run| run.ending = Ending::HandedBack);
            if !lost.contains(&true) || random.u8(..4) == 0 {
                return Ok(Outcome::hand_back().into());
            }
            for (run, _) in runs.iter_mut().zip(lost).filter(|&(_, is_lost)| is_lost) {
                run.ending = Ending::Stopped;
            }
            if results == Results::OneEach {
                work(&metas, end, Watch::Never, &self.stopping).await;
            } else {
                tidy_up(random).await;
            }
        }
        let mut answer = |delivery: &Delivery<Ticket>| match is_interrupted {
            true => self.pick(delivery, &AUTOMATIC, random),
            false => self.answer(delivery, Role::Handler, &AUTOMATIC, random),
        };
        let answers = match results {
            Results::ForAll => vec![answer(leader); batch.len()],
            Results::OneEach => batch.iter().map(answer).collect(),
            Results::TooFew => vec![Ending::Failed; batch.len()],
        };
        // After a lost lease, only a result of its own can count for a message.
        if !is_interrupted || results == Results::OneEach {
            for (run, &answer) in
                runs.iter_mut().zip(&answers).filter(|(run, _)| run.ending != Ending::Stopped)
            {
                run.ending = answer;
            }
        }
        Ok(match results {
            Results::ForAll => result_or_panic(answers[0], leader.hold())?.into(),
            Results::OneEach => Vec::from_iter(answers.into_iter().map(result)).into(),
            Results::TooFew => Vec::from_iter((1..batch.len()).map(|_| result(Ending::Done))).into(),
        })
    }
}
