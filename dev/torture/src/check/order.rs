//! Within a group and a priority, messages are taken in the order of their places.

use dq_core::Limits;

use super::stays::{Stay, between, by_group};
use super::{Report, Rule};

pub(super) fn check(stays: &[Stay<'_>], limits: &Limits, report: &mut Report) {
    for group in by_group(stays).values() {
        for stay in group {
            report.totals.grouped += u64::from(!stay.hold.runs.is_empty());
            check_stay(stay, group, limits.ordered, report);
        }
    }
}

/// Nothing behind `stay` may be taken before it.
fn check_stay(stay: &Stay<'_>, group: &[&Stay<'_>], is_ordered: bool, report: &mut Report) {
    let Some(place) = stay.place else { return };
    // In an ordered group it blocks those behind it also while it runs.
    let Some(since) = stay.waiting_since.filter(|_| !is_ordered).or(is_ordered.then_some(place.since)) else {
        return;
    };
    let mut has_waited = false;
    for other in between(group, place.given.0.saturating_sub(1), stay.hold.claim.now) {
        let is_rival = other.line == stay.line
            && other.is_from_its_line
            && other.hold.claim.id != stay.hold.claim.id
            && other.hold.precedes(stay.hold);
        let Some(others_place) = other.place.filter(|_| is_rival) else { continue };
        let was_there = since < other.hold.claim.now
            || ((is_ordered || stay.is_fresh) && place.was_sent_before(&others_place));
        has_waited |= was_there;
        if was_there && place.is_before(&others_place) {
            let detail =
                format!("it was taken ahead of {}, hold {}", stay.hold.claim.id, stay.hold.claim.hold);
            return other.flag(report, Rule::GroupOrder, &detail);
        }
    }
    report.totals.in_line += u64::from(has_waited);
}
