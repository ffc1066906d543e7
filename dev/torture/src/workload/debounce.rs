//! A producer's debounced sends.

use fastrand::Rng;
use tokio::time::sleep;

use super::groups::BETWEEN_MESSAGES;
use super::producer::answer_of;
use super::{Producer, Ticket, millis, one_of};
use crate::history::{Call, Debounce, Event, Line, MessageId, Model, Timing, Topic, micros};
use crate::journal::time;

impl Producer {
    /// Sends to `id` a few times. Some pauses are short, so that a window lasts until its `max_wait`, and some are
    /// about as long as `quiet`, so that a send races with the message's start.
    pub(super) async fn debounce(
        &self,
        topic: Topic,
        id: &str,
        number: MessageId,
        line: Line,
        random: &mut Rng,
    ) {
        let quiet = millis(random, 0..=120);
        let max_wait = quiet + millis(random, 0..=150);
        let debounce = Some(Debounce { quiet: micros(quiet), max_wait: micros(max_wait) });
        for message in (0..random.u64(2..=5)).map(|nth| number + nth * BETWEEN_MESSAGES) {
            let expires_after = self.mix.expires_after(random);
            let send = self.send_to(topic, line, expires_after, &Ticket::new(message));
            let timing = Timing { expires_after: expires_after.map(micros), debounce };
            let call = Call::Send { message, delay: 0, model: Model::Single, if_absent: false, line, timing };
            let send = async {
                let receipt = send.id(id).debounce(quiet, max_wait).await?;
                self.journal.write(Event::Debounced { message, due: time(receipt.due) });
                Ok(answer_of(receipt))
            };
            self.record(topic, id, call, send).await;
            let near_its_start = quiet + millis(random, 0..=15);
            sleep(one_of(random, &[quiet / 4, quiet / 2, quiet * 3 / 4, near_its_start])).await;
        }
    }
}
