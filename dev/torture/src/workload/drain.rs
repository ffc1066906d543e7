//! The end of a run: waiting until the queue is empty, and writing down what is left.

use std::time::Duration;

use dq_core::{Page, PageRequest, Result};
use tokio::time::{Instant, sleep};

use super::Producer;
use super::producer::SERIES;
use crate::history::{Call, Event, GroupId, Topic};

const BETWEEN_LOOKS: Duration = Duration::from_millis(200);

impl Producer {
    /// Ends the series and the pauses, waits until nothing is live and no group remains, and writes down what is left.
    pub(crate) async fn drain(&self, patience: Duration) -> Result<()> {
        let (queue, deadline) = (&self.queue, Instant::now() + patience);
        for (topic, id) in SERIES {
            self.cancel(topic, id).await;
        }
        for topic in Topic::ALL {
            self.end_pauses(topic).await?;
        }
        for topic in Topic::ALL {
            let typed = topic.typed();
            while !queue.list(&typed, &PageRequest::first(20)).await?.items.is_empty()
                && Instant::now() < deadline
            {
                sleep(BETWEEN_LOOKS).await;
            }
            // All of them, since the checker counts a message that is not listed as lost.
            for message in every(async |page| queue.list(&typed, page).await).await? {
                self.journal.write(Event::Left { topic, id: message.id().to_string(), parked: false });
            }
            for copy in every(async |page| queue.parked(&typed, page).await).await? {
                self.journal.write(Event::Left { topic, id: copy.key.to_string(), parked: true });
            }
            for (group, _) in self.groups(topic).await? {
                queue.limit(&typed).group(group).clear().await?;
            }
            while !self.groups(topic).await?.is_empty() && Instant::now() < deadline {
                sleep(BETWEEN_LOOKS).await;
            }
            for (group, _) in self.groups(topic).await? {
                self.journal.write(Event::Left { topic, id: format!("group {group}"), parked: false });
            }
        }
        Ok(())
    }

    /// Only what is paused is resumed, since a resume would also wake a group that was stranded.
    async fn end_pauses(&self, topic: Topic) -> Result<()> {
        if self.queue.stats(&topic.typed()).await?.paused {
            self.steer(topic, Call::Resume(None), self.queue.resume(&topic.typed())).await;
        }
        // An override of the totals would make a long backlog outlast any patience.
        if self.mix.groups.is_some() && self.queue.limits(&topic.typed()).await?.overridden {
            self.steer(topic, Call::Override(None), self.queue.limit(&topic.typed()).clear()).await;
        }
        for (group, _) in self.groups(topic).await?.into_iter().filter(|&(_, is_paused)| is_paused) {
            self.resume_group(topic, group).await;
        }
        Ok(())
    }

    /// Each group that is listed, and whether it is paused.
    async fn groups(&self, topic: Topic) -> Result<Vec<(GroupId, bool)>> {
        if self.mix.groups.is_none() {
            return Ok(Vec::new());
        }
        let groups = every(async |page| self.queue.groups(&topic.typed(), page).await).await?;
        Ok(groups
            .iter()
            .map(|one| (one.group.as_str().parse().expect("a group is a number"), one.paused))
            .collect())
    }
}

async fn every<T>(read: impl AsyncFn(&PageRequest) -> Result<Page<T>>) -> Result<Vec<T>> {
    let (mut request, mut items) = (PageRequest::first(500), Vec::new());
    loop {
        let page = read(&request).await?;
        items.extend(page.items);
        request.after = page.next;
        if request.after.is_none() {
            return Ok(items);
        }
    }
}
