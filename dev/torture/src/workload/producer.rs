//! Random calls to a queue.

use std::time::Duration;

use dq_core::{
    BroadcastBuilder, PageRequest, Queue, Receipt, RepeatBuilder, Replayed, Rescheduled, Result, Schedule,
    Sent,
};
use fastrand::Rng;
use tokio::time::sleep;

use super::{EVENTS, GroupMix, Ticket, millis, one_of};
use crate::history::{Answer, Call, Event, Line, MessageId, Model, Timing, Topic, micros};
use crate::journal::Journal;

pub(super) const SERIES: [(Topic, &str); 2] = [(Topic::Jobs, "report"), (Topic::Manual, "sweep")];

/// Out of a hundred calls, how many are of each kind. The rest are sends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mix {
    pub cancels: f64,
    pub reschedules: f64,
    pub series: f64,
    pub parked: f64,
    pub pauses: f64,
    /// Several jobs at once, of which one is cancelled soon after. They are likely to share a batch.
    pub bursts: f64,
    pub debounces: f64,
    pub triggers: f64,
    /// Out of a hundred messages, how many have a limit of their own.
    pub expiring: f64,
    /// Calls choose among this many ids of a topic, so that they meet each other's messages.
    pub ids: u64,
    /// `None` keeps every message plain.
    pub groups: Option<GroupMix>,
}

impl Mix {
    pub(super) fn expires_after(&self, random: &mut Rng) -> Option<Duration> {
        let longest = one_of(random, &[30, 400]);
        (random.f64() * 100.0 < self.expiring).then(|| millis(random, 1..=longest))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Producer {
    pub queue: Queue,
    pub journal: Journal,
    pub mix: Mix,
}

impl Producer {
    /// Makes one call. No two calls of a run have the same `number`, and the ids in use move on as it grows.
    pub(crate) async fn act(self, number: MessageId, mut random: Rng) {
        let (mix, random) = (self.mix, &mut random);
        let topic = one_of(random, &[Topic::Jobs, Topic::Jobs, Topic::Manual, Topic::Events]);
        let id = format!("m{}", number / 8 + random.u64(..mix.ids));
        let mut roll = random.f64() * 100.0;
        let mut falls_in = |share| {
            roll -= share;
            roll < 0.0
        };
        let groups = mix.groups.filter(|_| topic != Topic::Events);
        if falls_in(mix.cancels) {
            self.cancel(topic, &id).await;
        } else if falls_in(mix.reschedules) {
            self.reschedule(topic, &id, millis(random, 0..=400)).await;
        } else if falls_in(mix.series) {
            self.tend_a_series(number, random).await;
        } else if falls_in(mix.triggers) {
            self.trigger(one_of(random, &SERIES)).await;
        } else if falls_in(mix.parked) {
            self.tend_a_parked_message(topic, random).await;
        } else if falls_in(mix.pauses) {
            // The drain resumes what a failure here leaves paused.
            let _ = self.queue.pause(&topic.typed()).await;
            sleep(millis(random, 0..=400)).await;
            self.steer(topic, Call::Resume(None), self.queue.resume(&topic.typed())).await;
        } else if falls_in(mix.bursts) {
            self.send_in_order(Topic::Jobs, number, Line::default(), random).await;
            sleep(millis(random, 0..=300)).await;
            self.cancel(Topic::Jobs, &format!("only{number}")).await;
        } else if topic != Topic::Events && falls_in(mix.debounces) {
            // Other calls would end most windows early, so they meet only some.
            let id = if random.u8(..3) == 0 { id } else { format!("edited{}", number / 16) };
            let line = groups.map(|groups| groups.line(number, true, random)).unwrap_or_default();
            self.debounce(topic, &id, number, line, random).await;
        } else if let Some(groups) = groups.filter(|groups| falls_in(groups.batches)) {
            self.send_in_order(topic, number, groups.line_with_group(number, random), random).await;
        } else if let Some(groups) = groups.filter(|groups| falls_in(groups.steering)) {
            self.hold_back_for_a_while(topic, groups.group(number, random), random).await;
        } else {
            let is_shared = random.u8(..3) > 0;
            let id = if is_shared { id } else { format!("only{number}") };
            let line = groups.map(|groups| groups.line(number, is_shared, random)).unwrap_or_default();
            self.send(topic, &id, number, line, random).await;
        }
    }

    pub(super) async fn record(
        &self,
        topic: Topic,
        id: &str,
        call: Call,
        answer: impl Future<Output = Result<Answer>>,
    ) {
        let began = self.journal.now();
        let answer = answer.await.unwrap_or(Answer::Failed);
        self.journal.write(Event::Called { began, topic, id: id.into(), call, answer });
    }

    async fn send(&self, topic: Topic, id: &str, message: MessageId, line: Line, random: &mut Rng) {
        let delay = if random.u8(..4) == 0 { Duration::ZERO } else { millis(random, 1..=400) };
        let (if_absent, is_plain, ticket) = (random.u8(..6) == 0, random.u8(..3) > 0, Ticket::new(message));
        let expires_after = self.mix.expires_after(random);
        let (model, sending) = if topic == Topic::Events {
            let send = self.queue.broadcast(&EVENTS, &ticket).id(id).after(delay);
            let send = expires_after.into_iter().fold(send, BroadcastBuilder::expires_after);
            let send = if if_absent { send.if_absent() } else { send };
            if is_plain {
                (Model::Single, send.into_future())
            } else {
                (Model::Everywhere, send.everywhere().into_future())
            }
        } else {
            let send = self.send_to(topic, line, expires_after, &ticket).id(id).after(delay);
            let send = if if_absent { send.if_absent() } else { send };
            if is_plain {
                (Model::Single, send.into_future())
            } else {
                let offsets = [0..=50, 51..=150, 151..=400].map(|range| millis(random, range));
                (Model::Segmented(offsets.map(micros).into()), send.segments(offsets).into_future())
            }
        };
        let timing = Timing { expires_after: expires_after.map(micros), debounce: None };
        let call = Call::Send { message, delay: micros(delay), model, if_absent, line, timing };
        self.record(topic, id, call, async { sending.await.map(answer_of) }).await;
    }

    /// Sends a job that is due now, with `padding` more bytes than others have. Says whether it was confirmed.
    pub(crate) async fn send_padded(&self, message: MessageId, padding: usize) -> bool {
        let (topic, id, ticket) =
            (Topic::Jobs, format!("large{message}"), Ticket::new(message).padded(padding));
        let (line, timing) = Default::default();
        let call = Call::Send { message, delay: 0, model: Model::Single, if_absent: false, line, timing };
        let mut is_confirmed = false;
        let send = async {
            let receipt = self.queue.send(&topic.typed(), &ticket).id(&id).await?;
            is_confirmed = true;
            Ok(answer_of(receipt))
        };
        self.record(topic, &id, call, send).await;
        is_confirmed
    }

    pub(super) async fn cancel(&self, topic: Topic, id: &str) {
        let cancel = async { Ok(found(self.queue.cancel(&topic.typed(), id).await?.was_found())) };
        self.record(topic, id, Call::Cancel, cancel).await;
    }

    async fn reschedule(&self, topic: Topic, id: &str, delay: Duration) {
        let reschedule = async {
            Ok(match self.queue.reschedule(&topic.typed(), id).after(delay).await? {
                Rescheduled::Moved { .. } => Answer::Changed,
                Rescheduled::NotFound => Answer::NotFound,
                _ => Answer::Kept,
            })
        };
        self.record(topic, id, Call::Reschedule { delay: micros(delay) }, reschedule).await;
    }

    async fn trigger(&self, (topic, id): (Topic, &str)) {
        let trigger = async { Ok(found(self.queue.trigger(&topic.typed(), id).await?.was_found())) };
        self.record(topic, id, Call::Trigger, trigger).await;
    }

    async fn tend_a_series(&self, message: MessageId, random: &mut Rng) {
        let (topic, id) = one_of(random, &SERIES);
        match random.u8(..10) {
            0 => self.cancel(topic, id).await,
            1 => self.reschedule(topic, id, millis(random, 0..=200)).await,
            _ => {
                let period = millis(random, 50..=300);
                let line = self.mix.groups.map(|groups| groups.line(0, true, random)).unwrap_or_default();
                let expires_after = self.mix.expires_after(random);
                let repeat = async {
                    let (schedule, ticket) = (Schedule::every(period)?, Ticket::new(message));
                    let repeat =
                        self.queue.repeat(&topic.typed(), id, schedule, &ticket).priority(line.priority);
                    let repeat = expires_after.into_iter().fold(repeat, RepeatBuilder::expires_after);
                    line.group.into_iter().fold(repeat, RepeatBuilder::group).await.map(answer_of)
                };
                let timing = Timing { expires_after: expires_after.map(micros), debounce: None };
                let call = Call::Repeat { message, period: micros(period), line, timing };
                self.record(topic, id, call, repeat).await;
            }
        }
    }

    async fn tend_a_parked_message(&self, topic: Topic, random: &mut Rng) {
        let typed = topic.typed();
        let Ok(page) = self.queue.parked(&typed, &PageRequest::first(8)).await else { return };
        let Some(parked) = random.choice(page.items) else { return };
        let key = parked.key.as_str();
        if random.u8(..4) == 0 {
            let discard =
                async { self.queue.discard(&typed, key).await.map(|discarded| found(discarded.was_found())) };
            return self.record(topic, key, Call::Discard, discard).await;
        }
        let message = parked.message.payload().expect("a parked payload is readable").message();
        let replay = async {
            Ok(match self.queue.replay(&typed, key).await? {
                Replayed::Requeued { .. } => Answer::Created,
                Replayed::NotFound => Answer::NotFound,
                _ => Answer::Kept,
            })
        };
        self.record(topic, key, Call::Replay { message }, replay).await;
    }
}

fn found(found: bool) -> Answer {
    if found { Answer::Changed } else { Answer::NotFound }
}

pub(super) fn answer_of(receipt: Receipt) -> Answer {
    match receipt.outcome {
        Sent::Created => Answer::Created,
        Sent::Replaced => Answer::Changed,
        _ => Answer::Kept,
    }
}
