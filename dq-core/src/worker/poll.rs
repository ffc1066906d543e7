//! Claiming when the scheduler says so.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::dispatch::{Dispatched, Dispatcher, Haul};
use super::job::RoundShare;
use super::outlook::Known;
use super::pace::{Lap, Pace};
use super::slots::Claiming;
use super::station::Station;
use super::tally::Activity;
use super::timer::sleep_finely_until;
use crate::scheduler::tick_limit;
use crate::store::{MAX_BATCH, Scope, Timed, Timestamp};
use crate::yielding::yield_while_growing;
use crate::{PollState, Round, Scheduler, Wake, panics};

pub(super) struct Poller {
    scheduler: Box<dyn Scheduler>,
    dispatcher: Dispatcher,
    last_round: Option<Round>,
    pace: Pace,
}

/// What a claim came to.
#[derive(Default)]
struct Catch {
    taken: usize,
    more: bool,
}

impl Poller {
    pub(super) fn new(scheduler: Box<dyn Scheduler>, dispatcher: Dispatcher) -> Self {
        Self { scheduler, dispatcher, last_round: None, pace: Pace::new() }
    }

    pub(super) fn station(&self) -> &Arc<Station> {
        &self.dispatcher.station
    }

    /// Waits are cut short by a shutdown, but a claim in flight never is: its messages would wait out their lease.
    pub(super) async fn run(mut self) -> Dispatcher {
        while let Some(wake) = self.next_round().await {
            let started = self.station().now();
            let taken = match wake.limit {
                None => self.claim(Scope::All, usize::MAX, None).await.taken,
                Some(limit) => {
                    self.work_off(self.station().config.batch_limit.map_or(limit, tick_limit)).await
                }
            };
            self.last_round = Some(Round::new(started, self.station().now(), taken));
        }
        self.station().peers.retire();
        self.dispatcher
    }

    fn is_over(&self) -> bool {
        self.dispatcher.is_over()
    }

    async fn next_round(&mut self) -> Option<Wake> {
        let station = self.station().clone();
        loop {
            self.wait_for_room().await?;
            let Some((wake, deadline)) = self.ask() else {
                self.idle_until(std::future::pending()).await;
                continue;
            };
            if deadline <= Instant::now() {
                return Some(wake);
            }
            if station.client().capabilities.tokio_clock
                || (deadline == self.pace.resting_until && self.pace.is_giving_way())
            {
                self.idle_until(sleep_until(deadline)).await;
            } else {
                self.idle_until(sleep_finely_until(deadline)).await;
            }
        }
    }

    /// The scheduler's answer, with its time on tokio's clock.
    fn ask(&mut self) -> Option<(Wake, Instant)> {
        const FAR_ENOUGH: Duration = Duration::from_hours(24 * 365);
        let (station, asked_at) = (&self.dispatcher.station, Instant::now());
        let now = station.client().clock.at(asked_at)?;
        let state = PollState {
            now: now.into(),
            earliest_due: station.outlook.known().earliest_due.map(Into::into),
            last_round: self.last_round,
            exact: station.client().capabilities.lossless,
        };
        let wake = panics::catch(|| self.scheduler.next_poll(&state)).unwrap_or_else(|panic| {
            tracing::error!(topic = %station.topic(), error = ?panic, "the scheduler panicked; using the default instead");
            self.scheduler = Box::new(crate::Precise::default());
            self.scheduler.next_poll(&state)
        });
        let mut wait = Timestamp::from(wake.at?).since(now).min(FAR_ENOUGH);
        // A claim for a due time leaves so as to arrive then. If it is too quick, the store gives nothing and the next
        // one follows. A tick has no such second chance.
        if wake.at == state.earliest_due && wake.limit.is_none() {
            wait = wait.saturating_sub(station.client().clock.lead());
        }
        let deadline = asked_at + wait;
        Some((wake, deadline.max(self.pace.resting_until)))
    }

    /// Waits for `event`, for news, or for the end. Assignments are collected meanwhile, whatever the scheduler.
    async fn idle_until(&mut self, event: impl Future<Output = ()>) {
        let station = self.station().clone();
        tokio::select! {
            biased;
            () = station.slots.some_are_free(), if station.outlook.known().has_assignments && !self.is_over() => {
                let taken = self.claim(Scope::Assigned, usize::MAX, None).await.taken;
                if taken == 0 && station.tally.is_failing(Activity::Claiming) {
                    self.rest().await;
                }
            }
            () = event => {}
            () = station.outlook.changed.notified() => {}
            () = station.shared.stopping.cancelled() => {}
        }
    }

    async fn rest(&mut self) {
        if self.pace.resting_until > Instant::now() {
            self.station().shared.stopping.run_until_cancelled(sleep_until(self.pace.resting_until)).await;
        }
    }

    /// `None` once the route is to claim no more.
    async fn wait_for_room(&mut self) -> Option<()> {
        let Station { slots, shared, .. } = &**self.station();
        if slots.free() == 0 && !self.is_over() {
            shared.stopping.run_until_cancelled(slots.some_are_free()).await;
        }
        (!self.is_over()).then_some(())
    }

    /// Claims until `limit` is reached or nothing is due, then waits for those handlers to end.
    async fn work_off(&mut self, limit: usize) -> usize {
        let (share, mut all_shares) = mpsc::channel(1);
        let mut taken = 0;
        while taken < limit && self.wait_for_room().await.is_some() {
            let catch = self.claim(Scope::All, limit - taken, Some(&share)).await;
            taken += catch.taken;
            if !catch.more {
                break;
            }
            self.rest().await;
        }
        drop(share);
        while !all_shares.is_closed() && !self.is_over() {
            self.idle_until(all_shares.recv().map(drop)).await;
        }
        taken
    }

    async fn claim(&mut self, scope: Scope, most: usize, round: Option<&RoundShare>) -> Catch {
        let station = self.station().clone();
        let _in_flight = Claiming::begin(&station.slots);
        let limit = gather_slots(&station).await.min(most).min(self.dispatcher.quota).clamp(1, MAX_BATCH);
        let known = station.outlook.take(scope);
        let (mark, tiebreak) = if scope == Scope::All { known.mark } else { (Timestamp::MIN, 0) };
        let claim = station.new_claim(limit).with_scope(scope).with_mark(mark).with_tiebreak(tiebreak);

        let sent = Instant::now();
        let reply = station.claim(&claim).await;
        station.tally.note(Activity::Claiming, reply.as_ref().err());
        let Ok(Timed { now, value: claimed }) = reply else {
            station.outlook.merge(known);
            self.pace.store_failed();
            return Catch { taken: 0, more: true };
        };
        self.pace.store_answered();

        let (taken, next) = (claimed.records.len(), claimed.next);
        let more = next.is_some_and(|next| next <= now);
        if scope == Scope::All {
            let has_assignments = known.has_assignments && more;
            let mark = (claimed.mark, claimed.tiebreak);
            station.outlook.merge(Known { earliest_due: next, mark, has_assignments });
        } else if claim.is_filled_by(&claimed.records) {
            station.outlook.merge(Known::ASSIGNMENTS);
        }
        let haul = Haul { records: claimed.records, token: claim.token, sent, now, round };
        let Dispatched { oldest, handed_off, stored_more } = self.dispatcher.dispatch(haul).await;
        if scope == Scope::All {
            let (expected, took) = (known.earliest_due, sent.elapsed());
            self.pace.note(&station, &Lap { now, expected, next, taken, oldest, handed_off, took });
        }
        Catch { taken, more: more || stored_more }
    }
}

/// Lets handlers that are about to end do so. Otherwise claims under a backlog alternate between tiny and large.
async fn gather_slots(station: &Station) -> usize {
    let is_enough = |free| free >= MAX_BATCH || station.slots.running() == 0;
    yield_while_growing(8, || station.slots.free(), is_enough).await
}
