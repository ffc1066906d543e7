//! Keeping a message that may be killing its process from taking others with it.
//!
//! A message whose holder has vanished twice is a *suspect*. Most are innocent, and were only running beside the cause.
//!
//! **Invariant:** while a suspect runs alone, the others that this worker has claimed are not leased, so a crash does
//! not count against them. They are assigned to a name that only this route collects from, whatever its scheduler.
//!
//! | what happens | running | assigned |
//! | --- | --- | --- |
//! | a claim brings suspects A, B and P | | |
//! | the store confirms the assignments, and only then A starts | A | B, P |
//! | A is settled, and one is collected | B | P |
//! | B is settled, and P kills the process. Its count rises to three, and no other does | P | |
//!
//! Assignments end, so the route claims them all back shortly before. It then gives them back for any worker to take,
//! or, where they would wait for the next tick, assigns them again. A crash during those two calls does count.
//!
//! Once a few have ended without a crash, as many run together as have ended, so hundreds regain their pace in a few
//! rounds. One that has been in a third crash, or can afford no more, still runs alone.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;
use tokio::time::Instant;

use crate::policy::{Effect, Ending, Policy, may_share_a_crash};
use crate::worker::inbox::Inbox;
use crate::worker::settle::Job;
use crate::worker::slots::{Expectation, Slots};
use crate::{Error, Failure, NodeId, TopicName};

/// This many suspects must have run alone without a crash before any run together.
const CLEARED_ALONE: usize = 3;

/// A suspect, with the failure to tell if it is for the final handler.
type Suspect = (Job, Option<Box<Failure>>);

/// The suspects that are running in a worker, on any route.
#[derive(Default)]
pub(in crate::worker) struct Quarantine {
    occupancy: Mutex<Occupancy>,
    left: Notify,
}

#[derive(Default)]
struct Occupancy {
    running: usize,
    /// The one that is running must be alone.
    is_exclusive: bool,
    /// How many have ended without a crash.
    cleared: usize,
}

impl Occupancy {
    /// How many more may start, if they may share or if they must be alone.
    fn room(&self, may_share: bool) -> usize {
        let most =
            if may_share && !self.is_exclusive && self.cleared >= CLEARED_ALONE { self.cleared } else { 1 };
        most.saturating_sub(self.running)
    }
}

/// A running suspect's place in the quarantine.
struct Place(Arc<Quarantine>);

impl Quarantine {
    fn enter(self: &Arc<Self>, may_share: bool) -> Option<Place> {
        let mut occupancy = self.occupancy.lock();
        (occupancy.room(may_share) > 0).then(|| {
            occupancy.running += 1;
            occupancy.is_exclusive = !may_share;
            Place(self.clone())
        })
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut occupancy = self.0.occupancy.lock();
        *occupancy =
            Occupancy { running: occupancy.running - 1, is_exclusive: false, cleared: occupancy.cleared + 1 };
        self.0.left.notify_waiters();
    }
}

/// The suspects of one route that wait for the quarantine.
pub(in crate::worker) struct Suspects {
    quarantine: Arc<Quarantine>,
    topic: TopicName,
    /// Whom they are assigned to, and for how long.
    assignee: NodeId,
    assignment: Duration,
    policy: Policy,
    waiting: Mutex<Option<Waiting>>,
    slots: Arc<Slots>,
    inbox: Arc<Inbox>,
}

struct Waiting {
    /// Assignments that are not confirmed yet. Nothing is collected meanwhile, since it might miss them.
    unconfirmed: usize,
    /// When all must be collected and assigned again, before the first assignment ends.
    renew_at: Instant,
    /// The last to be turned away must run alone.
    needs_to_be_alone: bool,
    _expected: Expectation,
}

/// What the fetch stage should claim of a route's waiting suspects.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::worker) enum Collect {
    /// Nothing, until a suspect [leaves](Suspects::one_left) the quarantine or until this time.
    Later(Option<Instant>),
    /// Up to this many, to run.
    ToRun(usize),
    /// All, since their assignments are about to end.
    All,
}

impl Suspects {
    pub(in crate::worker) fn new(
        quarantine: Arc<Quarantine>,
        (topic, node): (TopicName, &NodeId),
        (policy, lease): (Policy, Duration),
        slots: Arc<Slots>,
        inbox: Arc<Inbox>,
    ) -> Arc<Self> {
        let assignee = NodeId::trusted(&format!("{node}#q"));
        let assignment = lease.max(Duration::from_secs(1));
        Arc::new(Self {
            quarantine,
            topic,
            assignee,
            assignment,
            policy,
            waiting: Mutex::default(),
            slots,
            inbox,
        })
    }

    pub(in crate::worker) fn assignee(&self) -> &NodeId {
        &self.assignee
    }

    pub(in crate::worker) fn are_waiting(&self) -> bool {
        self.waiting.lock().is_some()
    }

    /// Ends when a suspect of any route has been settled.
    pub(in crate::worker) fn one_left(&self) -> Notified<'_> {
        self.quarantine.left.notified()
    }

    pub(in crate::worker) fn to_collect(&self, free_slots: usize) -> Collect {
        let waiting = self.waiting.lock();
        let Some(waiting) = waiting.as_ref().filter(|waiting| waiting.unconfirmed == 0) else {
            return Collect::Later(None);
        };
        match self.quarantine.occupancy.lock().room(!waiting.needs_to_be_alone).min(free_slots) {
            _ if waiting.renew_at <= Instant::now() => Collect::All,
            0 => Collect::Later(Some(waiting.renew_at)),
            room => Collect::ToRun(room),
        }
    }

    /// Whether every assignment that was begun has been answered.
    pub(in crate::worker) fn are_all_assigned(&self) -> bool {
        self.waiting.lock().as_ref().is_none_or(|waiting| waiting.unconfirmed == 0)
    }

    /// Notes that all were collected, and are about to be assigned again.
    pub(in crate::worker) fn note_renewal(&self) {
        self.waiting.lock().iter_mut().for_each(|waiting| waiting.renew_at = self.renewal_time());
    }

    fn renewal_time(&self) -> Instant {
        Instant::now() + self.assignment * 2 / 3
    }

    pub(in crate::worker) fn note_none_left(&self) {
        *self.waiting.lock() = None;
    }

    /// Assigns the suspects that the quarantine has no room for. Once the store has answered, gives the others.
    pub(super) fn isolate(
        self: &Arc<Self>,
        mut suspects: Vec<Suspect>,
    ) -> impl Future<Output = Vec<Suspect>> + use<> {
        // The cause of a crash has been in every one, so the others go first.
        suspects.sort_by_key(|(job, _)| job.progress.vanished);
        let (mut admitted, mut assignments, mut needs_to_be_alone) = (Vec::new(), Vec::new(), false);
        for (mut job, failure) in suspects {
            let may_share = may_share_a_crash(&job.progress, &self.policy);
            if let Some(place) = job.has_slot().then(|| self.quarantine.enter(may_share)).flatten() {
                job.keep_until_settled(place);
                admitted.push((job, failure));
            } else {
                needs_to_be_alone = !may_share;
                assignments.push(job.assign(self.assignee.clone(), self.assignment, Effect::Deferred));
            }
        }
        let count = assignments.len();
        if count > 0 {
            self.note_assigning(count, needs_to_be_alone);
        } else if let Some(waiting) = self.waiting.lock().as_mut() {
            waiting.needs_to_be_alone = false;
        }
        let suspects = self.clone();
        async move {
            let answers = join_all(assignments).await;
            if answers.iter().any(|answer| matches!(answer, Ok(Err(Error::Store(_))))) {
                // Some may still be leased, and a crash would count against them.
                admitted.drain(..).for_each(|(job, _)| job.settle(Ending::HandedBack));
            }
            if let Some(waiting) = suspects.waiting.lock().as_mut() {
                waiting.unconfirmed -= count;
            }
            suspects.inbox.wake();
            admitted
        }
    }

    fn note_assigning(&self, count: usize, needs_to_be_alone: bool) {
        let mut waiting = self.waiting.lock();
        let waiting = waiting.get_or_insert_with(|| {
            tracing::warn!(
                topic = %self.topic,
                messages = count,
                "messages whose worker has vanished twice are waiting to run apart, since one may be killing its process"
            );
            Waiting { unconfirmed: 0, renew_at: self.renewal_time(), needs_to_be_alone, _expected: self.slots.expect() }
        });
        waiting.unconfirmed += count;
        waiting.needs_to_be_alone = needs_to_be_alone;
    }
}
