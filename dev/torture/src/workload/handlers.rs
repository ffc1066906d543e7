//! Handlers that take their time and end in every way, and write down what they do.

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use dq_core::{Ack, Delivery, Final, HandlerResult, Outcome, ResultExt};
use fastrand::Rng;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::work::{Interruption, Stopping, Watch, work};
use super::{Ticket, millis, one_of};
use crate::history::{Ending, Event, HoldId, Role, Start, micros};
use crate::journal::{Journal, time};

#[derive(Clone)]
pub(super) struct Handlers {
    pub journal: Journal,
    pub random: Arc<Mutex<Rng>>,
    pub stopping: Stopping,
    /// One message in this many is troublesome: slow, or apt to fail.
    pub trouble: u64,
    /// One run in this many of a troublesome message is slow.
    pub slowness: u8,
    pub longest_run: Duration,
    /// Whether a handler may throttle its group or its topic.
    pub throttles: bool,
}

/// Writes the end of a run when it is dropped.
pub(super) struct Run {
    journal: Journal,
    hold: HoldId,
    role: Role,
    pub ending: Ending,
}

impl Drop for Run {
    fn drop(&mut self) {
        self.journal.write(Event::Ended { hold: self.hold, role: self.role, ending: self.ending });
    }
}

/// How a handler that returns its outcome may end.
pub(super) const AUTOMATIC: [Ending; 12] = {
    use Ending::{Done, Failed, Finish, Permanent, Renew};
    [Done, Done, Done, Failed, Failed, Failed, Failed, Renew, Renew, Renew, Permanent, Finish]
};

impl Handlers {
    pub(super) fn begin(&self, delivery: &Delivery<Ticket>, role: Role) -> Run {
        let (meta, hold) = (delivery.meta(), delivery.hold());
        self.journal.write(Event::Started(Start {
            hold,
            role,
            due: time(meta.due()),
            planned: time(meta.planned()),
            now: time(meta.started()),
            attempt: meta.attempt(),
            segment: meta.segment().map(|segment| segment.index),
        }));
        Run { journal: self.journal.clone(), hold, role, ending: Ending::Dropped }
    }

    pub(super) fn fork(&self) -> Rng {
        self.random.lock().fork()
    }

    pub(super) fn is_troublesome(&self, ticket: &Ticket) -> bool {
        ticket.message().is_multiple_of(self.trouble)
    }

    /// When its work ends, and how it looks out for an interruption meanwhile.
    pub(super) fn plan(&self, ticket: &Ticket, random: &mut Rng) -> (Instant, Watch) {
        let is_slow = self.is_troublesome(ticket) && random.u8(..self.slowness) == 0;
        let longest = if is_slow { self.longest_run.as_millis() as u64 } else { one_of(random, &[0, 40]) };
        let watches =
            [Watch::Never, Watch::Never, Watch::IsLeaseLost, Watch::IsInterrupted, Watch::Interrupted];
        (Instant::now() + millis(random, 0..=longest), one_of(random, &watches))
    }

    pub(super) fn pick(&self, ticket: &Ticket, endings: &[Ending], random: &mut Rng) -> Ending {
        if self.is_troublesome(ticket) { one_of(random, endings) } else { endings[0] }
    }

    /// What it answers if nothing interrupts it: one of `endings`, a throttle, or a hand-back that nobody asked for.
    pub(super) fn answer(&self, ticket: &Ticket, role: Role, endings: &[Ending], random: &mut Rng) -> Ending {
        match self.pick(ticket, endings, random) {
            Ending::Renew if random.u8(..3) == 0 => Ending::HandedBackUnasked,
            Ending::Failed if role == Role::Handler && self.throttles => {
                let delay = micros(millis(random, 0..=150));
                match random.u8(..12) {
                    0 => Ending::ThrottledTopic(delay),
                    1..4 => Ending::ThrottledGroup(delay),
                    _ => Ending::Failed,
                }
            }
            answer => answer,
        }
    }

    /// Gives the ending to answer with. The history has another if the work stopped for a lost lease.
    async fn run(&self, delivery: &Delivery<Ticket>, role: Role, endings: &[Ending]) -> Ending {
        let (mut run, metas, random) = (self.begin(delivery, role), [delivery.meta()], &mut self.fork());
        let (end, watch) = self.plan(delivery, random);
        let mut interruption = work(&metas, end, watch, &self.stopping).await;
        // Listeners and final handlers cannot hand a message back, so they work on through a shutdown.
        if interruption == Some(Interruption::Shutdown) && role != Role::Handler {
            interruption = work(&metas, end, Watch::Never, &self.stopping).await;
        }
        run.ending = match interruption {
            None => self.answer(delivery, role, endings, random),
            Some(Interruption::LostLease) if role != Role::Handler || random.u8(..4) > 0 => Ending::Stopped,
            Some(_) => Ending::HandedBack,
        };
        if run.ending != Ending::Stopped {
            return run.ending;
        }
        tidy_up(random).await;
        self.pick(delivery, endings, random)
    }

    pub(super) async fn handle(self, delivery: Delivery<Ticket>) -> HandlerResult {
        result_or_panic(self.run(&delivery, Role::Handler, &AUTOMATIC).await, delivery.hold())
    }

    pub(super) async fn handle_manual(self, delivery: Delivery<Ticket>, ack: Ack) -> HandlerResult<()> {
        use Ending::{Done, Failed, Finish, Permanent, Renew, Unacked};
        let endings = [Done, Done, Done, Failed, Failed, Failed, Renew, Renew, Unacked, Permanent, Finish];
        let (ending, hold) = (self.run(&delivery, Role::Handler, &endings).await, delivery.hold());
        if ending == Unacked {
            return Ok(());
        }
        let mut acking = Box::pin(async move {
            let confirmation = match result(ending) {
                Ok(outcome) => ack.with(outcome).await,
                Err(error) => ack.fail(error).await,
            };
            if confirmation.is_ok() {
                self.journal.write(Event::Confirmed { hold });
            }
        });
        if hold.is_multiple_of(2) {
            acking.await;
        } else if futures::poll!(&mut acking).is_pending() {
            tokio::spawn(acking);
        }
        Ok(())
    }

    pub(super) async fn listen(self, delivery: Delivery<Ticket>, listener: u8) -> HandlerResult<()> {
        result(self.run(&delivery, Role::Listener(listener), &[Ending::Done, Ending::Failed]).await).map(drop)
    }

    pub(super) async fn on_final(self, delivery: Delivery<Ticket>) -> HandlerResult<Final> {
        match self.run(&delivery, Role::Final, &[Ending::Park, Ending::Discard, Ending::Failed]).await {
            Ending::Park => Ok(Final::Park),
            Ending::Discard => Ok(Final::Discard),
            _ => Err(anyhow!("on purpose")),
        }
    }
}

/// It takes a while, in which the store may come back and even extend a lease that was lost.
pub(super) async fn tidy_up(random: &mut Rng) {
    if random.u8(..4) > 0 {
        sleep(millis(random, 1..=200)).await;
    }
}

pub(super) fn result_or_panic(ending: Ending, hold: HoldId) -> HandlerResult {
    if ending == Ending::Failed && hold.is_multiple_of(8) {
        // Unlike `panic!`, this prints nothing.
        std::panic::resume_unwind(Box::new("on purpose"));
    }
    result(ending)
}

pub(super) fn result(ending: Ending) -> HandlerResult {
    match ending {
        Ending::Done => Ok(Outcome::done()),
        Ending::Finish => Ok(Outcome::finish()),
        Ending::HandedBack | Ending::HandedBackUnasked => Ok(Outcome::hand_back()),
        Ending::Renew => Ok(Outcome::renew()),
        Ending::ThrottledGroup(delay) => Ok(Outcome::throttle_group(Duration::from_micros(delay))),
        Ending::ThrottledTopic(delay) => Ok(Outcome::throttle_topic(Duration::from_micros(delay))),
        Ending::Permanent => Err(anyhow!("on purpose")).permanent(),
        _ => Err(anyhow!("on purpose")),
    }
}
