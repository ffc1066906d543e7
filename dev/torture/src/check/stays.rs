//! Where a record stood in its line before each of its claims, as far as the history tells.
//!
//! Only a wait that ends in a claim is known, since that claim proves that the record was there all the while.

use std::collections::BTreeMap;

use dq_core::Limits;

use super::facts::{Hold, Request};
use super::index::{Chain, Index, Kind};
use super::{Report, Rule};
use crate::history::{Action, Answer, Call, GroupId, Line, MessageId, Micros, Model};

/// A hold, and what came before it.
pub(super) struct Stay<'a> {
    pub hold: &'a Hold<'a>,
    pub line: Line,
    pub place: Option<Place>,
    /// From then until this claim it surely had no lease.
    pub waiting_since: Option<Micros>,
    /// No claim has taken it since it was sent.
    pub is_fresh: bool,
    /// It surely collected no assignment, so the limits applied to it.
    pub is_from_its_line: bool,
    /// It spent a share of the rates for a handler that then ran, here or after a hand-off.
    pub keeps_its_share: bool,
    /// The next claim of the same put's record.
    pub next: Option<&'a Hold<'a>>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    due: Micros,
    /// It was given between these times.
    pub given: (Micros, Micros),
    /// From then on the record was surely there.
    pub since: Micros,
    /// See [`Index::positions`].
    position: Option<(MessageId, usize)>,
}

impl Place {
    pub(super) fn is_before(&self, other: &Self) -> bool {
        self.was_sent_before(other) || (self.due, self.given.1) < (other.due, other.given.0)
    }

    /// Such a record was also stored no later than the other.
    pub(super) fn was_sent_before(&self, other: &Self) -> bool {
        self.position.zip(other.position).is_some_and(|(own, other)| own.0 == other.0 && own.1 < other.1)
    }
}

impl Stay<'_> {
    pub(super) fn flag(&self, report: &mut Report, rule: Rule, detail: &str) {
        let claim = self.hold.claim;
        let detail = format!("message {}, hold {}, {:?}: {detail}", claim.message, claim.hold, self.line);
        report.flag(rule, claim.topic, &claim.id, detail);
    }
}

/// The stays of one topic's chains, by the times of their claims.
pub(super) fn of<'a>(index: &Index<'a>, chains: &[&Chain<'a>], limits: &Limits) -> Vec<Stay<'a>> {
    let mut stays = Vec::from_iter(chains.iter().flat_map(|chain| of_chain(index, chain, limits)));
    stays.sort_by_key(|stay| (stay.hold.claim.now, stay.hold.claim.hold));
    stays
}

/// Those of each group, in the same order.
pub(super) fn by_group<'s, 'a>(stays: &'s [Stay<'a>]) -> BTreeMap<GroupId, Vec<&'s Stay<'a>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (group, stay) in stays.iter().filter_map(|stay| Some((stay.line.group?, stay))) {
        groups.entry(group).or_default().push(stay);
    }
    groups
}

/// Those that were claimed after `from`, up to and including `until`.
pub(super) fn between<'s, 'a>(stays: &'s [&'s Stay<'a>], from: Micros, until: Micros) -> &'s [&'s Stay<'a>] {
    let later = &stays[stays.partition_point(|stay| stay.hold.claim.now <= from)..];
    &later[..later.partition_point(|stay| stay.hold.claim.now <= until)]
}

fn of_chain<'a>(index: &Index<'a>, chain: &Chain<'a>, limits: &Limits) -> Vec<Stay<'a>> {
    let mut stays: Vec<Stay<'_>> = Vec::new();
    for &hold in &chain.holds {
        let (line, claim) = (index.line_of(hold), hold.claim);
        let previous = stays.last().filter(|previous| is_same_record(index, chain, previous.hold, hold));
        let (place, waiting_since) = match previous {
            Some(previous) => after_a_hold(index, previous, hold, limits.ordered && line.group.is_some()),
            None if stays.last().is_some_and(|last| last.hold.claim.stamp == claim.stamp) => (None, None),
            None => {
                let place = after_a_put(index, chain, &stays, hold);
                (place, place.map(|place| place.since))
            }
        };
        let assigner = assigner(&stays, hold);
        // A restart may have undone a claim that nobody heard of.
        let restart = index.undoing_restarts.end_before(claim.now);
        let is_first_claim = claim.claims == 1 && assigner.is_none();
        let stay = Stay {
            hold,
            line,
            place,
            waiting_since: waiting_since.filter(|_| is_first_claim).map(|since| since.max(restart)),
            is_fresh: stays.is_empty() && is_first_claim && restart <= chain.origin.began,
            is_from_its_line: assigner.is_none(),
            keeps_its_share: false,
            next: None,
        };
        if previous.is_some() {
            stays.last_mut().into_iter().for_each(|previous| previous.next = Some(hold));
        }
        stays.push(stay);
        if hold.ran_its_handler() {
            note_share(&mut stays);
        }
    }
    stays
}

/// The last of `stays` ran its handler. Its share of the rates was spent before any hand-offs.
fn note_share(stays: &mut [Stay<'_>]) {
    let mut at = stays.len() - 1;
    while let Some(earlier) = assigner(&stays[..at], stays[at].hold) {
        at = earlier;
    }
    stays[at].keeps_its_share = true;
}

/// Which of the `earlier` stays may have made the assignment that `hold` collected.
fn assigner(earlier: &[Stay<'_>], hold: &Hold<'_>) -> Option<usize> {
    let claim = hold.claim;
    let recent = earlier.iter().enumerate().rev().take_while(|(_, stay)| {
        claim.claims == 1
            && stay.hold.claim.stamp == claim.stamp
            && stay.hold.claim.revision + 1 >= claim.revision
    });
    let mut assigners =
        recent.filter(|(_, stay)| stay.hold.action == Some(Action::Assign) && stay.hold.may_be_applied());
    assigners.find(|(_, stay)| stay.hold.claim.revision + 1 == claim.revision).map(|(at, _)| at)
}

/// A put that is repeated after its record was deleted stores it anew, with the same stamp.
fn is_same_record(index: &Index<'_>, chain: &Chain<'_>, previous: &Hold<'_>, hold: &Hold<'_>) -> bool {
    let may_be_deleted = (previous.action == Some(Action::Remove) && previous.may_be_applied())
        || may_be_evicted(index, chain, previous.claim.now, hold);
    previous.claim.stamp == hold.claim.stamp && (hold.claim.revision > 0 || !may_be_deleted)
}

fn may_be_evicted(index: &Index<'_>, chain: &Chain<'_>, from: Micros, hold: &Hold<'_>) -> bool {
    let mut others =
        index.requests(chain.address).filter(|other| !std::ptr::eq(other.call, chain.origin.call));
    others.any(|other| other.evicts() && other.may_fall_in(from, hold.seen))
}

/// The place that the `previous` holder left it at, and since when it has had no lease.
fn after_a_hold(
    index: &Index<'_>,
    previous: &Stay<'_>,
    hold: &Hold<'_>,
    is_ordered: bool,
) -> (Option<Place>, Option<Micros>) {
    let (before, due) = (previous.hold, hold.claim.due);
    let waits = matches!(before.action, Some(Action::WaitUntil(_) | Action::WaitAWhile));
    let released = before.settled.filter(|_| waits);
    let place = match before.settling.zip(released) {
        _ if due == before.claim.due => previous.place,
        _ if is_ordered && waits && !before.concludes(index.setup) => previous.place,
        given => given.map(|given| Place { due, given, since: given.1, position: None }),
    };
    (place, released)
}

/// The place that a send or a reschedule gave it, or that a replay returned it to.
fn after_a_put(index: &Index<'_>, chain: &Chain<'_>, earlier: &[Stay<'_>], hold: &Hold<'_>) -> Option<Place> {
    let (origin, from) = (chain.origin, earlier.last().map_or(0, |stay| stay.hold.claim.now));
    let in_between = |request: &&Request<'_>| request.may_fall_in(from, hold.seen);
    let is_own = |request: &&Request<'_>| match request.call {
        Call::Send { message, .. } => *message == hold.claim.message,
        Call::Reschedule { .. } => request.may_have(Answer::Changed),
        _ => matches!(request.call, Call::Repeat { .. } | Call::Trigger | Call::Replay { .. }),
    };
    let own = index.requests(chain.address).filter(is_own);
    let puts = Vec::from_iter(own.chain(index.replays(hold.claim.message)).filter(in_between));
    let given = (puts.iter().map(|put| put.began).min()?, puts.iter().map(|put| put.until).max()?);
    let place = Place { due: hold.claim.due, given, since: given.1, position: None };
    match puts[..] {
        [Request { call: Call::Send { .. }, answer: Answer::Created | Answer::Changed, .. }]
            if earlier.is_empty() && !may_be_evicted(index, chain, origin.began, hold) =>
        {
            let position = index.positions.get(&hold.claim.message).copied();
            Some(Place { given: (origin.began, origin.returned), since: origin.returned, position, ..place })
        }
        _ if puts.iter().all(|put| matches!(put.call, Call::Send { .. } | Call::Reschedule { .. })) => {
            Some(place)
        }
        [Request { call: Call::Replay { .. }, .. }] if chain.kind == Kind::Sent(&Model::Single) => {
            let mut parkings = earlier.iter().filter(|stay| stay.hold.park.is_some());
            let old = parkings.next().filter(|_| parkings.next().is_none())?.place?;
            Some(Place { since: given.1, position: None, ..old })
        }
        _ => None,
    }
}
