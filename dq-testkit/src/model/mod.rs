//! The model check: random calls to a store and to `dq-memory`, whose answers must agree.

mod answer;
mod choice;
mod generate;
mod pair;
mod step;
mod with_groups;

use std::fmt;
use std::sync::Arc;

use dq_core::store::{LimitsUpdate, Shelf, Store, Timestamp};

use self::generate::Generator;
use self::pair::{Difference, Pair};
use self::step::{Op, Step, TOPICS};
use self::with_groups::WithGroups;
use crate::fixtures::topic;
use crate::patient::{Patient, call};

/// The most sequences that are tried in search of a shorter failure.
const SHRINK_BUDGET: usize = 500;

/// Makes random calls to a store and to a `MemoryStore`, and compares every answer that the contract fixes.
///
/// [`conformance!`](crate::conformance!) includes a short one, as the case `model::agrees_with_the_memory_store`;
/// the variables `DQ_MODEL_SEED` and `DQ_MODEL_RUNS` set its seed and its runs. Due times are far from now, and
/// leases last for hours or are waited out, so neither clocks nor the machine's speed matter. Each run leaves
/// records behind, in new topics whose names begin with `model-`.
///
/// On a store with [groups](dq_core::store::Capabilities::groups), each seed has a second sequence, with groups,
/// priorities, limits, throttles and pauses. There a claim may take its turns in any fair order, and name a next time
/// that is too early.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), dq_testkit::Mismatch> {
/// let store = dq_memory::MemoryStore::new();
/// dq_testkit::ModelCheck::new().seed(7).runs(5).steps(200).run(store).await
/// # }
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct ModelCheck {
    seed: u64,
    runs: u64,
    steps: usize,
}

impl ModelCheck {
    /// 20 runs of 60 calls, from the seed 0.
    pub fn new() -> Self {
        Self { seed: 0, runs: 20, steps: 60 }
    }

    /// Sets the seed of the first run. Each further run takes the next number.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Sets how many sequences are tried, each from an empty start.
    pub fn runs(self, runs: u64) -> Self {
        Self { runs, ..self }
    }

    /// Sets the number of random calls in a sequence. After them, everything that is stored is compared.
    pub fn steps(self, steps: usize) -> Self {
        Self { steps, ..self }
    }

    /// Checks `store`, and shrinks the first sequence that it fails.
    pub async fn run(self, store: impl Store) -> Result<(), Mismatch> {
        let clock = Patient { store: Arc::new(store), topic: topic("model-clock") };
        let now = clock
            .now()
            .await
            .map_err(|error| self.mismatch(self.seed, &[], format!("the store failed: {error}")))?;
        // A wrapper that passes on the capabilities but not `limits` lacks groups too.
        let read = LimitsUpdate::Read(None);
        let has_groups = clock.store.capabilities().groups
            && call(|| clock.store.limits(&clock.topic, &read)).await.is_ok();
        for has_groups in [false].into_iter().chain(has_groups.then_some(true)) {
            let subject = Subject { store: clock.store.clone(), now, has_groups };
            for seed in (0..self.runs).map(|run| self.seed.wrapping_add(run)) {
                let mut steps = Vec::new();
                if let Err(difference) = subject.explore(seed, self.steps, &mut steps).await {
                    let shortest = subject.shrink(Failure { steps, difference }).await;
                    return Err(self.mismatch(seed, &shortest.steps, shortest.difference));
                }
            }
        }
        Ok(())
    }

    fn mismatch(self, seed: u64, steps: &[Step], difference: Difference) -> Mismatch {
        Mismatch { seed, steps: self.steps, calls: steps.iter().map(Step::to_string).collect(), difference }
    }
}

impl Default for ModelCheck {
    fn default() -> Self {
        Self::new()
    }
}

/// Steps whose last gets a wrong answer.
struct Failure {
    steps: Vec<Step>,
    difference: Difference,
}

struct Subject {
    store: Arc<dyn Store>,
    now: Timestamp,
    /// Whether its sequences use groups.
    has_groups: bool,
}

impl Subject {
    /// Takes random steps, and then reads everything. `taken` gets each step, the failing one last.
    async fn explore(&self, seed: u64, length: usize, taken: &mut Vec<Step>) -> Result<(), Difference> {
        let mut pair = Pair::new(&self.store, self.now, self.has_groups);
        let (mut generator, mut groups) =
            (Generator::new(seed), self.has_groups.then(|| WithGroups::new(seed)));
        for _ in 0..length {
            let topic = generator.topic();
            let live = pair.before(topic).await?.live;
            let op = groups.iter_mut().fold(generator.op(&live), |plain, groups| groups.op(plain, &live));
            pair.take(taken.push_mut(Step { topic, op })).await?;
        }
        for topic in 0..TOPICS.len() {
            let reads = [Op::List(Shelf::Live, 100), Op::List(Shelf::Parked, 100), Op::Stats];
            for op in reads.into_iter().chain(self.has_groups.then_some(Op::Groups(100))) {
                pair.take(taken.push_mut(Step { topic, op })).await?;
            }
        }
        Ok(())
    }

    async fn replay(&self, mut steps: Vec<Step>) -> Option<Failure> {
        let mut pair = Pair::new(&self.store, self.now, self.has_groups);
        for at in 0..steps.len() {
            if let Err(difference) = pair.take(&mut steps[at]).await {
                steps.truncate(at + 1);
                return Some(Failure { steps, difference });
            }
        }
        None
    }

    /// Takes the first smaller sequence that fails too, until there is none.
    async fn shrink(&self, mut failure: Failure) -> Failure {
        let mut budget = 0..SHRINK_BUDGET;
        'smaller: loop {
            for (steps, _) in smaller(&failure.steps).into_iter().zip(&mut budget) {
                if let Some(smaller) = self.replay(steps).await {
                    failure = smaller;
                    continue 'smaller;
                }
            }
            return failure;
        }
    }
}

/// The sequence without half of its steps, a quarter and so on down to one, then without one entry of a batch.
fn smaller(steps: &[Step]) -> Vec<Vec<Step>> {
    let mut all = Vec::new();
    let before_last = steps.len().saturating_sub(1);
    for size in std::iter::successors(Some(before_last), |size| Some(size / 2)).take_while(|&size| size > 0) {
        for start in (0..before_last).step_by(size) {
            all.push([&steps[..start], &steps[before_last.min(start + size)..]].concat());
        }
    }
    for (at, step) in steps.iter().enumerate() {
        for smaller in (0..).map_while(|entry| step.without_entry(entry)) {
            all.push([&steps[..at], &[smaller], &steps[at + 1..]].concat());
        }
    }
    all
}

/// A short sequence of calls to which a store gave a wrong answer. It is displayed with how to replay it.
#[derive(Clone)]
pub struct Mismatch {
    seed: u64,
    steps: usize,
    calls: Vec<String>,
    difference: Difference,
}

impl Mismatch {
    /// The seed whose first run fails in this way.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The calls, from an empty store. The last gets the wrong answer.
    pub fn calls(&self) -> &[String] {
        &self.calls
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, steps, calls, difference } = self;
        writeln!(f, "the store and the model disagree on the last of these calls:")?;
        for (number, call) in (1..).zip(calls) {
            writeln!(f, "{number:>3}. {call}")?;
        }
        writeln!(f, "{difference}")?;
        writeln!(
            f,
            "(records are sorted by id, a lease's end is in hours from now, and a parked copy's time is 0)"
        )?;
        write!(f, "replay it with ModelCheck::new().seed({seed}).steps({steps}).runs(1)")
    }
}

/// As `Display`, since this is what a test that unwraps or returns it prints.
impl fmt::Debug for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Mismatch {}
