//! Which handler, if any, a claimed message goes to.

use super::{Ending, Policy};
use crate::message::{Envelope, Progress};
use crate::store::Timestamp;
use crate::{Failure, Final};

/// How many deliveries to the final handler may go unsettled before the message is parked without it.
pub(crate) const FINAL_DELIVERIES: u32 = 3;

#[derive(Debug, PartialEq)]
pub(crate) enum Admission {
    Handler,
    FinalHandler(Failure),
    Refused(Ending),
}

/// `progress` must already count the holders that vanished before this claim.
pub(crate) fn admit(progress: &Progress, policy: &Policy) -> Admission {
    match progress.given_up.zip(progress.failure()) {
        Some((given_up, failure)) if policy.has_final_handler && given_up.vanished < FINAL_DELIVERIES => {
            Admission::FinalHandler(failure)
        }
        Some(_) => Admission::Refused(Ending::Final(Final::Park)),
        None if progress.deliveries() >= policy.max_deliveries || progress.vanished >= policy.max_crashes => {
            Admission::Refused(Ending::OutOfDeliveries)
        }
        None => Admission::Handler,
    }
}

/// The last time at which a message's main handler may start, if there is one. Of its own limit and its route's, the
/// shorter holds.
pub(crate) fn expiry(
    envelope: &Envelope,
    progress: &Progress,
    due: Timestamp,
    policy: &Policy,
) -> Option<Timestamp> {
    let limit = envelope.expires_after.into_iter().chain(policy.expires_after).min()?;
    (!progress.replayed && progress.given_up.is_none()).then(|| progress.planned.unwrap_or(due) + limit)
}

/// Whether a message that may have caused crashes can still run beside others: it has been in at most two, and
/// another would not use up its deliveries.
pub(crate) fn may_share_a_crash(progress: &Progress, policy: &Policy) -> bool {
    progress.given_up.is_none()
        && progress.vanished <= 2
        && progress.deliveries().saturating_add(1) < policy.max_deliveries
}
