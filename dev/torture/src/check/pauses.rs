//! Nothing is taken from a group that is paused, or from a group or topic that is throttled.

use super::index::Index;
use super::stays::{Stay, between};
use super::{Report, Rule};
use crate::history::{Answer, Call, Ending, GroupId, Micros, Topic};

/// A time in which nothing may be taken from a group, or else from the topic.
struct Stop {
    group: Option<GroupId>,
    /// When it was asked for. Any resume that may come after that may lift it.
    asked: Micros,
    from: Micros,
    until: Micros,
}

pub(super) fn check(index: &Index<'_>, topic: Topic, stays: &[Stay<'_>], report: &mut Report) {
    let throttles = Vec::from_iter(stays.iter().filter_map(|stay| throttle(index, stay)));
    report.totals.throttles += throttles.len() as u64;
    let pauses = index.steering(topic).filter_map(|request| match (request.call, request.answer) {
        (&Call::Pause(group), Answer::Changed) => {
            Some(Stop { group, asked: request.began, from: request.returned, until: Micros::MAX })
        }
        _ => None,
    });
    let stays = Vec::from_iter(stays.iter().filter(|stay| stay.is_from_its_line));
    for Stop { group, asked, from, until } in pauses.chain(throttles) {
        let resumes =
            index.steering(topic).filter(|one| *one.call == Call::Resume(group) && one.until >= asked);
        let until = resumes.map(|resume| resume.began).fold(until, Ord::min);
        let is_stopped =
            |stay: &&&Stay<'_>| stay.hold.seen < until && (group.is_none() || stay.line.group == group);
        if let Some(stay) = between(&stays, from, until).iter().find(is_stopped) {
            stay.flag(
                report,
                Rule::Pause,
                &format!("it was taken during a pause or throttle that began at {from}"),
            );
        }
    }
}

fn throttle(index: &Index<'_>, stay: &Stay<'_>) -> Option<Stop> {
    let (asked, ending) = stay.hold.runs.first()?.end?;
    let (group, delay) = match ending {
        Ending::ThrottledGroup(delay) => (Some(stay.line.group?), delay),
        Ending::ThrottledTopic(delay) => (None, delay),
        _ => return None,
    };
    let until = (asked + delay).min(index.undoing_restarts.start_after(asked));
    Some(Stop { group, asked, from: stay.hold.settled?, until })
}
