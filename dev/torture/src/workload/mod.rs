//! The application under test, which is the same in the simulation and among real crashes.

mod batch;
mod debounce;
mod drain;
mod groups;
mod handlers;
mod producer;
mod ticket;
mod work;
mod worker;

use std::ops::RangeInclusive;
use std::time::Duration;

use dq_core::{Channel, TopicName};
use fastrand::Rng;

pub(crate) use self::batch::Batching;
pub(crate) use self::groups::GroupMix;
pub(crate) use self::producer::{Mix, Producer};
pub(crate) use self::ticket::Ticket;
pub(crate) use self::worker::{Habits, Worker, start_worker};
use crate::history::Topic;

const EVENTS: Channel<Ticket> = Channel::new(Topic::Events.name());

impl Topic {
    pub(crate) const ALL: [Self; 3] = [Self::Jobs, Self::Manual, Self::Events];

    /// Those that have a handler. A broadcast has no group.
    pub(crate) const HANDLED: [Self; 2] = [Self::Jobs, Self::Manual];

    pub(crate) const fn name(self) -> &'static str {
        match self {
            Self::Jobs => "jobs",
            Self::Manual => "manual",
            Self::Events => "events",
        }
    }

    pub(crate) fn named(name: &TopicName) -> Self {
        Self::ALL.into_iter().find(|topic| topic.name() == name.as_str()).expect("a topic of the workload")
    }

    fn typed(self) -> dq_core::Topic<Ticket> {
        dq_core::Topic::new(self.name())
    }
}

pub(crate) fn millis(random: &mut Rng, range: RangeInclusive<u64>) -> Duration {
    Duration::from_millis(random.u64(range))
}

pub(crate) fn one_of<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}
