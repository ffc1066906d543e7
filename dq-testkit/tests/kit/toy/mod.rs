//! A store that can have one bug.
//!
//! Without it, it is right, and unlike the memory store wherever the contract allows: it honours marks, breaks ties
//! backwards by id, mixes ended leases with due records, gives short pages and leaves out far hints.

mod data;

use std::collections::BTreeMap;
use std::time::SystemTime;

use dq_core::store::*;
use futures::StreamExt;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use parking_lot::Mutex;
use tokio::time::Instant;

use self::data::{Call, Data};
use crate::broken::Bug::{self, *};

pub(crate) struct Toy {
    bug: Option<Bug>,
    tokio_clock: bool,
    start: (Timestamp, Instant),
    topics: Mutex<BTreeMap<TopicName, Data>>,
    watchers: Mutex<Vec<(TopicName, UnboundedSender<Hint>)>>,
}

impl Toy {
    pub(crate) fn new(bug: Option<Bug>) -> Self {
        let start = (Timestamp::from(SystemTime::now()).round_up(), Instant::now());
        Self { bug, tokio_clock: true, start, topics: Mutex::default(), watchers: Mutex::default() }
    }

    pub(crate) fn on_real_time(self) -> Self {
        Self { tokio_clock: false, ..self }
    }

    fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    fn now(&self) -> Timestamp {
        self.start.0 + self.start.1.elapsed()
    }

    fn call<T>(&self, topic: &TopicName, run: impl FnOnce(&mut Call) -> T) -> Reply<T> {
        let mut topics = self.topics.lock();
        let folded =
            TopicName::stored(topic.as_str().to_lowercase()).ok().filter(|_| self.has(FoldsTheCaseOfTopics));
        let data = topics.entry(folded.unwrap_or_else(|| topic.clone())).or_default();
        let mut call = Call { data, now: self.now(), bug: self.bug, hints: Vec::new() };
        let answer = run(&mut call);
        let watchers = self.watchers.lock();
        let audience = watchers.iter().filter(|(watched, _)| watched == topic || self.has(HintsEveryTopic));
        for (_, watcher) in audience.take(if self.has(HintsOneWatcher) { 1 } else { usize::MAX }) {
            call.hints.iter().for_each(|hint| drop(watcher.unbounded_send(hint.clone())));
        }
        Ok(Timed::new(call.now, answer))
    }
}

#[async_trait]
impl Store for Toy {
    async fn put(&self, topic: &TopicName, puts: &[Put]) -> Reply<Vec<PutResult>> {
        let mut puts = puts.to_vec();
        if self.has(AnswersInOrderOfId) {
            puts.sort_by(|a, b| a.id.cmp(&b.id));
        }
        if self.has(ChecksAbsenceThenWrites) {
            for put in &mut puts {
                if self.get(topic, Shelf::Live, &put.id).await?.value.is_none() {
                    put.condition = Condition::Always;
                }
            }
            tokio::task::yield_now().await;
        }
        self.call(topic, |call| puts.iter().map(|put| call.put(put)).collect())
    }

    async fn claim(&self, topic: &TopicName, request: &Claim) -> Reply<Claimed> {
        let mut chosen = None;
        if self.has(ClaimsTwice) {
            chosen = Some(self.call(topic, |call| call.claimable(request))?.value);
            tokio::task::yield_now().await;
        }
        self.call(topic, |call| call.claim(request, chosen.unwrap_or_else(|| call.claimable(request))))
    }

    async fn settle(&self, topic: &TopicName, all: &[Settlement]) -> Reply<Vec<Settled>> {
        let mut checked = vec![false; all.len()];
        if self.has(ChecksTheTokenThenSettles) {
            checked = self.call(topic, |call| all.iter().map(|one| call.holds(one)).collect())?.value;
            tokio::task::yield_now().await;
        }
        self.call(topic, |call| {
            all.iter().zip(checked).map(|(one, checked)| call.settle(one, checked)).collect()
        })
    }

    async fn remove(&self, topic: &TopicName, shelf: Shelf, all: &[Remove]) -> Reply<Vec<Removed>> {
        self.call(topic, |call| all.iter().map(|one| call.remove(shelf, one)).collect())
    }

    async fn get(&self, topic: &TopicName, shelf: Shelf, id: &Id) -> Reply<Option<Record>> {
        self.call(topic, |call| call.shelf(shelf).get(id).cloned())
    }

    async fn list(&self, topic: &TopicName, shelf: Shelf, page: &PageRequest) -> Reply<Page<Record>> {
        let read = |cursor: &Cursor| {
            let (number, id) = cursor.as_str().split_once(' ')?;
            Some((number.parse().ok()?, Id::stored(id).ok()?))
        };
        let after = page.after.as_ref().map(read);
        if after == Some(None) && !self.has(RestartsOnABadCursor) {
            return Err(StoreError::refused("not a cursor"));
        }
        self.call(topic, |call| call.list(shelf, page, after.flatten()))
    }

    async fn stats(&self, topic: &TopicName, request: &StatsRequest) -> Reply<Stats> {
        self.call(topic, |call| call.stats(request.cap))
    }

    async fn topics(&self, page: &PageRequest) -> Reply<Page<TopicName>> {
        let topics = self.topics.lock();
        let mut names =
            Vec::from_iter(topics.iter().filter(|(_, data)| data.listed).map(|(name, _)| name.clone()));
        if self.has(SortsTopicsLikeADictionary) {
            names.sort_by_key(|name| name.as_str().to_lowercase());
        }
        let seen = names
            .iter()
            .position(|name| page.after == Some(Cursor::new(name.as_str())))
            .map_or(0, |at| at + 1);
        let names = Vec::from_iter(names.into_iter().skip(seen).take(page.limit));
        let next = names.last().map(|last| Cursor::new(last.as_str()));
        Ok(Timed::new(self.now(), Page::new(names, next)))
    }

    async fn set_paused(&self, topic: &TopicName, paused: bool) -> Reply<()> {
        self.call(topic, |call| {
            (call.data.paused, call.data.listed) = (paused, true);
            call.hints.extend((!paused && !self.has(ResumesSilently)).then_some(Hint::LookNow));
        })
    }

    async fn nodes(&self, topic: &TopicName, update: &NodeUpdate) -> Reply<Vec<NodeEntry>> {
        self.call(topic, |call| call.nodes(update))
    }

    fn watch(&self, topic: &TopicName) -> BoxStream<'static, Hint> {
        let (sender, receiver) = unbounded();
        if !self.has(SubscribesSilently) {
            sender.unbounded_send(Hint::LookNow).unwrap();
        }
        let mut watchers = self.watchers.lock();
        watchers.retain(|(_, watcher)| !watcher.is_closed());
        watchers.push((topic.clone(), sender));
        receiver.boxed()
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::default();
        capabilities.hints = !self.has(SendsUndeclaredHints);
        capabilities.lossless = self.has(PretendsToBeLossless);
        capabilities.tokio_clock = self.tokio_clock;
        capabilities
    }
}
