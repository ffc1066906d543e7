//! What a holder may do and be told, whatever its chain.

use std::collections::BTreeMap;

use super::index::Index;
use super::{Report, Rule};
use crate::history::{Call, Ending};

pub(super) fn check(index: &Index<'_>, report: &mut Report) {
    let mut series = BTreeMap::<_, Vec<_>>::new();
    for hold in &index.holds {
        let (topic, id, number) = (hold.claim.topic, hold.claim.id.as_str(), hold.claim.hold);
        let origin = index.origins.get(&hold.claim.message);
        let is_series =
            origin.is_some_and(|origin| matches!(origin.call, Call::Repeat { .. }) && origin.id == id);
        if is_series {
            series.entry((topic, id)).or_default().push(hold);
        }
        if hold.confirmed && (hold.has_ending(Ending::Stopped) || !(hold.applied || is_series)) {
            report.flag(
                Rule::StaleHolder,
                topic,
                id,
                format!("hold {number} was wrongly told that its Ack counted"),
            );
        }
        let mut runs = hold.runs.iter().enumerate();
        if runs.any(|(place, run)| hold.runs[..place].iter().any(|other| other.start.role == run.start.role))
        {
            report.flag(Rule::Repeat, topic, id, format!("hold {number} ran twice"));
        }
    }
    // Only the holder of a series that was redefined or triggered under it writes without a lease.
    for &(address, process, now) in &index.overwrites {
        let holds = series.get(&address).into_iter().flatten();
        let own = holds.clone().filter(|hold| hold.process == process && hold.claim.now <= now);
        let is_latest = own.map(|hold| hold.seen).max().is_some_and(|since| {
            !holds.clone().any(|other| since < other.claim.now && other.seen < now)
                || index.restarts.touch(since, now)
        });
        if !is_latest {
            report.flag(
                Rule::StaleHolder,
                address.0,
                address.1,
                format!("process {process} overwrote it at {now}"),
            );
        }
    }
}
