//! Sending each claimed message on its way: to a handler here, to another node, or straight back.

use std::sync::Arc;

use futures::future::join_all;
use tokio::time::Instant;

use super::everywhere::{Original, fan_out, forward_copy};
use super::job::{Admitted, Job, RoundShare};
use super::peers;
use super::place::Placer;
use super::quarantine::isolate;
use super::run;
use super::slots::Held;
use super::station::Station;
use crate::LoadBalancer;
use crate::message::wire::{self, Unreadable};
use crate::message::{Envelope, Model};
use crate::policy::{Admission, Ending, admit};
use crate::store::{Record, Timestamp, Token};

/// What one claim brought.
pub(super) struct Haul<'a> {
    pub records: Vec<Record>,
    pub token: Token,
    pub sent: Instant,
    pub now: Timestamp,
    pub round: Option<&'a RoundShare>,
}

pub(super) struct Dispatcher {
    pub station: Arc<Station>,
    placer: Placer,
    /// How many more deliveries the route may start.
    pub quota: usize,
}

/// What the poller learns from a dispatch.
pub(super) struct Dispatched {
    /// The earliest due time of the messages that any worker could have claimed.
    pub oldest: Option<Timestamp>,
    /// It passed some on, to other nodes or to a later time.
    pub handed_off: bool,
    /// It stored further messages that are due now.
    pub stored_more: bool,
}

/// The jobs of one claim that cannot simply be started.
#[derive(Default)]
struct Detours {
    to_place: Vec<Box<Job>>,
    to_fan_out: Vec<Original>,
    copies_of_others: Vec<Box<Job>>,
    suspects: Vec<Admitted>,
}

impl Dispatcher {
    pub(super) fn new(
        station: Arc<Station>,
        balancer: Option<Box<dyn LoadBalancer>>,
        quota: Option<usize>,
    ) -> Self {
        Self { placer: Placer::new(station.clone(), balancer), station, quota: quota.unwrap_or(usize::MAX) }
    }

    /// Whether the route starts no more deliveries.
    pub(super) fn is_over(&self) -> bool {
        self.quota == 0 || self.station.shared.stopping.is_cancelled()
    }

    pub(super) async fn dispatch(&mut self, mut haul: Haul<'_>) -> Dispatched {
        let mut detours = Detours::default();
        let is_over = self.is_over();
        let mut oldest = None;
        for record in std::mem::take(&mut haul.records) {
            let (job, admission) = self.open(&record, &haul);
            if !job.progress.handed_off {
                oldest = Some(job.due.min(oldest.unwrap_or(job.due)));
            }
            let failure = match if is_over { Admission::Refused(Ending::HandedBack) } else { admission } {
                Admission::Refused(ending) => {
                    job.settle(ending, None);
                    continue;
                }
                Admission::FinalHandler(failure) => Some(Box::new(failure)),
                Admission::Handler => None,
            };
            if let Some(admitted) = self.sort((job, failure), record, &mut detours) {
                self.start(admitted, haul.round);
            }
        }
        let mut ready = Vec::new();
        let fanned_out = !detours.to_fan_out.is_empty();
        if fanned_out || !detours.copies_of_others.is_empty() {
            let nodes = peers::whole_view(&self.station).await;
            for copy in detours.copies_of_others {
                forward_copy(copy, nodes.as_deref());
            }
            let fan_outs = detours.to_fan_out.into_iter().map(|original| fan_out(original, nodes.as_deref()));
            ready.extend(join_all(fan_outs).await.into_iter().flatten());
        }
        let mut handed_off = false;
        if let placed @ 1.. = detours.to_place.len() {
            let here = self.placer.place(detours.to_place).await;
            handed_off = here.len() < placed;
            ready.extend(here);
        }
        for job in ready {
            self.start_unless_stopping((job, None), haul.round);
        }
        if let Some(suspect) = isolate(detours.suspects).await {
            self.start_unless_stopping(suspect, haul.round);
        }
        Dispatched { oldest, handed_off, stored_more: fanned_out }
    }

    fn open(&self, record: &Record, haul: &Haul<'_>) -> (Box<Job>, Admission) {
        let station = &self.station;
        let (envelope, mut progress) = wire::open(record, station.queue().0.max_payload);
        let lost_a_holder = record.claims > 1 || progress.predecessor.is_some();
        progress.count_vanished(record.claims.saturating_sub(1));
        let (envelope, admission) = match envelope {
            Ok(envelope) => (envelope, admit(&progress, &station.config.policy)),
            Err(Unreadable::Damaged(error)) => {
                (Envelope::default(), Admission::Refused(Ending::Damaged(error)))
            }
            Err(Unreadable::NotHere(error)) => {
                (Envelope::default(), Admission::Refused(Ending::Undecodable(error)))
            }
        };
        let is_series = matches!(envelope.model, Model::Recurring(_)) && !progress.detached;
        let leased =
            station.leases.add(record.id.clone(), haul.token, haul.sent, station.config.lease, is_series);
        let job = Box::new(Job {
            held: Held::message(station),
            leased,
            envelope,
            progress,
            body_len: record.body.len(),
            due: record.due,
            claimed_at: haul.now,
            lost_a_holder,
            quarantine: None,
        });
        (job, admission)
    }

    /// Gives the job back if it can start at once.
    fn sort(&self, (job, failure): Admitted, record: Record, detours: &mut Detours) -> Option<Admitted> {
        let (station, progress) = (&self.station, &job.progress);
        let is_everywhere = job.envelope.model == Model::Everywhere && !progress.detached;
        let may_move = !progress.handed_off && !is_everywhere && failure.is_none() && !job.lost_a_holder;
        let just_failed_here =
            progress.failed_on.as_ref() == Some(station.node()) && !station.shared.config.standalone;
        if is_everywhere && progress.pinned.as_ref().is_some_and(|node| node != station.node()) {
            detours.copies_of_others.push(job);
        } else if progress.is_suspect() && !(is_everywhere && progress.pinned.is_none()) {
            detours.suspects.push((job, failure));
        } else if is_everywhere && progress.pinned.is_none() && failure.is_none() {
            detours.to_fan_out.push(Original { job, stamp: record.stamp, body: record.body });
        } else if may_move && (self.placer.has_balancer() || just_failed_here) {
            detours.to_place.push(job);
        } else {
            return Some((job, failure));
        }
        None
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
}
