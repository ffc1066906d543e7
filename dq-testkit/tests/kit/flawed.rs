//! The memory store behind a wrapper that adds one bug in groups and limits.
//!
//! Without a bug it is right, but takes freedoms that the memory store does not: the groups take their turns in another
//! order, and its next times are too early.

use std::collections::BTreeMap;
use std::time::Duration;

use dq_core::store::*;
use dq_memory::MemoryStore;
use futures::StreamExt;
use parking_lot::Mutex;

use crate::broken_groups::Bug;

pub(crate) struct Flawed {
    inner: MemoryStore,
    bug: Option<Bug>,
    /// What it was told, and claims to obey.
    declared: Mutex<BTreeMap<TopicName, Limits>>,
}

impl Flawed {
    pub(crate) fn new(bug: Option<Bug>) -> Self {
        Self { inner: MemoryStore::new(), bug, declared: Mutex::default() }
    }

    fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }

    async fn states(&self, topic: &TopicName) -> Vec<GroupState> {
        self.inner.groups(topic, &PageRequest::first(MAX_BATCH)).await.unwrap().value.items
    }

    async fn is_running(&self, topic: &TopicName, group: &Group) -> bool {
        self.states(topic).await.iter().any(|state| state.group == *group && state.running > 0)
    }

    async fn update(&self, topic: &TopicName, update: LimitsUpdate) -> StoredLimits {
        self.inner.limits(topic, &update).await.unwrap().value
    }

    /// Frees the permit of a record that is about to go, by making it wait. That hides that it was running.
    async fn free_permit(&self, topic: &TopicName, id: &Id) -> bool {
        let Timed { now, value, .. } = self.inner.get(topic, Shelf::Live, id).await.unwrap();
        let Some((record, token)) =
            value.and_then(|one| one.grouping.as_ref().and(one.token()).map(|token| (one, token)))
        else {
            return false;
        };
        let wait = Action::Wait { due: When::At(record.due), state: record.state.clone() };
        self.inner.settle(topic, &[Settlement::new(id.clone(), token, wait)]).await.unwrap();
        record.is_running(now)
    }

    /// Pauses, for one claim, the groups that it is not to serve.
    async fn claim_without(&self, topic: &TopicName, claim: &Claim, groups: &[GroupState]) -> Reply<Claimed> {
        let groups = groups.iter().filter(|one| !one.paused && one.throttled_until.is_none());
        for state in groups.clone() {
            self.update(topic, LimitsUpdate::Pause(state.group.clone())).await;
        }
        let reply = self.inner.claim(topic, claim).await;
        for state in groups {
            self.update(topic, LimitsUpdate::Resume(state.group.clone())).await;
        }
        reply
    }

    async fn drop_pauses(&self, topic: &TopicName) {
        for state in self.states(topic).await.into_iter().filter(|_| self.has(Bug::DropsAnEmptyGroupsPause)) {
            if state.paused && state.head_due.is_none() && state.running == 0 {
                self.update(topic, LimitsUpdate::Resume(state.group)).await;
            }
        }
    }

    /// A group that is paused and resumed goes behind those that are ready.
    async fn reverse_turns(&self, topic: &TopicName) {
        for state in
            self.states(topic).await.iter().rev().filter(|one| !one.paused && one.throttled_until.is_none())
        {
            self.update(topic, LimitsUpdate::Pause(state.group.clone())).await;
            self.update(topic, LimitsUpdate::Resume(state.group.clone())).await;
        }
    }
}

#[async_trait]
impl Store for Flawed {
    async fn put(&self, topic: &TopicName, puts: &[Put]) -> Reply<Vec<PutResult>> {
        let (mut puts, mut freed) = (puts.to_vec(), Vec::new());
        for put in &mut puts {
            let old = self.inner.get(topic, Shelf::Live, &put.id).await?;
            let replaces =
                put.condition == Condition::Always && old.value.is_some_and(|old| old.stamp != put.stamp);
            freed.push(
                self.has(Bug::FreesAPermitOnAReplacement)
                    && replaces
                    && self.free_permit(topic, &put.id).await,
            );
            let Some(grouping) = &mut put.grouping else { continue };
            match (self.bug, grouping.group.clone()) {
                (Some(Bug::IgnoresPriorities), group) => {
                    put.grouping = Grouping::new(group, Priority::Normal)
                }
                (Some(Bug::LosesTheOldPlace), _) => grouping.place = None,
                (Some(Bug::OrdersTiesById), _) => {
                    let sequence = put
                        .id
                        .as_str()
                        .bytes()
                        .chain([0; 2])
                        .take(2)
                        .fold(0, |all, byte| all << 8 | u64::from(byte));
                    grouping.place.get_or_insert(Place::new(put.due.resolve(old.now), sequence));
                }
                (Some(Bug::RemembersEveryGroup), group @ Some(_)) => {
                    self.update(topic, LimitsUpdate::Override(group, Override::new(Some(1000), None))).await;
                }
                (Some(Bug::StrandsAPutBehindAPermit), Some(group))
                    if self.is_running(topic, &group).await =>
                {
                    self.update(topic, LimitsUpdate::Pause(group)).await;
                }
                _ => {}
            }
        }
        let mut reply = self.inner.put(topic, &puts).await?;
        for (result, freed) in reply.value.iter_mut().zip(freed) {
            if let PutResult::Replaced { was_running, .. } = result {
                *was_running |= freed;
            }
        }
        Ok(reply)
    }

    async fn claim(&self, topic: &TopicName, claim: &Claim) -> Reply<Claimed> {
        if self.bug.is_none() && claim.limit > 0 {
            self.reverse_turns(topic).await;
        }
        let mut states = self.states(topic).await;
        states.sort_by_key(|state| state.head_due.unwrap_or(Timestamp::MAX));
        let can_fill_it = states.first().is_some_and(|oldest| oldest.due.get() >= claim.limit as u64);
        let mut reply = match self.has(Bug::ServesTheOldestGroupFirst) && can_fill_it {
            true => self.claim_without(topic, claim, &states[1..]).await?,
            false => self.inner.claim(topic, claim).await?,
        };
        let (now, next) = (reply.now, &mut reply.value.next);
        if self.has(Bug::PollsABlockedLine) && states.iter().any(|state| state.due.get() > 0) {
            *next = Some(now);
        } else if self.bug.is_none() && !states.is_empty() {
            *next = next.map(|next| next.min((now + Duration::from_mins(40)).round_up()));
        }
        Ok(reply)
    }

    async fn settle(&self, topic: &TopicName, all: &[Settlement]) -> Reply<Vec<Settled>> {
        let mut all = all.to_vec();
        for terms in all.iter_mut().filter_map(|one| one.terms.as_mut()) {
            match self.bug {
                Some(Bug::IgnoresRefunds) => terms.refund = None,
                Some(Bug::IgnoresThrottles) => terms.throttle = None,
                Some(Bug::KeepsEveryPlace) => terms.is_same_delivery = true,
                Some(Bug::LosesThePlaceOfARetry) => terms.is_same_delivery = false,
                _ => {}
            }
        }
        let reply = self.inner.settle(topic, &all).await?;
        if self.has(Bug::FreesAPermitTwice) && reply.value.contains(&Settled::Stale) {
            // To a claim, one permit fewer is the same as room for one more.
            let most = self.update(topic, LimitsUpdate::Read(None)).await.effective().total_concurrency;
            self.update(topic, LimitsUpdate::Override(None, Override::new(most.map(|most| most + 1), None)))
                .await;
        }
        self.drop_pauses(topic).await;
        Ok(reply)
    }

    async fn remove(&self, topic: &TopicName, shelf: Shelf, all: &[Remove]) -> Reply<Vec<Removed>> {
        let mut freed = Vec::new();
        for remove in all {
            let frees =
                self.has(Bug::FreesAPermitOnACancel) && shelf == Shelf::Live && remove.version.is_none();
            freed.push(frees && self.free_permit(topic, &remove.id).await);
        }
        let mut reply = self.inner.remove(topic, shelf, all).await?;
        for (result, freed) in reply.value.iter_mut().zip(freed) {
            if let Removed::Deleted { was_running } = result {
                *was_running |= freed;
            }
        }
        self.drop_pauses(topic).await;
        Ok(reply)
    }

    async fn limits(&self, topic: &TopicName, update: &LimitsUpdate) -> Reply<StoredLimits> {
        let mut update = update.clone();
        if let LimitsUpdate::Declare(limits) = &mut update {
            self.declared.lock().insert(topic.clone(), limits.clone());
            // A limit that never binds still counts as declared.
            let (wide, fast) = (|_| 1_000_000, |_| dq_core::Rate::per_second(1_000_000));
            match self.bug {
                Some(Bug::IgnoresOrdered) if limits.ordered => {
                    (limits.ordered, limits.group_concurrency) = (false, Some(1_000_000));
                }
                Some(Bug::IgnoresTheGroupConcurrency) => {
                    limits.group_concurrency = limits.group_concurrency.map(wide)
                }
                Some(Bug::IgnoresTheGroupRate) => limits.group_rate = limits.group_rate.map(fast),
                Some(Bug::IgnoresTheTotalConcurrency) => {
                    limits.total_concurrency = limits.total_concurrency.map(wide)
                }
                Some(Bug::IgnoresTheTotalRate) => limits.total_rate = limits.total_rate.map(fast),
                _ => {}
            }
        }
        let mut reply = self.inner.limits(topic, &update).await?;
        reply.value.declared = self.declared.lock().get(topic).cloned().unwrap_or_default();
        Ok(reply)
    }

    async fn get(&self, topic: &TopicName, shelf: Shelf, id: &Id) -> Reply<Option<Record>> {
        self.inner.get(topic, shelf, id).await
    }

    async fn list(&self, topic: &TopicName, shelf: Shelf, page: &PageRequest) -> Reply<Page<Record>> {
        self.inner.list(topic, shelf, page).await
    }

    async fn stats(&self, topic: &TopicName, request: &StatsRequest) -> Reply<Stats> {
        self.inner.stats(topic, request).await
    }

    async fn topics(&self, page: &PageRequest) -> Reply<Page<TopicName>> {
        self.inner.topics(page).await
    }

    async fn set_paused(&self, topic: &TopicName, paused: bool) -> Reply<()> {
        self.inner.set_paused(topic, paused).await
    }

    async fn nodes(&self, topic: &TopicName, update: &NodeUpdate) -> Reply<Vec<NodeEntry>> {
        self.inner.nodes(topic, update).await
    }

    async fn groups(&self, topic: &TopicName, page: &PageRequest) -> Reply<Page<GroupState>> {
        self.inner.groups(topic, page).await
    }

    async fn group(&self, topic: &TopicName, group: &Group) -> Reply<Option<GroupState>> {
        self.inner.group(topic, group).await
    }

    async fn lines(
        &self,
        topic: &TopicName,
        group: Option<&Group>,
        page: &PageRequest,
    ) -> Reply<Page<Record>> {
        self.inner.lines(topic, group, page).await
    }

    fn watch(&self, topic: &TopicName) -> BoxStream<'static, Hint> {
        let is_silent = self.has(Bug::HintsNoTimes);
        self.inner
            .watch(topic)
            .filter(move |hint| std::future::ready(!(is_silent && matches!(hint, Hint::Due(_)))))
            .boxed()
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::default().with_hints().with_tokio_clock().with_groups()
    }
}
