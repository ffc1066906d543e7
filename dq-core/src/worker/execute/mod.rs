//! Running a job's handler in a task of its own, and passing its result on to be settled.

mod batch;
mod call;

use std::sync::Arc;

use tracing::{Instrument, Span, field};

pub(super) use self::batch::Gatherer;
use self::call::Answer;
pub(super) use self::call::{Caller, Limits};
use super::settle::{Job, Settler};
use super::slots::Slots;
use crate::handler::Origin;
use crate::policy::Ending;
use crate::{Error, Failure, panics};

pub(super) struct Executor {
    origin: Arc<Origin>,
    caller: Caller,
    settler: Arc<Settler>,
    slots: Arc<Slots>,
}

/// Counts a handler as running, also if its runtime drops it.
struct Running(Arc<Executor>);

impl Running {
    fn new(executor: &Arc<Executor>, job: &mut Job) -> Self {
        job.start();
        executor.slots.handler_started();
        Self(executor.clone())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.slots.handler_ended();
    }
}

impl Executor {
    pub(super) fn new(
        origin: Arc<Origin>,
        caller: Caller,
        settler: Arc<Settler>,
        slots: Arc<Slots>,
    ) -> Arc<Self> {
        Arc::new(Self { origin, caller, settler, slots })
    }

    /// Starts the job's handler, or its final handler if there is a `failure` to tell.
    pub(super) fn start(self: &Arc<Self>, job: Job, failure: Option<Box<Failure>>) {
        tokio::spawn(self.run(job, failure));
    }

    fn run(
        self: &Arc<Self>,
        mut job: Job,
        failure: Option<Box<Failure>>,
    ) -> impl Future<Output = ()> + use<> {
        let (running, span) = (Running::new(self, &mut job), self.span_of(&job, None));
        let run = async move {
            let executor = &*running.0;
            let meta = job.meta();
            if job.has_expired_by(meta.started) {
                return job.settle(Ending::Expired);
            }
            let _timed = executor.caller.counters.meter.started(|| meta.lateness());
            match executor.caller.call(&job.envelope.payload, meta, failure).await {
                Answer::Ended(ending) => {
                    let ending = executor.in_view_of_interruptions(&job, ending);
                    job.settle(ending);
                }
                Answer::Acked(acked) => Box::pin(executor.settle_for_ack(job, acked)).await,
                Answer::Abandoned => job.abandon(),
            }
        };
        run.instrument(span)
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
        let call::Acked { used, rest } = *acked;
        let ending = self.in_view_of_interruptions(&job, used.ending);
        let is_refused = ending == Ending::LeaseLost;
        let confirmation = job.settle_and_confirm(ending);
        let confirm = async {
            let result =
                if is_refused { Err(Error::LeaseLost) } else { self.settler.confirmed(confirmation).await };
            let _ = used.confirm.send(result);
        };
        futures::future::join(confirm, self.caller.run_after_ack(rest)).await;
    }

    /// A batch has the span of its first job.
    fn span_of(&self, job: &Job, batch: Option<usize>) -> Span {
        let Origin { queue, topic, node, .. } = &*self.origin;
        let span = tracing::info_span!(
            parent: None,
            "delivery",
            %topic,
            id = %job.id(),
            attempt = job.progress.attempt(),
            segment = job.envelope.model.segment(job.progress.segment).map(|segment| segment.index),
            node = %node.id(),
            batch,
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
