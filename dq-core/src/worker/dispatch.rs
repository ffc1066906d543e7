//! Sending each claimed message on its way: to a handler here, to another node, or straight back.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::job::{Job, RoundShare};
use super::outlook::Known;
use super::peers::{self, Freshness};
use super::run;
use super::slots::Held;
use super::station::Station;
use crate::message::wire::{self, Unreadable, encode_state};
use crate::message::{Model, Progress};
use crate::policy::{Admission, Ending, admit};
use crate::store::{Bytes, Condition, Put, Record, Stamp, StoreError, Timestamp, Token, When};
use crate::{Cluster, Failure, Id, LoadBalancer, Node, NodeId, Pick, panics};

/// How long a broadcast waits when the node list cannot be read or its copies cannot be stored.
const AFTER_A_FAILED_FAN_OUT: Duration = Duration::from_secs(1);

/// What one claim brought.
pub(super) struct Haul<'a> {
    pub records: Vec<Record>,
    pub token: Token,
    pub sent: Instant,
    pub now: Timestamp,
    pub round: Option<&'a RoundShare>,
}

/// Lets a worker run only one message at a time that may be killing its process.
pub(super) struct Quarantine {
    room: Arc<Semaphore>,
    /// Those that are turned away come back one by one, rather than all be claimed and turned away again.
    next_visit: Mutex<Timestamp>,
}

impl Default for Quarantine {
    fn default() -> Self {
        Self { room: Arc::new(Semaphore::new(1)), next_visit: Mutex::default() }
    }
}

impl Quarantine {
    fn wait_for_a_visit(&self, now: Timestamp) -> Duration {
        let mut next_visit = self.next_visit.lock();
        *next_visit = (*next_visit).max(now) + Duration::from_millis(20);
        next_visit.since(now)
    }
}

pub(super) struct Dispatcher {
    pub station: Arc<Station>,
    balancer: Option<Box<dyn LoadBalancer>>,
    /// How many more deliveries the route may start.
    pub quota: usize,
}

type Admitted = (Box<Job>, Option<Box<Failure>>);

/// The jobs of one claim that cannot simply be started.
#[derive(Default)]
struct Detours {
    to_place: Vec<Job>,
    to_fan_out: Vec<(Job, Stamp, Bytes)>,
    copies_of_others: Vec<Job>,
    suspects: Vec<Admitted>,
}

impl Dispatcher {
    pub(super) fn new(
        station: Arc<Station>,
        balancer: Option<Box<dyn LoadBalancer>>,
        quota: Option<usize>,
    ) -> Self {
        Self { station, balancer, quota: quota.unwrap_or(usize::MAX) }
    }

    /// Says whether it stored further messages that are due now.
    pub(super) async fn dispatch(&mut self, mut haul: Haul<'_>) -> bool {
        let mut detours = Detours::default();
        let stopping = self.station.shared.stopping.is_cancelled();
        for record in std::mem::take(&mut haul.records) {
            self.sort(record, &haul, stopping, &mut detours);
        }
        let mut ready = Vec::new();
        let fanned_out = !detours.to_fan_out.is_empty();
        if fanned_out || !detours.copies_of_others.is_empty() {
            let nodes = peers::view(&self.station, Freshness::Now).await;
            for copy in detours.copies_of_others {
                forward_copy(copy, nodes.as_deref().ok());
            }
            let fan_outs =
                detours.to_fan_out.into_iter().map(|original| fan_out(original, nodes.as_deref().ok()));
            ready.extend(join_all(fan_outs).await.into_iter().flatten());
        }
        if !detours.to_place.is_empty() {
            ready.extend(self.place(detours.to_place).await);
        }
        for job in ready {
            self.start_unless_stopping((Box::new(job), None), haul.round);
        }
        if let Some(suspect) = isolate(detours.suspects, haul.now).await {
            self.start_unless_stopping(suspect, haul.round);
        }
        fanned_out
    }

    fn sort(&mut self, record: Record, haul: &Haul<'_>, stopping: bool, detours: &mut Detours) {
        let station = &self.station;
        let (envelope, mut progress) = wire::open(&record, station.queue().0.max_payload);
        let vanished_before = progress.vanished;
        progress.count_vanished(record.claims.saturating_sub(1));
        let problem = envelope.as_ref().err().cloned();
        let envelope = envelope.unwrap_or_default();
        let is_series = matches!(envelope.model, Model::Recurring(_)) && !progress.detached;
        let job = Box::new(Job {
            held: Held::message(station),
            leased: station.leases.add(record.id, haul.token, haul.sent, station.config.lease, is_series),
            envelope,
            progress,
            due: record.due,
            claimed_at: haul.now,
            quarantine: None,
        });
        let admission = match problem {
            _ if stopping => Admission::Refused(Ending::HandedBack),
            Some(Unreadable::Damaged(error)) => Admission::Refused(Ending::Damaged(error)),
            Some(Unreadable::NotHere(error)) => Admission::Refused(Ending::Undecodable(error)),
            None => admit(&job.progress, &station.config.policy),
        };
        let failure = match admission {
            Admission::Refused(ending) => return job.settle(ending, None),
            Admission::FinalHandler(failure) => Some(Box::new(failure)),
            Admission::Handler => None,
        };
        let progress = &job.progress;
        let is_everywhere = job.envelope.model == Model::Everywhere && !progress.detached;
        let may_move = !progress.handed_off
            && !is_everywhere
            && failure.is_none()
            && progress.vanished == vanished_before;
        let just_failed_here =
            progress.failed_on.as_ref() == Some(station.node()) && !station.shared.config.standalone;
        if is_everywhere && progress.pinned.as_ref().is_some_and(|node| node != station.node()) {
            detours.copies_of_others.push(*job);
        } else if progress.is_suspect() && !(is_everywhere && progress.pinned.is_none()) {
            detours.suspects.push((job, failure));
        } else if is_everywhere && progress.pinned.is_none() && failure.is_none() {
            detours.to_fan_out.push((*job, record.stamp, record.body));
        } else if may_move && (self.balancer.is_some() || just_failed_here) {
            detours.to_place.push(*job);
        } else {
            self.start((job, failure), haul.round);
        }
    }

    fn start(&mut self, (job, failure): Admitted, round: Option<&RoundShare>) {
        self.quota = self.quota.saturating_sub(1);
        run::spawn(job, failure, round.cloned());
    }

    fn start_unless_stopping(&mut self, admitted: Admitted, round: Option<&RoundShare>) {
        if self.station.shared.stopping.is_cancelled() {
            admitted.0.settle(Ending::HandedBack, None);
        } else {
            self.start(admitted, round);
        }
    }

    /// Hands off or defers the jobs that should not run here, and gives back the rest.
    async fn place(&mut self, jobs: Vec<Job>) -> Vec<Job> {
        let station = self.station.clone();
        let mut nodes = peers::view(&station, Freshness::Recent)
            .await
            .unwrap_or_else(|_| station.peers.last_view(&station));
        let mut here = Vec::new();
        for job in jobs {
            let node = match self.pick(&job, &nodes) {
                Ok(node) => node,
                Err(delay) => {
                    job.settle(Ending::Deferred(delay.max(Duration::from_millis(1))), None);
                    continue;
                }
            };
            nodes
                .iter_mut()
                .filter(|live| *live.id() == node)
                .for_each(|live| live.set_load(live.load().saturating_add(1)));
            if node == *station.node() {
                here.push(job);
            } else {
                station.peers.picked(&node);
                job.hand_off(node);
            }
        }
        here
    }

    /// A live node for the job, or how long to put it off. `nodes` includes the local one.
    fn pick(&mut self, job: &Job, nodes: &[Node]) -> Result<NodeId, Duration> {
        let station = &self.station;
        let local = nodes.iter().find(|node| node.id() == station.node()).unwrap_or(&station.origin.node);
        let others: Vec<_> = match &job.progress.failed_on {
            Some(failed) => nodes.iter().filter(|node| node.id() != failed).cloned().collect(),
            None => Vec::new(),
        };
        let eligible = if others.is_empty() { nodes } else { &others };
        let cluster = Cluster::new(local, eligible);
        let pick = self
            .balancer
            .as_mut()
            .map_or(Ok(Pick::Here), |balancer| panics::catch(|| balancer.pick(&job.candidate(), &cluster)));
        let wanted = match pick {
            Ok(Pick::Later(delay)) => return Err(delay),
            Ok(Pick::Node(node)) => node,
            Ok(Pick::Here) => station.node().clone(),
            Err(panic) => {
                tracing::error!(topic = %station.topic(), id = %job.id(), error = ?panic, "the balancer panicked");
                station.node().clone()
            }
        };
        let find = |id: &NodeId| eligible.iter().find(|node| node.id() == id);
        let by_chance = || eligible.get(station.queue().0.entropy.next() as usize % eligible.len().max(1));
        Ok(find(&wanted).or_else(|| find(station.node())).or_else(by_chance).unwrap_or(local).id().clone())
    }
}

/// Chooses at most one suspect to run. The others are given back first: if they were still held when it kills the
/// process, that would count against them too.
async fn isolate(suspects: Vec<Admitted>, now: Timestamp) -> Option<Admitted> {
    let mut chosen = None;
    let mut turned_away = Vec::new();
    for (mut job, failure) in suspects {
        let shared = job.station().shared.clone();
        job.quarantine = shared.quarantine.room.clone().try_acquire_owned().ok();
        if job.quarantine.is_some() {
            chosen = Some((job, failure));
        } else {
            turned_away.push(job.settle_and_wait(Ending::Deferred(shared.quarantine.wait_for_a_visit(now))));
        }
    }
    join_all(turned_away).await;
    chosen
}

fn forward_copy(copy: Job, nodes: Option<&[Node]>) {
    let Some(nodes) = nodes else { return copy.settle(Ending::Deferred(AFTER_A_FAILED_FAN_OUT), None) };
    match nodes.iter().find(|node| Some(node.id()) == copy.progress.pinned.as_ref()) {
        Some(node) => copy.hand_off(node.id().clone()),
        None => copy.settle(Ending::Orphaned, None),
    }
}

/// Stores a copy of an `everywhere` broadcast for each other node. The original becomes this node's copy.
async fn fan_out((mut job, stamp, body): (Job, Stamp, Bytes), nodes: Option<&[Node]>) -> Option<Job> {
    let station = job.station().clone();
    let others = nodes.unwrap_or_default().iter().map(Node::id).filter(|&node| node != station.node());
    let puts = others.map(|node| {
        // The same id for whoever fans out, so that a repeat after a crash adds no second copy.
        let id = Id::trusted(&format!("{:016x}#{node}", stamp.0));
        let copy =
            Progress { origin: Some(job.id().clone()), pinned: Some(node.clone()), ..Progress::default() };
        let put = Put::new(id, station.queue().0.entropy.stamp(), When::At(job.due), body.clone());
        put.with_state(encode_state(&copy)).with_condition(Condition::IfAbsent)
    });
    let store =
        |put: Put| async { station.queue().begin(station.topic(), Some(&put.id)).await?.put(put).await };
    let stored: Result<_, StoreError> = try_join_all(puts.map(store).collect::<Vec<_>>()).await;
    if nodes.is_none() || stored.is_err() {
        job.settle(Ending::Deferred(AFTER_A_FAILED_FAN_OUT), None);
        return None;
    }
    station.outlook.merge(Known::due_at(job.due));
    job.progress.pinned = Some(station.node().clone());
    Some(job)
}
