use super::{PollState, Scheduler, Wake};

/// Takes each message the moment it is due. This is the default.
///
/// ```
/// use std::time::SystemTime;
/// use dq_core::{PollState, Precise, Scheduler, Wake};
///
/// let now = SystemTime::now();
/// assert_eq!(Precise::default().next_poll(&PollState::new(now)), Wake::idle());
/// assert_eq!(Precise::default().next_poll(&PollState::new(now).with_earliest_due(now)), Wake::at(now));
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Precise {}

impl Scheduler for Precise {
    fn next_poll(&mut self, state: &PollState) -> Wake {
        state.earliest_due().map_or(Wake::idle(), Wake::at)
    }
}
