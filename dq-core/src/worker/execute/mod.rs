//! Running a job's handler in a task of its own, and passing its result on to be settled.

mod call;

use std::sync::Arc;

use tracing::{Instrument, Span, field};

pub(super) use self::call::Limits;
use self::call::{Answer, Caller};
use super::counters::Counters;
use super::settle::{Job, Settler};
use super::slots::Slots;
use crate::handler::{FinalHandler, Handlers, Origin};
use crate::policy::Ending;
use crate::{Error, Failure, Meta, panics};

pub(super) struct Executor {
    origin: Arc<Origin>,
    caller: Caller,
    settler: Arc<Settler>,
    slots: Arc<Slots>,
    counters: Arc<Counters>,
}

/// Counts a handler as running, also if its runtime drops it.
struct Running(Arc<Executor>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.slots.handler_ended();
    }
}

impl Executor {
    pub(super) fn new(
        origin: Origin,
        (handlers, on_final): (Handlers, Option<FinalHandler>),
        limits: Limits,
        settler: Arc<Settler>,
        slots: Arc<Slots>,
        counters: Arc<Counters>,
    ) -> Arc<Self> {
        let caller = Caller { handlers, on_final, limits, counters: counters.clone() };
        Arc::new(Self { origin: Arc::new(origin), caller, settler, slots, counters })
    }

    /// Starts the job's handler, or its final handler if there is a `failure` to tell.
    pub(super) fn start(self: &Arc<Self>, mut job: Job, failure: Option<Box<Failure>>) {
        job.start();
        self.slots.handler_started();
        let (running, span) = (Running(self.clone()), self.span_of(&job));
        let run = async move {
            let executor = &*running.0;
            let meta = executor.meta_of(&job);
            let _timed = executor.counters.meter.started(|| meta.lateness());
            match executor.caller.call(&job.envelope.payload, meta, failure).await {
                Answer::Ended(ending) => {
                    let ending = executor.in_view_of_interruptions(&job, ending);
                    job.settle(ending);
                }
                Answer::Acked(acked) => Box::pin(executor.settle_for_ack(job, acked)).await,
                Answer::Abandoned => executor.counters.abandoned.add_one(),
            }
        };
        tokio::spawn(run.instrument(span));
    }

    /// The result of a handler that knows of a lost lease does not count, since it may have stopped half-way. A
    /// hand-back with no interruption becomes a renewal, so that it cannot spin.
    fn in_view_of_interruptions(&self, job: &Job, ending: Ending) -> Ending {
        match ending {
            Ending::HandedBack if self.origin.stopping.is_cancelled() || job.is_lease_lost() => ending,
            Ending::HandedBack => Ending::Renew(None),
            _ if job.was_told_of_loss() => Ending::LeaseLost,
            ending => ending,
        }
    }

    /// Settling frees the slot. The handler goes on meanwhile, and waits for the store's answer through its `Ack`.
    async fn settle_for_ack(&self, job: Job, acked: Box<call::Acked>) {
        let call::Acked { used, handler } = *acked;
        let ending = self.in_view_of_interruptions(&job, used.ending);
        let is_refused = ending == Ending::LeaseLost;
        let confirmation = job.settle_and_confirm(ending);
        let confirm = async {
            let result =
                if is_refused { Err(Error::LeaseLost) } else { self.settler.confirmed(confirmation).await };
            let _ = used.confirm.send(result);
        };
        futures::future::join(confirm, self.caller.run_after_ack(handler)).await;
    }

    fn meta_of(&self, job: &Job) -> Meta {
        let now = self.origin.queue.client().clock.now().unwrap_or_default();
        Meta {
            origin: self.origin.clone(),
            lease: Some(job.lease()),
            id: job.id().clone(),
            headers: job.envelope.headers.clone(),
            grouping: job.grouping.clone(),
            due: job.due,
            planned: job.progress.planned.unwrap_or(job.due),
            started: now.max(job.claimed_at),
            attempt: job.progress.attempt(),
            renewals: job.progress.renewals,
            segment: job.envelope.model.segment(job.progress.segment),
        }
    }

    fn span_of(&self, job: &Job) -> Span {
        let Origin { queue, topic, node, .. } = &*self.origin;
        let span = tracing::info_span!(
            parent: None,
            "delivery",
            %topic,
            id = %job.id(),
            attempt = job.progress.attempt(),
            segment = job.envelope.model.segment(job.progress.segment).map(|segment| segment.index),
            node = %node.id(),
            traceparent = field::Empty,
        );
        if let Some(propagator) = queue.propagator()
            && let Err(panic) = panics::catch(|| propagator.extract(&job.envelope.headers, &span))
        {
            tracing::error!(%topic, error = ?panic, "the propagator panicked");
        }
        span
    }
}
