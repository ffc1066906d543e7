//! Nothing is lost: every record that is gone went for a reason.

use super::facts::Request;
use super::index::{Address, Chain, Index, Kind};
use super::{Report, Rule};
use crate::history::{Action, Answer, Call, Ending, Micros};

pub(super) fn check_chain(index: &Index<'_>, chain: &Chain<'_>, report: &mut Report) {
    let is_stored = |request: &&Request<'_>| matches!(request.answer, Answer::Created | Answer::Changed);
    let (last, is_series) = (chain.holds.last(), chain.kind == Kind::Series);
    let birth = if is_series {
        let repeats =
            index.requests(chain.address).filter(|request| matches!(request.call, Call::Repeat { .. }));
        repeats.filter(is_stored).max_by_key(|request| request.began)
    } else {
        Some(chain.origin).filter(is_stored)
    };
    let Some(last_seen) = last.map(|hold| hold.claim.now).max(birth.map(|birth| birth.began)) else { return };
    let is_removed = last.is_some_and(|hold| {
        (hold.action == Some(Action::Remove) && hold.may_be_applied())
            || (is_series && hold.ending() == Some(Ending::Finish))
    });
    let surely_stored = last.map(|hold| hold.seen).max(birth.map(|birth| birth.until)).unwrap_or(last_seen);
    if !is_removed
        && !index.still_live.contains(&chain.address)
        && !may_be_evicted(index, chain.address, chain.origin, last_seen, surely_stored)
    {
        let detail =
            format!("it vanished after {} claims; it came from {:?}", chain.holds.len(), chain.origin.call);
        report.flag(Rule::Lost, chain.address.0, chain.address.1, detail);
    }
}

/// Whether a cancel or a replacement may have met the record that was there between `from` and `until`.
fn may_be_evicted(
    index: &Index<'_>,
    address: Address<'_>,
    origin: &Request<'_>,
    from: Micros,
    until: Micros,
) -> bool {
    let mut others = index.requests(address).filter(|request| !std::ptr::eq(request.call, origin.call));
    let found_nothing = |request: &&Request<'_>| {
        matches!(request.answer, Answer::Created | Answer::NotFound)
            && request.surely_falls_in(until, Micros::MAX)
    };
    let gone_by =
        others.clone().filter(found_nothing).map(|request| request.until).min().unwrap_or(Micros::MAX);
    others.any(|request| {
        request.evicts()
            && !origin.overtakes(request, index.setup)
            && request.may_have(Answer::Changed)
            && request.may_fall_in(from, gone_by)
    })
}

/// A parked copy stays until it is discarded, or replayed and live again.
pub(super) fn check_parked(index: &Index<'_>, report: &mut Report) {
    for hold in index.holds.iter().filter(|hold| hold.applied) {
        let (topic, message) = (hold.claim.topic, hold.claim.message);
        let (Some(key), Some(origin)) = (hold.park, index.origins.get(&message)) else { continue };
        report.totals.parked += 1;
        let home = (topic, origin.id);
        let explains = |request: &Request<'_>| match request.call {
            Call::Discard => request.may_have(Answer::Changed),
            _ if !request.may_have(Answer::Created) => false,
            // A series keeps only its latest failure, so the replay may have brought back another.
            _ if matches!(origin.call, Call::Repeat { .. }) => true,
            _ => {
                index.holds_of(message).any(|later| later.seen >= request.began && !std::ptr::eq(later, hold))
                    || may_be_evicted(index, home, origin, request.began, request.until)
                    || [home, (topic, key)].iter().any(|address| index.still_live.contains(address))
            }
        };
        if !index.still_parked.contains(&(topic, key)) && !index.requests((topic, key)).any(explains) {
            report.flag(
                Rule::Lost,
                topic,
                &hold.claim.id,
                format!("the parked copy {key} of message {message} vanished"),
            );
        }
    }
}
