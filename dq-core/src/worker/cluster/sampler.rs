//! Summing up a route's work for its heartbeats.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::policy::Effect;
use crate::store::Timestamp;
use crate::worker::counters::Counters;
use crate::worker::settle::Leases;
use crate::{Activity, DeliveryOutcome};

/// A worker with a balancer announces itself more often than this, and so short a span would say little.
const SHORTEST_SPAN: Duration = Duration::from_secs(1);
const MOST_RUNNING: usize = 10;

pub(in crate::worker) struct Sampler {
    counters: Arc<Counters>,
    leases: Arc<Leases>,
    /// When the present span began, and the totals then.
    start: (Instant, BTreeMap<DeliveryOutcome, u64>),
    last: Activity,
}

impl Sampler {
    pub(in crate::worker) fn new(counters: Arc<Counters>, leases: Arc<Leases>) -> Self {
        Self { counters, leases, start: (Instant::now(), BTreeMap::new()), last: Activity::none() }
    }

    pub(super) fn sample(&mut self, store_now: Timestamp) -> Activity {
        let Self { counters, leases, start, last } = self;
        let settled =
            Effect::ALL.into_iter().filter_map(|effect| Some((effect.outcome()?, counters.count(effect))));
        let others = [
            (DeliveryOutcome::LeaseLost, counters.lost_leases.get()),
            (DeliveryOutcome::Unconfirmed, counters.unconfirmed.get()),
        ];
        last.totals = settled.chain(others).filter(|&(_, count)| count > 0).collect();
        (last.at, last.running) = (store_now.into(), leases.oldest(MOST_RUNNING));
        if start.0.elapsed() >= SHORTEST_SPAN {
            let (since, before) = std::mem::replace(start, (Instant::now(), last.totals.clone()));
            let added = |(&outcome, total): (_, &u64)| (outcome, total - before.get(&outcome).unwrap_or(&0));
            last.recent = last.totals.iter().map(added).filter(|&(_, count)| count > 0).collect();
            (last.span, (last.mean_lateness, last.max_lateness)) =
                (since.elapsed(), counters.take_lateness());
        }
        last.clone()
    }

    /// Ends once the last sample may be out of date, which on an idle route is never.
    pub(super) async fn outdated(&mut self) {
        if self.last.running.is_empty() && self.last.recent.is_empty() && self.last.totals == self.start.1 {
            self.counters.claimed_something().await;
            self.start.0 = Instant::now();
        }
    }
}
