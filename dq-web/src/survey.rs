//! The counts of all topics. There may be too many to read for one page, so passes over them run in the background.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use dq_core::store::MAX_BATCH;
use dq_core::{Overview, PageRequest, Queue, TopicName};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::cache::SHORTEST_LIFE;
use crate::problem::{Problem, Result};
use crate::samples::Samples;

/// Where counting is slow, each count stops here.
const CAP: u64 = 10_000;
const TOPICS_AT_ONCE: usize = 2;
/// How long a request waits for a pass, before it shows what there is.
const PATIENCE: Duration = Duration::from_millis(150);
/// A rest lasts this many times as long as the pass before it, up to a minute.
const REST_PER_COST: u32 = 20;
const LONGEST_REST: Duration = Duration::from_mins(1);

pub(crate) struct Survey {
    queue: Queue,
    samples: Arc<Samples>,
    state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    pub topics: BTreeMap<TopicName, Reading>,
    /// Whether a pass has ever come to the last topic.
    pub is_complete: bool,
    /// What ended the last pass.
    failure: Option<Problem>,
    /// It is cancelled when the pass ends.
    running: Option<CancellationToken>,
    rests_until: Option<Instant>,
    /// Something has changed since the last pass began.
    is_outdated: bool,
    /// The store's time, and when it told that.
    clock: Option<(SystemTime, Instant)>,
}

impl State {
    pub(crate) fn now(&self) -> Option<SystemTime> {
        self.clock.map(|(time, told)| time + told.elapsed())
    }
}

pub(crate) struct Reading {
    pub at: SystemTime,
    /// Or why the store refuses this topic.
    pub overview: Result<Overview, String>,
}

impl Survey {
    pub(crate) fn new(queue: Queue, samples: Arc<Samples>) -> Self {
        Self { queue, samples, state: Mutex::default() }
    }

    pub(crate) fn hurry(&self) {
        self.state.lock().is_outdated = true;
    }

    /// Starts a pass if one is due.
    pub(crate) async fn read<T>(self: &Arc<Self>, read: impl FnOnce(&State) -> T) -> Result<T> {
        if let Some(ended) = self.pass_to_wait_for() {
            let _ = tokio::time::timeout(PATIENCE, ended.cancelled()).await;
        }
        let state = self.state.lock();
        state.failure.clone().map_or_else(|| Ok(read(&state)), Err)
    }

    fn pass_to_wait_for(self: &Arc<Self>) -> Option<CancellationToken> {
        let mut state = self.state.lock();
        let is_due = state.is_outdated || state.rests_until.is_none_or(|end| end <= Instant::now());
        if state.running.is_none() && is_due {
            (state.running, state.is_outdated) = (Some(CancellationToken::new()), false);
            tokio::spawn(self.clone().run());
        }
        state.running.clone()
    }

    async fn run(self: Arc<Self>) {
        let (began, result) = (Instant::now(), self.pass().await);
        let cost = if result.is_ok() { began.elapsed() } else { Duration::ZERO };
        let mut state = self.state.lock();
        state.rests_until = Some(Instant::now() + (cost * REST_PER_COST).clamp(SHORTEST_LIFE, LONGEST_REST));
        (state.is_complete, state.failure) = (state.is_complete || result.is_ok(), result.err());
        state.running.take().inspect(|ended| ended.cancel());
    }

    async fn pass(&self) -> Result<()> {
        let (mut request, mut seen) = (Some(PageRequest::first(MAX_BATCH)), Vec::new());
        while let Some(current) = request {
            let (now, page) = futures::try_join!(self.queue.now(), self.queue.topics(&current))?;
            {
                let mut state = self.state.lock();
                (state.clock, state.failure) = (Some((now, Instant::now())), None);
            }
            self.samples.drop_old_topics(now);
            seen.extend_from_slice(&page.items);
            let topics = stream::iter(page.items).map(Ok);
            topics.try_for_each_concurrent(TOPICS_AT_ONCE, |topic| self.read_topic(topic, now)).await?;
            request = page.next.map(|cursor| current.after(cursor));
        }
        seen.sort();
        self.state.lock().topics.retain(|topic, _| seen.binary_search(topic).is_ok());
        Ok(())
    }

    async fn read_topic(&self, topic: TopicName, at: SystemTime) -> Result<()> {
        let overview = match futures::try_join!(self.queue.stats_up_to(&topic, CAP), self.queue.nodes(&topic))
        {
            Ok((stats, nodes)) => {
                let overview = Overview::new(topic.clone(), stats, &nodes);
                self.samples.add(at, &overview, &nodes);
                Ok(overview)
            }
            Err(error) if error.is_transient() => return Err(error.into()),
            Err(error) => Err(error.to_string()),
        };
        self.state.lock().topics.insert(topic, Reading { at, overview });
        Ok(())
    }
}
