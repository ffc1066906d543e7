//! A store that records its batches, and misbehaves in ways that `FaultyStore` does not.

use dq_core::store::*;

use crate::rig::{Arc, Duration, Mutex, Queue, Rig};

#[derive(Default)]
pub(crate) struct Tricks {
    /// The ids of each put.
    pub puts: Vec<Vec<Id>>,
    /// The size of each settlement call.
    pub settles: Vec<usize>,
    /// The limit of each claim.
    pub claims: Vec<usize>,
    /// How long puts and settlements take.
    pub latency: Duration,
    /// Puts and settlements wait for one of these, as for a connection.
    pub connections: Option<Arc<tokio::sync::Semaphore>>,
    /// How far its clock has been set back. Meanwhile nothing is due.
    pub behind: Duration,
    /// A put that holds this id fails whole.
    pub rejected: Option<&'static str>,
    /// Puts and settlements of this id are busy.
    pub locked: Option<&'static str>,
    /// Claims report this id as damaged.
    pub damaged: Option<&'static str>,
    /// How many calls it has had.
    pub calls: usize,
    /// It declares all that the memory store does.
    pub lossless: bool,
    pub pipelining: bool,
    pub panics: bool,
    pub watch_panics: bool,
    pub watch_ends: bool,
    pub has_no_hints: bool,
    /// Puts and settlements give no answers.
    pub forgets_answers: bool,
    /// Every claim gives nothing, and says that something is overdue.
    pub promises_work: bool,
    /// It moves marks up as far as it may, and a claim finds nothing while anything lies below its mark.
    pub obeys_marks: bool,
    /// The mark of each claim that could take something.
    pub marks: Vec<Timestamp>,
    /// Their tiebreaks. Each answer's is one more than its claim's.
    pub tiebreaks: Vec<u64>,
}

pub(crate) struct Tampered {
    inner: dq_memory::MemoryStore,
    tricks: Arc<Mutex<Tricks>>,
}

impl Rig {
    pub(crate) fn tampered(&self, tricks: Tricks) -> (Queue, Arc<Mutex<Tricks>>) {
        let (store, tricks) = self.tampered_store(tricks);
        (Queue::new(store), tricks)
    }

    pub(crate) fn tampered_store(&self, tricks: Tricks) -> (Tampered, Arc<Mutex<Tricks>>) {
        let tricks = Arc::new(Mutex::new(tricks));
        (Tampered { inner: self.store.clone(), tricks: tricks.clone() }, tricks)
    }
}

impl Tampered {
    async fn claim_from_the_mark(&self, topic: &TopicName, request: &Claim) -> Reply<Claimed> {
        self.tricks.lock().marks.push(request.mark);
        self.tricks.lock().tiebreaks.push(request.tiebreak);
        let mut look = request.clone();
        look.limit = 0;
        let Timed { now, value: seen, .. } = self.inner.claim(topic, &look).await?;
        if seen.next.is_some_and(|earliest| earliest < request.mark) {
            return Ok(Timed::new(now, Claimed::new(Vec::new(), None).with_mark(now)));
        }
        let claimed = self.inner.claim(topic, request).await?.value;
        let stopped_at =
            claimed.records.last().filter(|_| claimed.next == Some(now)).map(|record| record.due);
        Ok(Timed::new(now, claimed.with_mark(stopped_at.unwrap_or(now)).with_tiebreak(request.tiebreak + 1)))
    }

    async fn pass<T>(&self, call: impl Future<Output = Reply<T>>) -> Reply<T> {
        self.tricks.lock().calls += 1;
        let panics = self.tricks.lock().panics;
        assert!(!panics, "a bug in the store");
        call.await.map(|reply| Timed::new(reply.now - self.tricks.lock().behind, reply.value))
    }

    async fn batch<E: Clone, T: Copy, F: Future<Output = Reply<Vec<T>>>>(
        &self,
        entries: &[E],
        id: fn(&E) -> &Id,
        busy: T,
        call: impl FnOnce(Vec<E>) -> F,
    ) -> Reply<Vec<T>> {
        let Tricks { latency, locked, forgets_answers, .. } = *self.tricks.lock();
        let connections = self.tricks.lock().connections.clone();
        let _connection =
            futures::future::OptionFuture::from(connections.as_ref().map(|all| all.acquire())).await;
        if !latency.is_zero() {
            tokio::time::sleep(latency).await;
        }
        let is_free = |entry: &&E| Some(id(entry).as_str()) != locked;
        let reply = self.pass(call(entries.iter().filter(is_free).cloned().collect())).await?;
        let mut answers = reply.value.into_iter();
        let merged = entries.iter().map(|entry| if is_free(&entry) { answers.next().unwrap() } else { busy });
        Ok(Timed::new(reply.now, merged.filter(|_| !forgets_answers).collect()))
    }
}

#[async_trait]
impl Store for Tampered {
    async fn put(&self, topic: &TopicName, puts: &[Put]) -> Reply<Vec<PutResult>> {
        self.tricks.lock().puts.push(puts.iter().map(|put| put.id.clone()).collect());
        if puts.iter().any(|put| Some(put.id.as_str()) == self.tricks.lock().rejected) {
            return Err(StoreError::rejected("the server dislikes one of these"));
        }
        let call = |puts: Vec<Put>| async move { self.inner.put(topic, &puts).await };
        self.batch(puts, |put| &put.id, PutResult::Busy, call).await
    }

    async fn claim(&self, topic: &TopicName, request: &Claim) -> Reply<Claimed> {
        self.tricks.lock().claims.push(request.limit);
        let Tricks { behind, damaged, promises_work, obeys_marks, .. } = *self.tricks.lock();
        if obeys_marks && request.limit > 0 && request.scope == Scope::All {
            return self.claim_from_the_mark(topic, request).await;
        }
        let mut request = request.clone();
        if promises_work || !behind.is_zero() {
            request.limit = 0;
        }
        let mut reply = self.pass(self.inner.claim(topic, &request)).await?;
        if promises_work {
            reply.value.next = Some(Timestamp::MIN);
        }
        for record in reply.value.records.iter_mut().filter(|record| Some(record.id.as_str()) == damaged) {
            record.damage = Some("its body is missing".into());
        }
        Ok(reply)
    }

    async fn settle(&self, topic: &TopicName, all: &[Settlement]) -> Reply<Vec<Settled>> {
        self.tricks.lock().settles.push(all.len());
        let call = |all: Vec<Settlement>| async move { self.inner.settle(topic, &all).await };
        self.batch(all, |one| &one.id, Settled::Busy, call).await
    }

    async fn remove(&self, topic: &TopicName, shelf: Shelf, all: &[Remove]) -> Reply<Vec<Removed>> {
        self.pass(self.inner.remove(topic, shelf, all)).await
    }

    async fn get(&self, topic: &TopicName, shelf: Shelf, id: &Id) -> Reply<Option<Record>> {
        self.pass(self.inner.get(topic, shelf, id)).await
    }

    async fn list(&self, topic: &TopicName, shelf: Shelf, page: &PageRequest) -> Reply<Page<Record>> {
        self.pass(self.inner.list(topic, shelf, page)).await
    }

    async fn stats(&self, topic: &TopicName, request: &StatsRequest) -> Reply<Stats> {
        self.pass(self.inner.stats(topic, request)).await
    }

    async fn topics(&self, page: &PageRequest) -> Reply<Page<TopicName>> {
        self.pass(self.inner.topics(page)).await
    }

    async fn set_paused(&self, topic: &TopicName, paused: bool) -> Reply<()> {
        self.pass(self.inner.set_paused(topic, paused)).await
    }

    async fn nodes(&self, topic: &TopicName, update: &NodeUpdate) -> Reply<Vec<NodeEntry>> {
        self.pass(self.inner.nodes(topic, update)).await
    }

    fn watch(&self, topic: &TopicName) -> BoxStream<'static, Hint> {
        let Tricks { watch_panics, watch_ends, has_no_hints, .. } = *self.tricks.lock();
        assert!(!watch_panics, "a bug in the store");
        if watch_ends || has_no_hints { Box::pin(futures::stream::empty()) } else { self.inner.watch(topic) }
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = self.inner.capabilities();
        capabilities.lossless = self.tricks.lock().lossless;
        capabilities.pipelining = self.tricks.lock().pipelining;
        (capabilities.groups, capabilities.history) = (false, false);
        (capabilities.put_parked, capabilities.purge) = (false, false);
        capabilities.hints = !self.tricks.lock().has_no_hints;
        capabilities
    }
}
