//! A claimed message on its way through a worker.

use std::convert::Infallible;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, mpsc};

use super::lease::{Hold, Leased};
use super::slots::Held;
use super::station::Station;
use crate::message::{Envelope, Model, Progress};
use crate::policy::{Case, Ending, Policy, Verdict, decide};
use crate::store::Timestamp;
use crate::{Candidate, Failure, Id, Meta};

/// A limited round ends when the last of these is dropped.
pub(super) type RoundShare = mpsc::Sender<Infallible>;

/// A job that may run, with the failure to tell if it is for the final handler.
pub(super) type Admitted = (Box<Job>, Option<Box<Failure>>);

pub(super) struct Job {
    pub held: Held,
    pub leased: Leased,
    pub envelope: Envelope,
    pub progress: Progress,
    /// The size of its body as stored.
    pub body_len: usize,
    pub due: Timestamp,
    pub claimed_at: Timestamp,
    /// Its last holder vanished, so it is late already.
    pub lost_a_holder: bool,
    /// Kept by a suspect until its settlement is confirmed.
    pub quarantine: Option<OwnedSemaphorePermit>,
}

impl Job {
    pub(super) fn station(&self) -> &Arc<Station> {
        self.held.station()
    }

    pub(super) fn hold(&self) -> &Arc<Hold> {
        self.leased.hold()
    }

    /// The id that users know it by.
    pub(super) fn id(&self) -> &Id {
        self.progress.origin.as_ref().unwrap_or(&self.hold().id)
    }

    pub(super) fn meta(&self) -> Meta {
        Meta {
            origin: self.station().origin.clone(),
            hold: Some(self.hold().clone()),
            id: self.id().clone(),
            headers: self.envelope.headers.clone(),
            due: self.due,
            planned: self.progress.planned.unwrap_or(self.due),
            started: self.station().now().max(self.claimed_at),
            attempt: self.progress.attempt(),
            renewals: self.progress.renewals,
            segment: self.envelope.model.segment(self.progress.segment),
        }
    }

    pub(super) fn candidate(&self) -> Candidate<'_> {
        let mut candidate = Candidate::new(self.station().topic().as_str(), self.id().as_str())
            .with_headers(&self.envelope.headers)
            .with_bytes(&self.envelope.payload)
            .with_due(self.due)
            .with_attempt(self.progress.attempt());
        candidate.segment = self.envelope.model.segment(self.progress.segment);
        candidate
    }

    pub(super) fn decide(&self, model: &Model, ending: Ending) -> Verdict {
        let station = self.station();
        let policy: &Policy = &station.config.policy;
        // The usual ending needs no time, and reading the clock takes a lock that all handlers share.
        let now = if ending == Ending::Done { self.claimed_at } else { station.now() };
        let (due, claimed_at, progress) = (self.due, self.claimed_at, self.progress.clone());
        let case = Case { model, progress, due, claimed_at, now, node: station.node(), policy };
        decide(case, ending, || station.queue().0.entropy.fraction())
    }
}
