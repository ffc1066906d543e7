//! The controls of a [`FaultyStore`](super::FaultyStore).

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::Arc;

use dq_core::store::{Hint, TopicName};
use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::broadcast;

use super::plan::Plan;
use super::{Call, Fault, HintFault, Injection};

const LOG_LENGTH: usize = 10_000;

type Observer = Arc<dyn Fn(&Injection) + Send + Sync>;

/// The controls of a [`FaultyStore`](super::FaultyStore). Its clones control the same store, at any time.
///
/// A call meets at most one fault: that of the outage, or else the next one scripted for its kind, or else one
/// drawn by rate.
#[derive(Clone)]
pub struct Faults {
    state: Arc<Mutex<State>>,
    /// Not a watch channel, which wakes its receivers in a random order.
    outage_ends: broadcast::Sender<()>,
}

struct State {
    random: Rng,
    outage: Option<Fault>,
    calls: BTreeMap<Call, Plan<Fault>>,
    hints: Plan<HintFault>,
    counts: BTreeMap<Call, u64>,
    log: VecDeque<Injection>,
    observer: Option<Observer>,
}

impl Faults {
    pub(super) fn new(seed: u64) -> Self {
        let state = State {
            random: Rng::with_seed(seed),
            outage: None,
            calls: BTreeMap::new(),
            hints: Plan::default(),
            counts: BTreeMap::new(),
            log: VecDeque::new(),
            observer: None,
        };
        Self { state: Arc::new(Mutex::new(state)), outage_ends: broadcast::Sender::new(1) }
    }

    /// Makes `fault` strike this share of `calls`, from 0 (never) to 1 (always).
    ///
    /// The rates of different faults add up. Beyond 1 in all, those that were set last strike less often.
    pub fn set_rate(&self, calls: impl AsRef<[Call]>, fault: Fault, rate: f64) -> &Self {
        self.plan(calls.as_ref(), fault, |plan| plan.set_rate(fault, rate))
    }

    /// Makes `fault` strike the next `times` calls of each of these kinds, after those that are already scripted.
    pub fn script(&self, calls: impl AsRef<[Call]>, fault: Fault, times: usize) -> &Self {
        self.plan(calls.as_ref(), fault, |plan| plan.script(fault, times))
    }

    fn plan(&self, calls: &[Call], fault: Fault, change: impl Fn(&mut Plan<Fault>)) -> &Self {
        let mut state = self.state.lock();
        for &call in calls.iter().filter(|&&call| fault.can_strike(call)) {
            change(state.calls.entry(call).or_default());
        }
        self
    }

    /// Makes `fault` strike this share of hints, [`Hint::LookNow`] included.
    pub fn set_hint_rate(&self, fault: HintFault, rate: f64) -> &Self {
        self.state.lock().hints.set_rate(fault, rate);
        self
    }

    /// Makes `fault` strike the next `times` hints that any watcher reads.
    pub fn script_hints(&self, fault: HintFault, times: usize) -> &Self {
        self.state.lock().hints.script(fault, times);
        self
    }

    /// Makes `fault` strike every call, and loses every hint, until the outage ends.
    ///
    /// [`Fault::Unavailable`] is a server that refuses connections, and [`Fault::Hang`] a network that swallows them.
    pub fn start_outage(&self, fault: Fault) -> &Self {
        self.state.lock().outage = Some(fault);
        self
    }

    /// Ends the outage, if there is one, and tells watchers to look now. Calls that hang go on hanging.
    pub fn end_outage(&self) -> &Self {
        if self.state.lock().outage.take().is_some() {
            // It fails only when nobody watches.
            let _ = self.outage_ends.send(());
        }
        self
    }

    /// Ends the outage and forgets all rates and scripts. The counts, the log and the observer stay.
    pub fn heal(&self) -> &Self {
        let mut state = self.state.lock();
        state.calls.clear();
        state.hints = Plan::default();
        drop(state);
        self.end_outage()
    }

    /// How many calls of these kinds have begun, with or without a fault.
    pub fn count(&self, calls: impl AsRef<[Call]>) -> u64 {
        let state = self.state.lock();
        calls.as_ref().iter().filter_map(|call| state.counts.get(call)).sum()
    }

    /// The last 10,000 faults that were injected, oldest first.
    pub fn log(&self) -> Vec<Injection> {
        self.state.lock().log.iter().cloned().collect()
    }

    /// Calls `observer` with each fault just before it strikes, in place of any earlier observer. It may use these
    /// controls.
    pub fn observe(&self, observer: impl Fn(&Injection) + Send + Sync + 'static) -> &Self {
        self.state.lock().observer = Some(Arc::new(observer));
        self
    }

    /// Counts a call and decides its fault, which comes with a source for the random choices that it needs.
    pub(super) fn for_call(&self, call: Call, topic: Option<&TopicName>) -> Option<(Fault, Rng)> {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let number = *state.counts.entry(call).and_modify(|count| *count += 1).or_insert(1);
        let outage = state.outage.filter(|fault| fault.can_strike(call));
        let fault = outage.or_else(|| state.calls.get_mut(&call)?.draw(&mut state.random))?;
        let random = state.random.fork();
        record(guard, Injection::Call { call, number, topic: topic.cloned(), fault });
        Some((fault, random))
    }

    pub(super) fn for_hint(&self, hint: &Hint, topic: &TopicName) -> Option<HintFault> {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        let fault = state.outage.map(|_| HintFault::Lose).or_else(|| state.hints.draw(&mut state.random))?;
        record(guard, Injection::Hint { hint: hint.clone(), topic: topic.clone(), fault });
        Some(fault)
    }

    pub(super) fn outage_ends(&self) -> broadcast::Receiver<()> {
        self.outage_ends.subscribe()
    }
}

fn record(mut state: MutexGuard<'_, State>, injection: Injection) {
    if state.log.len() == LOG_LENGTH {
        state.log.pop_front();
    }
    state.log.push_back(injection.clone());
    let observer = state.observer.clone();
    drop(state);
    if let Some(observer) = observer {
        observer(&injection);
    }
}

impl fmt::Debug for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = self.state.lock();
        f.debug_struct("Faults")
            .field("outage", &state.outage)
            .field("counts", &state.counts)
            .finish_non_exhaustive()
    }
}
