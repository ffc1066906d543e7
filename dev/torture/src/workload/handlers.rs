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
struct Run {
    journal: Journal,
    hold: HoldId,
    role: Role,
    ending: Ending,
}

impl Drop for Run {
    fn drop(&mut self) {
        self.journal.write(Event::Ended { hold: self.hold, role: self.role, ending: self.ending });
    }
}

impl Handlers {
    /// Gives the ending to answer with. The history has another if the work stopped for a lost lease.
    async fn run(&self, delivery: &Delivery<Ticket>, role: Role, endings: &[Ending]) -> Ending {
        let (meta, hold) = (delivery.meta(), delivery.hold());
        self.journal.write(Event::Started(Start {
            hold,
            role,
            due: time(meta.due()),
            planned: time(meta.planned()),
            attempt: meta.attempt(),
            segment: meta.segment().map(|segment| segment.index),
        }));
        let mut run = Run { journal: self.journal.clone(), hold, role, ending: Ending::Dropped };
        let mut random = self.random.lock().fork();
        let is_troublesome = delivery.message().is_multiple_of(self.trouble);
        let is_slow = is_troublesome && random.u8(..self.slowness) == 0;
        let longest =
            if is_slow { self.longest_run.as_millis() as u64 } else { one_of(&mut random, &[0, 40]) };
        let end = Instant::now() + millis(&mut random, 0..=longest);
        let watch = one_of(
            &mut random,
            &[Watch::Never, Watch::Never, Watch::IsLeaseLost, Watch::IsInterrupted, Watch::Interrupted],
        );
        let mut interruption = work(meta, end, watch, &self.stopping).await;
        // Listeners and final handlers cannot hand a message back, so they work on through a shutdown.
        if interruption == Some(Interruption::Shutdown) && role != Role::Handler {
            interruption = work(meta, end, Watch::Never, &self.stopping).await;
        }
        let answer = if is_troublesome { one_of(&mut random, endings) } else { endings[0] };
        run.ending = match interruption {
            None if answer == Ending::Renew && random.u8(..3) == 0 => Ending::HandedBackUnasked,
            None if answer == Ending::Failed && role == Role::Handler && self.throttles => {
                let delay = micros(millis(&mut random, 0..=150));
                match random.u8(..12) {
                    0 => Ending::ThrottledTopic(delay),
                    1..4 => Ending::ThrottledGroup(delay),
                    _ => answer,
                }
            }
            None => answer,
            Some(Interruption::LostLease) if role != Role::Handler || random.u8(..4) > 0 => Ending::Stopped,
            Some(_) => Ending::HandedBack,
        };
        if run.ending != Ending::Stopped {
            return run.ending;
        }
        // Tidying up takes a while, in which the store may come back and even extend the lease.
        if random.u8(..4) > 0 {
            sleep(millis(&mut random, 1..=200)).await;
        }
        answer
    }

    pub(super) async fn handle(self, delivery: Delivery<Ticket>) -> HandlerResult {
        use Ending::{Done, Failed, Finish, Permanent, Renew};
        let endings =
            [Done, Done, Done, Failed, Failed, Failed, Failed, Renew, Renew, Renew, Permanent, Finish];
        let ending = self.run(&delivery, Role::Handler, &endings).await;
        if ending == Failed && delivery.hold().is_multiple_of(8) {
            // Unlike `panic!`, this prints nothing.
            std::panic::resume_unwind(Box::new("on purpose"));
        }
        result(ending)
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

fn result(ending: Ending) -> HandlerResult {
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
