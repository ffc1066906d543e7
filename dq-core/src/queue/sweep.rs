//! Replaying or discarding everything that is parked.

use std::fmt;
use std::time::Duration;

use futures::future::{BoxFuture, join_all};

use super::Queue;
use crate::store::{MAX_BATCH, PageRequest, Record, Remove, Shelf};
use crate::{AnyTopic, Error, Result, TopicName};

impl Queue {
    /// [Replays](Self::replay) every message that was parked when it began, a page at a time.
    pub fn replay_all(&self, topic: &impl AnyTopic) -> SweepBuilder {
        SweepBuilder {
            queue: self.clone(),
            topic: topic.topic_name(),
            operation: Operation::Replay,
            progress: None,
        }
    }

    /// [Discards](Self::discard) every message that was parked when it began, a page at a time.
    pub fn discard_all(&self, topic: &impl AnyTopic) -> SweepBuilder {
        SweepBuilder { operation: Operation::Discard, ..self.replay_all(topic) }
    }
}

/// A pass over a topic's parked messages that happens when this is awaited, which gives [`Swept`].
///
/// After an error, what was done stays done, and it is safe to begin again.
#[must_use = "nothing happens until this is awaited"]
pub struct SweepBuilder {
    queue: Queue,
    topic: Result<TopicName>,
    operation: Operation,
    progress: Option<Box<dyn FnMut(Swept) + Send>>,
}

#[derive(Clone, Copy, Debug)]
enum Operation {
    Replay,
    Discard,
}

/// How far a pass over parked messages has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Swept {
    /// How many were replayed or discarded.
    pub done: u64,
    /// How many were not: a live message has their id, someone else got to them first, or their format is too new.
    pub skipped: u64,
}

impl SweepBuilder {
    /// Calls `progress` with the totals after each page, also one that ends in an error.
    pub fn on_progress(self, progress: impl FnMut(Swept) + Send + 'static) -> Self {
        Self { progress: Some(Box::new(progress)), ..self }
    }

    async fn run(mut self) -> Result<Swept> {
        let (queue, topic, operation) = (self.queue, self.topic?, self.operation);
        let cutoff = queue.client().now().await?.round_up();
        // Park times are whole milliseconds. A message that fails again must be parked in a later one.
        tokio::time::sleep(Duration::from_millis(2)).await;
        let mut swept = Swept::default();
        let mut request = PageRequest::first(MAX_BATCH);
        loop {
            let page = queue.records(&topic, Shelf::Parked, &request).await?.value;
            let reached_the_cutoff = page.items.iter().any(|copy| copy.due > cutoff);
            let copies = page.items.into_iter().filter(|copy| copy.due <= cutoff);
            let mut failure = None;
            for result in join_all(copies.map(|copy| operation.apply(&queue, &topic, copy))).await {
                match result {
                    Ok(true) => swept.done += 1,
                    Ok(false) => swept.skipped += 1,
                    Err(error) => failure = failure.or(Some(error)),
                }
            }
            self.progress.iter_mut().for_each(|progress| progress(swept));
            match (failure, page.next) {
                (Some(error), _) => return Err(error),
                (None, Some(cursor)) if !reached_the_cutoff => request = request.after(cursor),
                (None, _) => return Ok(swept),
            }
        }
    }
}

impl Operation {
    async fn apply(self, queue: &Queue, topic: &TopicName, copy: Record) -> Result<bool> {
        match self {
            Self::Replay => match queue.replay_copy(topic, copy).await {
                Err(Error::Decode(_)) => Ok(false),
                replayed => Ok(replayed?.requeued().is_some()),
            },
            Self::Discard if copy.damage.is_some() => queue.remove_copy(topic, Remove::new(copy.id)).await,
            Self::Discard => {
                queue.remove_copy(topic, Remove::new(copy.id.clone()).with_version(copy.version())).await
            }
        }
    }
}

impl IntoFuture for SweepBuilder {
    type Output = Result<Swept>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

impl fmt::Debug for SweepBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SweepBuilder")
            .field("topic", &self.topic)
            .field("operation", &self.operation)
            .finish_non_exhaustive()
    }
}
