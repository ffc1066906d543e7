//! Logs a failing store without flooding the log.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::store::StoreError;

const REMINDER_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(crate) struct OutageLog(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    outage: Option<Outage>,
    last_answer: Option<Instant>,
    /// Outlives an outage, so that a store that flaps is no louder than one that is down.
    last_warning: Option<Instant>,
    failures_since_warning: u64,
}

#[derive(Debug)]
struct Outage {
    since: Instant,
    logged: bool,
    last_error: StoreError,
}

impl OutageLog {
    pub(crate) fn failed(&self, call: &'static str, error: &StoreError) {
        let now = Instant::now();
        let mut state = self.0.lock();
        let warn = state.last_warning.is_none_or(|last| now - last >= REMINDER_INTERVAL);
        let (since, logged) =
            state.outage.as_ref().map_or((now, false), |outage| (outage.since, outage.logged));
        state.outage = Some(Outage { since, logged: logged || warn, last_error: error.clone() });
        state.failures_since_warning += 1;
        if warn {
            state.last_warning = Some(now);
            let failures = std::mem::take(&mut state.failures_since_warning);
            drop(state);
            tracing::warn!(call, error = ?error.to_string(), failures, lasted = ?now - since, "the store is failing");
        }
    }

    pub(crate) fn answered(&self, at: Instant) {
        let mut state = self.0.lock();
        state.last_answer = Some(at);
        let ended = state.outage.take();
        drop(state);
        if let Some(outage) = ended.filter(|outage| outage.logged) {
            tracing::info!(lasted = ?outage.since.elapsed(), "the store answers again");
        }
    }

    pub(crate) fn answered_within(&self, period: Duration) -> bool {
        let state = self.0.lock();
        state.outage.is_none() && state.last_answer.is_some_and(|at| at.elapsed() < period)
    }

    /// The latest error, unless the store has answered since.
    pub(crate) fn last_error(&self) -> Option<StoreError> {
        self.0.lock().outage.as_ref().map(|outage| outage.last_error.clone())
    }
}
