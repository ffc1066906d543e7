//! A debounced message is due `quiet` after its send, or `max_wait` after the first send of its window.
//!
//! Sends race, so the history gives only bounds on when a window opened. That its last payload is not lost is for
//! [`endings`](super::endings), as with any replacement.

use super::facts::{Hold, Request};
use super::index::Index;
use super::{Case, Report, Rule};
use crate::history::{Answer, Call, Debounce, Micros};

pub(super) fn check(index: &Index<'_>, report: &mut Report) {
    for (&message, send) in &index.origins {
        let Some(Debounce { quiet, max_wait }) = send.timing().debounce else { continue };
        let earliest = (send.began + quiet).min(opened_no_sooner_than(index, send) + max_wait);
        let latest =
            (send.until + quiet).min(opened_no_later_than(index, send) + max_wait).next_multiple_of(1000);
        let unmoved = index.holds_of(message).filter(|hold| !may_be_moved(index, send, hold));
        let receipt = index.debounced.get(&message).copied();
        let mut dues = receipt.into_iter().chain(unmoved.map(|hold| hold.claim.planned));
        if let Some(due) = dues.find(|due| !(earliest..=latest).contains(due)) {
            let rule = if due < earliest { Rule::Early } else { Rule::Debounce };
            let detail = format!("message {message} was due at {due}, and not from {earliest} to {latest}");
            report.flag(rule, send.topic, send.id, detail);
        }
        let runs_meanwhile = |hold: &Hold<'_>| {
            hold.runs
                .iter()
                .any(|run| run.began < send.began && run.end.is_some_and(|end| end.0 > send.returned))
        };
        let totals = &mut report.totals;
        totals.note(Case::Debounced, receipt.is_some());
        totals.note(Case::DebouncedToMaxWait, receipt.is_some_and(|due| due < send.began + quiet));
        totals.note(Case::DebouncedWhileRunning, index.holds_at((send.topic, send.id)).any(runs_meanwhile));
        let is_rival = |other: &Request<'_>| {
            other.process != send.process && other.may_fall_in(send.began, send.returned)
        };
        totals.note(Case::DebouncedInARace, debounced_sends(index, send).any(is_rival));
    }
}

fn may_be_moved(index: &Index<'_>, send: &Request<'_>, hold: &Hold<'_>) -> bool {
    let reschedules =
        index.requests((send.topic, send.id)).filter(|one| matches!(one.call, Call::Reschedule { .. }));
    reschedules.chain(index.replays(hold.claim.message)).any(|one| one.may_fall_in(send.began, hold.seen))
}

/// All those to the id of `send`, with itself.
fn debounced_sends<'a>(index: &'a Index<'a>, send: &Request<'a>) -> impl Iterator<Item = &'a Request<'a>> {
    index.requests((send.topic, send.id)).filter(|other| other.timing().debounce.is_some())
}

/// Its window was opened by a send that may have come after the last sure end of a window.
fn opened_no_sooner_than(index: &Index<'_>, send: &Request<'_>) -> Micros {
    if send.is_clean && send.answer == Answer::Created {
        return send.began;
    }
    let address = (send.topic, send.id);
    let calls = index.requests(address).filter(|call| {
        let left_no_window =
            call.answer == Answer::Created || (call.evicts() && call.timing().debounce.is_none());
        left_no_window && call.surely_falls_in(0, send.began)
    });
    // A message that was handed back is as it was before its start, so it may keep its window.
    let starts = index.holds_at(address).filter(|hold| {
        hold.runs.first().is_some_and(|run| run.began < send.began)
            && !(hold.keeps_its_place() && hold.settling.is_some_and(|settling| settling <= send.until))
            && !index.undoing_restarts.touch(hold.claim.now, send.until)
    });
    let ended = calls.map(|call| call.began).chain(starts.map(|hold| hold.claim.now)).max().unwrap_or(0);
    let openers = debounced_sends(index, send).filter(|other| other.may_fall_in(ended, send.until));
    openers.map(|opener| opener.began).fold(send.began, Ord::min)
}

/// It joined the window of any confirmed send after which nothing may have ended a window.
fn opened_no_later_than(index: &Index<'_>, send: &Request<'_>) -> Micros {
    if !index.setup.sees_every_claim {
        return send.until;
    }
    let address = (send.topic, send.id);
    let calls = index.requests(address).filter(|call| call.evicts() && call.timing().debounce.is_none());
    let calls = calls.filter(|call| call.began <= send.until).map(|call| call.until);
    let claims = index.holds_at(address).filter(|hold| hold.claim.now <= send.until).map(|hold| hold.seen);
    let ended = calls.chain(claims).max();
    let earlier = debounced_sends(index, send).filter(|other| {
        other.answer != Answer::Failed
            && other.returned < send.began
            && ended.is_none_or(|ended| ended < other.began)
    });
    earlier.map(|other| other.returned).fold(send.until, Ord::min)
}
