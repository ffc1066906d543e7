//! Judging a history.
//!
//! The checker knows the promises and nothing of how dq-core keeps them. It sorts the claims of each record into a
//! chain, and walks along it with bounds on what the record may be. Where the history leaves a doubt, such as a call
//! that failed, dq gets the benefit of it.

mod batches;
mod budget;
mod chain;
mod debounce;
mod endings;
mod everywhere;
mod expiry;
mod facts;
mod fairness;
mod holders;
mod index;
mod limits;
mod order;
mod pauses;
mod report;
mod stays;
mod steps;
mod triggers;

use self::index::{Index, Kind};
pub use self::report::{Case, Report, Rule, Totals, Violation};
use crate::history::History;

/// Checks a finished run against every [`Rule`].
pub fn check(history: &History) -> Report {
    let mut report = Report::default();
    let index = Index::of(history, &mut report);
    let chains = index.chains();
    for chain in &chains {
        chain::walk(&index, chain, &mut report);
        endings::check_chain(&index, chain, &mut report);
        if chain.kind == Kind::Series {
            triggers::check(&index, chain, &mut report);
        }
    }
    endings::check_parked(&index, &mut report);
    everywhere::check(&index, &mut report);
    holders::check(&index, &mut report);
    expiry::check(&index, &mut report);
    debounce::check(&index, &mut report);
    batches::check(&index, &mut report);
    for (&topic, limits) in &history.setup.limits {
        let chains = Vec::from_iter(chains.iter().filter(|chain| chain.address.0 == topic));
        let stays = stays::of(&index, &chains, limits);
        order::check(&stays, limits, &mut report);
        limits::check(&index, &stays, limits, &mut report);
        expiry::check_refunds(&stays, limits.group_rate.or(limits.total_rate).is_some(), &mut report);
        pauses::check(&index, topic, &stays, &mut report);
        fairness::check(&index, topic, &chains, &stays, &mut report);
    }
    report
}
