//! A producer's calls that are about groups.

use std::time::{Duration, UNIX_EPOCH};

use dq_core::{Priority, Receipt, Result, SendBuilder};
use fastrand::Rng;
use tokio::time::sleep;

use super::producer::answer_of;
use super::{Producer, Ticket, millis, one_of};
use crate::history::{Answer, Call, Event, GroupId, Line, MessageId, Micros, Model, Timing, Topic, micros};

/// Divides the messages of one call from those of any other. It is prime, so that only some of them are troublesome.
pub(super) const BETWEEN_MESSAGES: MessageId = 1_000_000_007;

/// How calls use groups and priorities.
#[derive(Clone, Copy, Debug)]
pub(crate) struct GroupMix {
    /// Out of a hundred sends, how many have a group.
    pub grouped: f64,
    /// Out of a hundred sends, how many have a priority.
    pub prioritised: f64,
    /// Out of a hundred calls, how many send several messages in order.
    pub batches: f64,
    /// Out of a hundred calls, how many pause a group or override a limit.
    pub steering: f64,
    /// Calls choose among this many groups.
    pub groups: u64,
    /// After this many calls a new group replaces the oldest, so that no later send hides a group that was stranded.
    pub calls_per_group: u64,
}

impl GroupMix {
    pub(super) fn group(&self, number: MessageId, random: &mut Rng) -> GroupId {
        number / self.calls_per_group + random.u64(..self.groups)
    }

    /// Ids that calls share keep to the even groups. In the others nothing is cancelled or replaced, which leaves the
    /// checker less in doubt.
    pub(super) fn line(&self, number: MessageId, has_shared_id: bool, random: &mut Rng) -> Line {
        let line = self.line_with_group(number, random);
        let group = line.group.filter(|_| random.f64() * 100.0 < self.grouped);
        Line { group: group.map(|group| if has_shared_id { group & !1 } else { group }), ..line }
    }

    pub(super) fn line_with_group(&self, number: MessageId, random: &mut Rng) -> Line {
        let priority = match random.f64() * 100.0 < self.prioritised {
            true => one_of(random, &[Priority::High, Priority::Low]),
            false => Priority::Normal,
        };
        Line { group: Some(self.group(number, random)), priority }
    }
}

impl Producer {
    pub(super) fn send_to(
        &self,
        topic: Topic,
        line: Line,
        expires_after: Option<Duration>,
        ticket: &Ticket,
    ) -> SendBuilder {
        let send = self.queue.send(&topic.typed(), ticket).priority(line.priority);
        let send = expires_after.into_iter().fold(send, SendBuilder::expires_after);
        line.group.into_iter().fold(send, SendBuilder::group)
    }

    /// Sends a few messages with one delay or one due time, at once or one by one. Their ids are in another order.
    pub(super) async fn send_in_order(&self, topic: Topic, number: MessageId, line: Line, random: &mut Rng) {
        let mut messages = Vec::from_iter((0..random.u64(2..=6)).map(|nth| number + nth * BETWEEN_MESSAGES));
        random.shuffle(&mut messages);
        let (delay, has_one_due_time) = (millis(random, 0..=1) * random.u32(..=200), random.bool());
        let (first, mut confirmed) = (self.journal.now(), Vec::new());
        let expires_after = self.mix.expires_after(random);
        let timing = Timing { expires_after: expires_after.map(micros), debounce: None };
        let send = |&message: &MessageId| {
            let send = self
                .send_to(topic, line, expires_after, &Ticket::new(message))
                .id(format_args!("only{message}"));
            if has_one_due_time {
                send.at(UNIX_EPOCH + Duration::from_micros(first) + delay)
            } else {
                send.after(delay)
            }
        };
        let mut note = |message, began: Micros, result: Result<Receipt>| {
            let delay = micros(delay).saturating_sub(if has_one_due_time { began - first } else { 0 });
            let call = Call::Send { message, delay, model: Model::Single, if_absent: false, line, timing };
            confirmed.extend(result.is_ok().then_some(message));
            let (id, answer) = (format!("only{message}"), result.map_or(Answer::Failed, answer_of));
            self.journal.write(Event::Called { began, topic, id, call, answer });
        };
        if random.u8(..3) == 0 {
            for message in &messages {
                let began = self.journal.now();
                note(*message, began, send(message).await);
            }
        } else {
            let results = self.queue.send_all(Vec::from_iter(messages.iter().map(send))).await;
            messages.iter().zip(results).for_each(|(&message, result)| note(message, first, result));
        }
        self.journal.write(Event::SentInOrder { messages: confirmed });
    }

    /// Pauses a group, or lowers its concurrency or the topic's. The drain undoes what a failure here leaves behind.
    pub(super) async fn hold_back_for_a_while(&self, topic: Topic, group: GroupId, random: &mut Rng) {
        let (typed, length) = (topic.typed(), millis(random, 0..=400));
        if random.bool() {
            self.steer(topic, Call::Pause(Some(group)), self.queue.pause_group(&typed, group)).await;
            sleep(length).await;
            return self.resume_group(topic, group).await;
        }
        let group = Some(group).filter(|_| random.u8(..4) > 0);
        let limit = || group.into_iter().fold(self.queue.limit(&typed), |limit, group| limit.group(group));
        self.steer(topic, Call::Override(group), limit().concurrency(1)).await;
        sleep(length).await;
        self.steer(topic, Call::Override(group), limit().clear()).await;
    }

    pub(super) async fn resume_group(&self, topic: Topic, group: GroupId) {
        self.steer(topic, Call::Resume(Some(group)), self.queue.resume_group(&topic.typed(), group)).await;
    }

    pub(super) async fn steer<T>(
        &self,
        topic: Topic,
        call: Call,
        answer: impl IntoFuture<Output = Result<T>>,
    ) {
        self.record(topic, "", call, async { answer.await.map(|_| Answer::Changed) }).await;
    }
}
