//! Group commit: while one call is in flight the next batch fills. A lone entry waits for nothing, and no task
//! remains once the lane is idle.

mod batch;
mod call;
mod gate;

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use self::batch::Batch;
pub(crate) use self::batch::Entry;
pub(crate) use self::call::Call;
pub(crate) use self::gate::{Gate, Stalled, Turn};
use crate::store::client::{Client, Pauses};
use crate::store::{MAX_BATCH, StoreError, TopicName};
use crate::yielding::yield_while_growing;

/// It takes this many waiting entries for a second call to join the first, where the lane allows two.
const WORTH_SHARING: usize = 256;

/// After a call of entries that could all wait, more of them gather for this many times as long as it took. Each call
/// costs a server much the same, however few entries it has.
const GATHERING_FACTOR: u32 = 10;
const LONGEST_GATHERING: Duration = Duration::from_millis(20);

/// Whoever wants to know what became of an entry.
pub(crate) trait Waiter<C: Call>: Send + 'static {
    fn finish(self, call: C, result: Result<Answered<C::Answer>, StoreError>);

    /// Whether nothing is held up if the entry leaves a few milliseconds late.
    fn can_wait(&self) -> bool {
        false
    }

    /// The store found the record locked, and the entry will be tried again.
    fn met_a_lock(&self) {}
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Answered<A> {
    /// Never "busy".
    pub answer: A,
    /// An earlier attempt got no answer, and may have been applied.
    pub repeated: bool,
}

pub(crate) struct Lane<C: Call, W> {
    client: Arc<Client>,
    topic: TopicName,
    target: C::Target,
    main: Mutex<Line<C, W>>,
    /// Entries that met a lock. They go in calls of their own, so that they hold up no others.
    aside: Mutex<Line<C, W>>,
    enough_gathered: Notify,
    /// How many calls the store has answered, and when the latest.
    answers: Mutex<(u64, Instant)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Track {
    Main,
    Aside,
}

struct Line<C, W> {
    waiting: VecDeque<Entry<C, W>>,
    /// Drivers that are about to take a batch.
    ready: usize,
    /// Drivers that have one.
    busy: usize,
    /// A busy driver is letting entries gather.
    is_gathering: bool,
}

impl<C: Call, W: Waiter<C>> Lane<C, W> {
    pub(crate) fn new(client: Arc<Client>, topic: TopicName, target: C::Target) -> Arc<Self> {
        let line = || Mutex::new(Line { waiting: VecDeque::new(), ready: 0, busy: 0, is_gathering: false });
        let (enough_gathered, answers) = (Notify::new(), Mutex::new((0, Instant::now())));
        Arc::new(Self { client, topic, target, main: line(), aside: line(), enough_gathered, answers })
    }

    /// `deadline`, or a whole timeout after this lane's latest answer if that is later.
    pub(crate) fn extended(&self, deadline: Instant) -> Instant {
        match *self.answers.lock() {
            (0, _) => deadline,
            (_, latest) => deadline.max(latest + self.client.timeout),
        }
    }

    /// Waits for something that this lane's calls bring nearer: past `deadline` too, while the store answers them.
    pub(crate) async fn wait<T>(
        &self,
        mut deadline: Instant,
        work: impl Future<Output = T>,
    ) -> Result<T, StoreError> {
        let mut work = pin!(work);
        loop {
            if let Ok(value) = timeout_at(deadline, &mut work).await {
                return Ok(value);
            }
            deadline = self.extended(deadline);
            if deadline <= Instant::now() {
                return Err(self.client.overdue());
            }
        }
    }

    pub(crate) fn submit(self: &Arc<Self>, entries: impl IntoIterator<Item = Entry<C, W>>) {
        self.push(Track::Main, entries);
    }

    fn line(&self, track: Track) -> &Mutex<Line<C, W>> {
        match track {
            Track::Main => &self.main,
            Track::Aside => &self.aside,
        }
    }

    fn push(self: &Arc<Self>, track: Track, entries: impl IntoIterator<Item = Entry<C, W>>) {
        let most = if track == Track::Main { C::IN_FLIGHT } else { 1 };
        let answers = self.answers.lock().0;
        let mut line = self.line(track).lock();
        let before = line.waiting.len();
        line.waiting.extend(entries);
        line.waiting.range_mut(before..).for_each(|entry| entry.ticket.answers_before = answers);
        if line.is_gathering && line.is_pressing(before) {
            line.is_gathering = false;
            self.enough_gathered.notify_waiters();
        }
        let worth_a_call = match line.busy {
            0 => line.waiting.len().div_ceil(WORTH_SHARING),
            _ => line.waiting.len() / WORTH_SHARING,
        };
        let wanted = worth_a_call.min(most.saturating_sub(line.busy));
        let missing = wanted.saturating_sub(line.ready);
        line.ready += missing;
        drop(line);
        for _ in 0..missing {
            tokio::spawn(Driver { lane: self.clone(), track, counted_as: Some(Counted::Ready) }.run());
        }
    }

    /// Waits until `time` is up, a batch is full, or an entry comes that cannot wait.
    async fn gather(&self, time: Duration) {
        let enough = self.enough_gathered.notified();
        {
            let mut line = self.main.lock();
            // Less than tokio's timer can measure means that calls are cheap.
            if time < Duration::from_millis(1) || line.is_pressing(0) {
                return;
            }
            line.is_gathering = true;
        }
        let _ = timeout(time, enough).await;
        self.main.lock().is_gathering = false;
    }

    /// Gets every entry an answer, an error or a place aside.
    async fn deliver(self: &Arc<Self>, track: Track, mut batch: Batch<C, W>) {
        let overdue =
            || if track == Track::Aside { self.client.still_locked() } else { self.client.overdue() };
        let mut later_halves = Vec::new();
        let mut pauses = Pauses::between_repeats();
        let excuse_waiting = |batch: &mut Batch<C, W>| {
            if let (Track::Main, (answers, latest)) = (track, *self.answers.lock()) {
                batch.excuse_waiting(answers, latest + self.client.timeout);
            }
        };
        excuse_waiting(&mut batch);
        loop {
            batch = batch.expire(Instant::now(), overdue);
            if !batch.calls.is_empty() {
                match self.call(&batch.calls).await {
                    Ok(answers) => self.hand_out(batch, answers),
                    Err(error) if error.blames_an_entry() && batch.calls.len() > 1 => {
                        later_halves.push(batch.split_off_half());
                        continue;
                    }
                    Err(error) if error.is_transient() && (C::REPEATABLE || !error.may_have_applied()) => {
                        if error.may_have_applied() {
                            batch.cast_doubt();
                        }
                        let pause = pauses.next();
                        batch = batch.expire(Instant::now() + pause, || error);
                        if !batch.calls.is_empty() {
                            sleep(pause).await;
                        }
                        continue;
                    }
                    Err(error) => batch.entries().for_each(|entry| entry.fail(&error)),
                }
            }
            let Some(half) = later_halves.pop() else { return };
            batch = half;
            excuse_waiting(&mut batch);
        }
    }

    async fn call(&self, calls: &[C]) -> Result<Vec<C::Answer>, StoreError> {
        let answers =
            self.client.once(C::NAME, |store| C::make(store, &self.topic, self.target, calls)).await?.value;
        let mut answered = self.answers.lock();
        *answered = (answered.0 + 1, Instant::now());
        if answers.len() != calls.len() {
            let (given, asked) = (answers.len(), calls.len());
            return Err(StoreError::broken(format_args!(
                "the store gave {given} answers to a {} of {asked}",
                C::NAME
            )));
        }
        Ok(answers)
    }

    fn hand_out(self: &Arc<Self>, batch: Batch<C, W>, answers: Vec<C::Answer>) {
        let mut locked = Vec::new();
        for (entry, answer) in batch.entries().zip(answers) {
            if answer == C::BUSY { locked.push(entry) } else { entry.answer(answer) }
        }
        if !locked.is_empty() {
            locked.iter().for_each(Entry::met_a_lock);
            let error = || self.client.still_locked();
            let locked = Batch::from_iter(locked).expire(Instant::now() + LONGEST_ASIDE_PAUSE, error);
            self.push(Track::Aside, locked.entries());
        }
    }
}

const LONGEST_ASIDE_PAUSE: Duration = Duration::from_millis(50);

/// A task that works a line off. It takes itself out of the count even if its runtime drops it.
struct Driver<C: Call, W: Waiter<C>> {
    lane: Arc<Lane<C, W>>,
    track: Track,
    counted_as: Option<Counted>,
}

#[derive(Clone, Copy)]
enum Counted {
    Ready,
    Busy,
}

impl<C: Call, W: Waiter<C>> Driver<C, W> {
    async fn run(mut self) {
        let mut pauses = Pauses::new(Duration::from_millis(1), LONGEST_ASIDE_PAUSE);
        loop {
            if self.track == Track::Aside {
                sleep(pauses.next()).await;
            }
            let Some(batch) = self.next_batch() else { return };
            let patient_call = (self.track == Track::Main && batch.can_wait()).then(Instant::now);
            let size = batch.calls.len();
            self.lane.deliver(self.track, batch).await;
            if let Some(sent) = patient_call {
                self.lane.gather((sent.elapsed() * GATHERING_FACTOR).min(LONGEST_GATHERING)).await;
            } else if size > 1 {
                self.let_callers_return().await;
            }
        }
    }

    /// Those who were just answered often send again at once. Without them, the next call would be a small one.
    async fn let_callers_return(&mut self) {
        let line = self.lane.line(self.track);
        {
            let mut line = line.lock();
            line.forget(self.counted_as.replace(Counted::Ready));
            line.ready += 1;
        }
        yield_while_growing(4, || line.lock().waiting.len(), |waiting| waiting >= WORTH_SHARING).await;
    }

    fn next_batch(&mut self) -> Option<Batch<C, W>> {
        let mut line = self.lane.line(self.track).lock();
        line.forget(self.counted_as.take());
        if line.waiting.is_empty() {
            return None;
        }
        line.busy += 1;
        self.counted_as = Some(Counted::Busy);
        let share = line.waiting.len().div_ceil(line.ready + 1).max(WORTH_SHARING.min(line.waiting.len()));
        Some(Batch::take(&mut line.waiting, share))
    }
}

impl<C: Call, W: Waiter<C>> Line<C, W> {
    /// Whether a call should leave now. The entries before `unseen` are known to be able to wait.
    fn is_pressing(&self, unseen: usize) -> bool {
        self.waiting.len() >= MAX_BATCH || !self.waiting.range(unseen..).all(Entry::can_wait)
    }

    fn forget(&mut self, driver: Option<Counted>) {
        match driver {
            Some(Counted::Ready) => self.ready -= 1,
            Some(Counted::Busy) => self.busy -= 1,
            None => {}
        }
    }
}

impl<C: Call, W: Waiter<C>> Drop for Driver<C, W> {
    fn drop(&mut self) {
        let Some(counted_as) = self.counted_as.take() else { return };
        let mut line = self.lane.line(self.track).lock();
        line.forget(Some(counted_as));
        // With its runtime gone nobody would send these, and they would keep their ids and their room for ever.
        let stranded =
            if line.ready + line.busy == 0 { std::mem::take(&mut line.waiting) } else { VecDeque::new() };
        drop(line);
        drop(stranded);
    }
}
