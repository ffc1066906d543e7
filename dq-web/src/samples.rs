//! The recent rates of each topic, for its charts. They are noted only while somebody looks.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, SystemTime};

use dq_core::{Node, Overview, TopicName};
use parking_lot::Mutex;

pub(crate) const KEPT_FOR: Duration = Duration::from_mins(5);
const SPACING: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub at: SystemTime,
    pub done_per_s: f64,
    pub failed_per_s: f64,
    /// The greatest of any worker, in seconds.
    pub lateness: f64,
}

#[derive(Default)]
pub(crate) struct Samples(Mutex<HashMap<TopicName, VecDeque<Sample>>>);

impl Samples {
    pub(crate) fn add(&self, at: SystemTime, overview: &Overview, nodes: &[Node]) {
        let mut topics = self.0.lock();
        if nodes.is_empty() && !topics.contains_key(&overview.topic) {
            return;
        }
        let samples = topics.entry(overview.topic.clone()).or_default();
        samples.retain(|sample| sample.at + KEPT_FOR > at);
        if samples.back().is_none_or(|last| last.at + SPACING <= at) {
            let lateness = nodes.iter().filter_map(Node::activity).map(|one| one.max_lateness).max();
            let Overview { done_per_s, failed_per_s, .. } = *overview;
            let lateness = lateness.unwrap_or_default().as_secs_f64();
            samples.push_back(Sample { at, done_per_s, failed_per_s, lateness });
        }
    }

    pub(crate) fn of(&self, topic: &TopicName) -> Vec<Sample> {
        self.0.lock().get(topic).into_iter().flatten().copied().collect()
    }

    pub(crate) fn drop_old_topics(&self, now: SystemTime) {
        self.0.lock().retain(|_, samples| samples.back().is_some_and(|last| last.at + KEPT_FOR > now));
    }
}
