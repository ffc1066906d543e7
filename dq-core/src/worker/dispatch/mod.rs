//! Deciding what each claimed message is for, and sending it there.
//!
//! Nothing here makes the fetch stage wait. A job that needs a call to the store before it can start does that in
//! another task, and keeps its slot meanwhile.

mod quarantine;

use std::sync::Arc;

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

pub(super) use self::quarantine::{Collect, Quarantine, Suspects};
use super::cluster::{Broadcaster, Membership, Placer};
use super::execute::{Executor, Gatherer};
use super::settle::Job;
use crate::Failure;
use crate::message::Model;
use crate::policy::{Admission, Ending, Policy, admit};
use crate::wire::Unreadable;

pub(super) struct Dispatcher {
    policy: Policy,
    membership: Arc<Membership>,
    has_balancer: bool,
    suspects: Arc<Suspects>,
    starter: Starter,
    cluster: mpsc::UnboundedSender<ClusterJobs>,
}

/// Where a job goes next.
enum Destination {
    /// The handler, or the final handler if there is a failure to tell.
    Handler(Option<Box<Failure>>),
    /// The same, when the quarantine has room.
    Quarantine(Option<Box<Failure>>),
    Balancer,
    EveryNode,
    Store(Ending),
}

/// The jobs of one claim that may belong on other nodes.
#[derive(Default)]
struct ClusterJobs {
    to_place: Vec<Job>,
    to_spread: Vec<Job>,
}

/// Starts jobs that have had to wait, unless the worker began to stop or their lease ran out meanwhile.
#[derive(Clone)]
struct Starter {
    executor: Arc<Executor>,
    /// On a route with a batch handler, every job goes through it.
    gatherer: Option<Gatherer>,
    stopping: CancellationToken,
}

impl Starter {
    fn start(&self, job: Job, failure: Option<Box<Failure>>) {
        if self.stopping.is_cancelled() || job.is_lease_lost() {
            job.settle(Ending::HandedBack)
        } else {
            self.start_alone(job, failure)
        }
    }

    fn start_alone(&self, job: Job, failure: Option<Box<Failure>>) {
        match &self.gatherer {
            Some(gatherer) => gatherer.start_alone(job, failure),
            None => self.executor.start(job, failure),
        }
    }

    fn start_all(&self, jobs: Vec<Job>) {
        match &self.gatherer {
            Some(gatherer) => gatherer.add(jobs),
            None => jobs.into_iter().for_each(|job| self.start(job, None)),
        }
    }
}

impl Dispatcher {
    /// Also gives the task that takes jobs through the cluster stage, which ends after the dispatcher.
    pub(super) fn new(
        policy: Policy,
        (membership, mut placer, broadcaster): (Arc<Membership>, Placer, Broadcaster),
        suspects: Arc<Suspects>,
        (executor, gatherer): (Arc<Executor>, Option<Gatherer>),
        stopping: CancellationToken,
    ) -> (Self, impl Future<Output = ()> + use<>) {
        let (starter, has_balancer) = (Starter { executor, gatherer, stopping }, placer.has_balancer());
        // The slots bound what it holds.
        let (cluster, mut waiting) = mpsc::unbounded_channel();
        let dispatcher =
            Self { policy, membership, has_balancer, suspects, starter: starter.clone(), cluster };
        let task = async move {
            while let Some(ClusterJobs { to_place, to_spread }) = waiting.recv().await {
                starter.start_all(placer.place(to_place).await);
                starter.start_all(broadcaster.spread(to_spread).await);
            }
        };
        (dispatcher, task)
    }

    pub(super) fn dispatch(&self, jobs: Vec<Job>) {
        if self.starter.stopping.is_cancelled() {
            return hand_back(jobs);
        }
        let (mut for_cluster, mut suspects, mut to_gather) = (ClusterJobs::default(), Vec::new(), Vec::new());
        for mut job in jobs {
            match self.destination(&mut job) {
                Destination::Handler(None) if self.starter.gatherer.is_some() => to_gather.push(job),
                Destination::Handler(failure) => self.starter.start_alone(job, failure),
                Destination::Quarantine(failure) => suspects.push((job, failure)),
                Destination::Balancer => for_cluster.to_place.push(job),
                Destination::EveryNode => for_cluster.to_spread.push(job),
                Destination::Store(ending) => job.settle(ending),
            }
        }
        self.starter.start_all(to_gather);
        if !(for_cluster.to_place.is_empty() && for_cluster.to_spread.is_empty()) {
            // This fails only while the runtime shuts down.
            let _ = self.cluster.send(for_cluster);
        }
        if !suspects.is_empty() {
            let (admitted, starter) = (self.suspects.isolate(suspects), self.starter.clone());
            tokio::spawn(async move {
                admitted.await.into_iter().for_each(|(job, failure)| starter.start(job, failure))
            });
        }
    }

    /// Whether some of `jobs` are likely to go to other nodes.
    pub(super) fn may_hand_off(&self, jobs: &[Job]) -> bool {
        self.has_balancer
            && self.membership.may_have_peers()
            && jobs.iter().any(|job| !job.progress.handed_off)
    }

    fn destination(&self, job: &mut Job) -> Destination {
        let failure =
            match (job.unreadable.take().map(|problem| *problem), admit(&job.progress, &self.policy)) {
                (Some(Unreadable::Damaged(error)), _) => return Destination::Store(Ending::Damaged(error)),
                (Some(Unreadable::NotHere(error)), _) => {
                    return Destination::Store(Ending::Undecodable(error));
                }
                (None, Admission::Refused(ending)) => return Destination::Store(ending),
                (None, Admission::FinalHandler(failure)) => Some(Box::new(failure)),
                (None, Admission::Handler) if job.has_expired_by(job.claimed_at) => {
                    return Destination::Store(Ending::Expired);
                }
                (None, Admission::Handler) => None,
            };
        let (progress, local) = (&job.progress, self.membership.local().id());
        let is_everywhere = job.envelope.model == Model::Everywhere && !progress.detached;
        let is_original = is_everywhere && progress.pinned.is_none();
        let is_anothers_copy = is_everywhere && progress.pinned.as_ref().is_some_and(|node| node != local);
        let may_move = !progress.handed_off && !is_everywhere && failure.is_none() && !job.lost_a_holder;
        let just_failed_here = progress.failed_on.as_ref() == Some(local) && !self.membership.is_standalone();
        if progress.is_suspect() && !is_original && !is_anothers_copy {
            Destination::Quarantine(failure)
        } else if !job.has_slot() {
            Destination::Store(Ending::HandedBack)
        } else if is_anothers_copy || (is_original && failure.is_none()) {
            Destination::EveryNode
        } else if may_move && (self.has_balancer || just_failed_here) {
            Destination::Balancer
        } else {
            Destination::Handler(failure)
        }
    }
}

/// Gives jobs back unstarted.
pub(super) fn hand_back(jobs: Vec<Job>) {
    jobs.into_iter().for_each(|job| job.settle(Ending::HandedBack));
}
