//! When a worker takes messages.

mod cron;
mod precise;
mod ticker;
mod ticks;

use std::time::SystemTime;

pub use self::cron::Cron;
pub use self::precise::Precise;
pub use self::ticker::Ticker;
pub(crate) use self::ticks::tick_limit;

/// Decides when a route takes due messages from the store. It does no I/O and is told the time.
///
/// The worker asks whenever it has a free slot and something may have changed, so the same state may be seen many
/// times, and each answer replaces the one before. Whatever the answer, no message is delivered before it is due.
///
/// ```
/// use std::time::{Duration, UNIX_EPOCH};
/// use dq_core::{PollState, Scheduler, Wake};
///
/// /// Lets messages gather for a while, so that they are handled together.
/// struct Linger(Duration);
///
/// impl Scheduler for Linger {
///     fn next_poll(&mut self, state: &PollState) -> Wake {
///         state.earliest_due().map_or(Wake::idle(), |due| Wake::at(due + self.0).limit(500))
///     }
/// }
///
/// let at = |secs| UNIX_EPOCH + Duration::from_secs(secs);
/// let state = PollState::new(at(100)).with_earliest_due(at(130));
/// assert_eq!(Linger(Duration::from_secs(5)).next_poll(&state), Wake::at(at(135)).limit(500));
/// ```
pub trait Scheduler: Send + 'static {
    /// When to begin the next round.
    fn next_poll(&mut self, state: &PollState) -> Wake;
}

impl<S: Scheduler + ?Sized> Scheduler for Box<S> {
    fn next_poll(&mut self, state: &PollState) -> Wake {
        (**self).next_poll(state)
    }
}

/// A [`Scheduler`]'s answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wake {
    pub(crate) at: Option<SystemTime>,
    pub(crate) limit: Option<usize>,
}

impl Wake {
    /// Begin a round at `time` on the store's clock, or at once if that is past.
    ///
    /// Without a [`limit`](Self::limit), a round is one claim, of as many messages as there are free slots.
    pub fn at(time: impl Into<SystemTime>) -> Self {
        Self { at: Some(time.into()), limit: None }
    }

    /// Begin no round. The scheduler is asked again when the earliest due time may have changed.
    pub fn idle() -> Self {
        Self { at: None, limit: None }
    }

    /// Makes the round go on claiming, as slots come free, until it has taken `limit` messages or none is due.
    /// It ends when their handlers have.
    ///
    /// A limit of 0 counts as 1: to take none, wake later. The [setting](crate::Settings) `batch_limit` replaces it.
    #[must_use]
    pub fn limit(self, limit: usize) -> Self {
        Self { limit: Some(limit.max(1)), ..self }
    }

    /// When the round begins, or `None` if idle.
    pub fn time(&self) -> Option<SystemTime> {
        self.at
    }
}

/// What a [`Scheduler`] knows. All times are on the store's clock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PollState {
    pub(crate) now: SystemTime,
    pub(crate) earliest_due: Option<SystemTime>,
    pub(crate) last_round: Option<Round>,
    pub(crate) exact: bool,
}

impl PollState {
    /// A route that has just started and knows of no message, for testing a scheduler.
    pub fn new(now: impl Into<SystemTime>) -> Self {
        Self { now: now.into(), earliest_due: None, last_round: None, exact: false }
    }

    /// Sets [`earliest_due`](Self::earliest_due).
    #[must_use]
    pub fn with_earliest_due(self, due: impl Into<SystemTime>) -> Self {
        Self { earliest_due: Some(due.into()), ..self }
    }

    /// Sets [`last_round`](Self::last_round).
    #[must_use]
    pub fn with_last_round(self, round: Round) -> Self {
        Self { last_round: Some(round), ..self }
    }

    /// The time.
    pub fn now(&self) -> SystemTime {
        self.now
    }

    /// The earliest time at which the worker knows that there may be something to take. It may be past, and after
    /// a lost hint it may be too late, for up to one poll interval.
    pub fn earliest_due(&self) -> Option<SystemTime> {
        self.earliest_due
    }

    /// The last round, which has ended.
    pub fn last_round(&self) -> Option<Round> {
        self.last_round
    }
}

/// A round of claims that has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Round {
    /// When it began.
    pub started: SystemTime,
    /// When it ended.
    pub ended: SystemTime,
    /// How many messages it took.
    pub taken: usize,
}

impl Round {
    /// A round from its parts, for testing a scheduler.
    pub fn new(started: impl Into<SystemTime>, ended: impl Into<SystemTime>, taken: usize) -> Self {
        Self { started: started.into(), ended: ended.into(), taken }
    }
}
