//! The size of a batch, the groups in it, and how many run at once.
//!
//! What a batch's results do to its messages is judged along each one's chain, as for any handler.

use std::collections::BTreeSet;

use super::facts::Hold;
use super::index::Index;
use super::{Case, Report, Rule};
use crate::history::{Ending, ProcessId, Role, Topic};

/// A worker whose route on [`Topic::Jobs`] has a batch handler.
pub(super) struct Batcher {
    pub max: usize,
    pub concurrency: usize,
    /// For each call, where its holds are in [`Index::holds`].
    pub calls: Vec<Vec<usize>>,
}

pub(super) fn check(index: &Index<'_>, report: &mut Report) {
    for (&process, batcher) in &index.batchers {
        for call in &batcher.calls {
            let holds = Vec::from_iter(call.iter().map(|&place| &index.holds[place]));
            check_call(index, batcher.max, &holds, report);
        }
        check_concurrency(index, process, batcher, report);
    }
}

fn check_call(index: &Index<'_>, max: usize, holds: &[&Hold<'_>], report: &mut Report) {
    let mut flag = |what: &str| {
        let numbers = Vec::from_iter(holds.iter().map(|hold| hold.claim.hold));
        let id = holds.first().map_or("?", |hold| &hold.claim.id);
        report.flag(Rule::Batch, Topic::Jobs, id, format!("the batch of the holds {numbers:?} {what}"));
    };
    if !(1..=max).contains(&holds.len()) {
        flag(&format!("is not of 1 to {max}"));
    }
    let is_ordered = index.setup.limits.get(&Topic::Jobs).is_some_and(|limits| limits.ordered);
    let counted = holds.iter().filter(|hold| !index.undoing_restarts.touch(hold.claim.now, hold.last_entry));
    let groups = Vec::from_iter(counted.filter_map(|hold| index.line_of(hold).group).filter(|_| is_ordered));
    if BTreeSet::from_iter(&groups).len() < groups.len() {
        flag("has two messages of an ordered group");
    }

    let has_lost_a_lease = holds.iter().any(|hold| hold.has_ending(Ending::Stopped));
    let applied = |ending| holds.iter().any(|hold| hold.applied && hold.has_ending(ending));
    let totals = &mut report.totals;
    totals.note(Case::Batch, holds.len() > 1);
    totals.note(Case::FullBatch, holds.len() > 1 && holds.len() == max);
    totals.note(Case::BatchOfOrderedGroups, groups.len() > 1);
    totals.note(Case::BatchWithMixedResults, applied(Ending::Done) && applied(Ending::Failed));
    totals.note(Case::BatchRunAgainForOneLease, has_lost_a_lease && applied(Ending::HandedBack));
}

/// A final handler takes a call too.
fn check_concurrency(index: &Index<'_>, process: ProcessId, batcher: &Batcher, report: &mut Report) {
    let firsts = batcher.calls.iter().filter_map(|call| Some(&index.holds[*call.first()?]));
    let finals = index.holds.iter().filter(|hold| {
        (hold.process, hold.claim.topic) == (process, Topic::Jobs)
            && hold.runs.first().is_some_and(|run| run.start.role == Role::Final)
    });
    let mut calls = Vec::from_iter(firsts.chain(finals).filter_map(|hold| {
        let run = hold.runs.first()?;
        Some((run.began, run.end?.0, hold.claim))
    }));
    calls.sort_by_key(|&(began, ended, _)| (began, ended));
    let mut ends = Vec::new();
    for (began, ended, claim) in calls {
        ends.retain(|&end| end > began);
        if ends.len() >= batcher.concurrency {
            let detail =
                format!("hold {} began beside {} calls of process {process}", claim.hold, ends.len());
            return report.flag(Rule::Batch, Topic::Jobs, &claim.id, detail);
        }
        ends.push(ended);
    }
}
