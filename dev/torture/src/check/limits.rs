//! The concurrencies and the rates, of each group and of the whole topic.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use dq_core::{Limits, Rate};

use super::facts::Hold;
use super::index::Index;
use super::stays::{Stay, by_group};
use super::{Report, Rule};
use crate::history::{Micros, micros};

pub(super) fn check(index: &Index<'_>, stays: &[Stay<'_>], limits: &Limits, report: &mut Report) {
    let group_concurrency = limits.ordered.then_some(1).or(limits.group_concurrency);
    let of_group = ((Rule::GroupConcurrency, group_concurrency), (Rule::GroupRate, limits.group_rate));
    let of_topic = ((Rule::TotalConcurrency, limits.total_concurrency), (Rule::TotalRate, limits.total_rate));
    let groups = by_group(stays).into_values().map(|group| (group, of_group));
    for (stays, (concurrency, rate)) in groups.chain([(stays.iter().collect(), of_topic)]) {
        if let Some((stay, detail)) = concurrency.1.and_then(|most| one_too_many(index, &stays, most)) {
            stay.flag(report, concurrency.0, &detail);
        }
        if let Some((stay, detail)) = rate.1.and_then(|rate| one_too_soon(index, &stays, rate)) {
            stay.flag(report, rate.0, &detail);
        }
    }
}

/// The first claim that came while `most` others surely counted.
fn one_too_many<'s>(index: &Index<'_>, stays: &[&'s Stay<'s>], most: u32) -> Option<(&'s Stay<'s>, String)> {
    let mut stays = stays.to_vec();
    stays.sort_by_key(|stay| stay.hold.seen);
    let mut counting = BinaryHeap::new();
    for stay in stays {
        let (from, until) = (stay.hold.seen, surely_counts_until(index, stay.hold));
        while counting.peek().is_some_and(|&Reverse((until, _))| until <= from) {
            counting.pop();
        }
        if from < until {
            if counting.len() >= most as usize {
                let holds = Vec::from_iter(counting.iter().map(|Reverse((_, hold))| hold));
                return Some((
                    stay,
                    format!("it was held beside the holds {holds:?}, and the limit is {most}"),
                ));
            }
            counting.push(Reverse((until, stay.hold.claim.hold)));
        }
    }
    None
}

/// A hold counts until it is settled or its lease ends, also if its message is cancelled. A worker that meets no fault
/// must see to it that neither happens while its handler runs.
fn surely_counts_until(index: &Index<'_>, hold: &Hold<'_>) -> Micros {
    let in_the_store = (hold.extended + micros(index.setup.lease)).min(hold.settling.unwrap_or(Micros::MAX));
    let ended = hold.runs.first().and_then(|run| run.end).map(|(ended, _)| ended);
    let in_the_worker = ended.filter(|&ended| !index.is_disturbed(hold.process, hold.claim.now, ended));
    in_the_store.max(in_the_worker.unwrap_or(0)).min(index.undoing_restarts.start_after(hold.claim.now))
}

/// The first claim that ends a span with more deliveries than the burst plus the rate times that span.
fn one_too_soon<'s>(index: &Index<'_>, stays: &[&'s Stay<'s>], rate: Rate) -> Option<(&'s Stay<'s>, String)> {
    // The start of the span that is nearest to its bound, and the deliveries in it so far.
    let (mut start, mut count) = (0, 0);
    let mut last = 0;
    for stay in stays.iter().filter(|stay| stay.keeps_its_share) {
        let now = stay.hold.claim.now;
        let earned_at = start + count * micros(rate.interval());
        if earned_at <= now || index.undoing_restarts.touch(last, now) {
            (start, count) = (now, 0);
        } else if now + micros(rate.tolerance()) < earned_at {
            return Some((
                stay,
                format!("{} were taken in {} µs, and the limit is {rate}", count + 1, now - start),
            ));
        }
        (count, last) = (count + 1, now);
    }
    None
}
