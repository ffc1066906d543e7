//! Running a job's handler.

use futures::future::join_all;
use tokio::time::{Instant, sleep_until};
use tracing::{Instrument, Span, field};

use super::job::{Job, RoundShare};
use super::slots::Slot;
use super::station::Station;
use crate::handler::{Erased, Handlers, Started, Used, describe, ending_of};
use crate::policy::Ending;
use crate::{Ack, Failure, Final, panics};

/// How a handler can end, other than by answering.
enum Cut {
    Failed(anyhow::Error),
    /// The shutdown's grace is over.
    Aborted,
}

/// Starts the job's handler, or its final handler if there is a `failure` to tell.
pub(super) fn spawn(job: Box<Job>, failure: Option<Box<Failure>>, round: Option<RoundShare>) {
    let (slot, span) = (Slot::take(job.station()), span_of(&job));
    let run = async move {
        let station = slot.station();
        let _running = station.tally.meter.started(|| station.now().since(job.due));
        match (failure.zip(station.on_final.as_ref()), &station.handlers) {
            (None, Handlers::Automatic(handler)) => {
                let ending = match handler.start(&job.envelope.payload, job.meta(), ()) {
                    Ok(started) => supervise(station, started).await.map(|outcome| outcome.ending()),
                    Err(error) => Ok(Ending::Undecodable(error)),
                };
                conclude(job, ending);
            }
            // Boxed, so that they do not add to the size of every task.
            (None, Handlers::Manual(handler)) => Box::pin(run_manual(station, job, handler)).await,
            (None, Handlers::Listeners(listeners)) => Box::pin(run_listeners(station, job, listeners)).await,
            (Some((failure, handler)), _) => Box::pin(run_final(station, job, handler, *failure)).await,
        }
        drop(round);
    };
    tokio::spawn(run.instrument(span));
}

fn span_of(job: &Job) -> Span {
    let station = job.station();
    let span = tracing::info_span!(
        parent: None,
        "delivery",
        topic = %station.topic(),
        id = %job.id(),
        attempt = job.progress.attempt(),
        segment = job.envelope.model.segment(job.progress.segment).map(|segment| segment.index),
        node = %station.node(),
        traceparent = field::Empty,
    );
    if let Some(propagator) = &station.queue().0.propagator
        && let Err(panic) = panics::catch(|| propagator.extract(&job.envelope.headers, &span))
    {
        tracing::error!(topic = %station.topic(), error = ?panic, "the propagator panicked");
    }
    span
}

fn conclude(job: Box<Job>, ending: Result<Ending, Cut>) {
    match ending {
        Ok(ending) => job.conclude(ending, None),
        // Walking an error's causes runs the application's code too.
        Err(Cut::Failed(error)) => {
            job.conclude(panics::catch(|| ending_of(&error)).unwrap_or_else(Ending::failed), None)
        }
        Err(Cut::Aborted) if job.station().shared.config.hand_back => job.settle(Ending::HandedBack, None),
        Err(Cut::Aborted) => job.station().tally.abandoned(),
    }
}

/// Runs a handler until it ends, panics, times out or is aborted. It has been dropped when this returns.
async fn supervise<O>(station: &Station, handler: Started<O>) -> Result<O, Cut> {
    let deadline = deadline(station);
    tokio::select! {
        biased;
        ended = panics::catch_async(handler) => unpack(ended),
        cut = cut_off(station, deadline) => Err(cut),
    }
}

fn unpack<O>(ended: Result<anyhow::Result<O>, String>) -> Result<O, Cut> {
    ended.unwrap_or_else(|panic| Err(anyhow::Error::msg(panic))).map_err(Cut::Failed)
}

fn deadline(station: &Station) -> Option<Instant> {
    station.config.timeout.map(|timeout| Instant::now() + timeout)
}

async fn cut_off(station: &Station, deadline: Option<Instant>) -> Cut {
    let aborting = &station.shared.aborting;
    let (Some(deadline), Some(timeout)) = (deadline, station.config.timeout) else {
        aborting.cancelled().await;
        return Cut::Aborted;
    };
    match Box::pin(aborting.run_until_cancelled(sleep_until(deadline))).await {
        Some(()) => Cut::Failed(anyhow::anyhow!("timed out after {timeout:?}")),
        None => Cut::Aborted,
    }
}

async fn run_final(station: &Station, job: Box<Job>, handler: &Erased<Failure, Final>, failure: Failure) {
    let ending = match handler.start(&job.envelope.payload, job.meta(), failure) {
        Ok(started) => match supervise(station, started).await {
            Err(Cut::Failed(error)) => Ok(Ending::FinalFailed(describe(&error))),
            ended => ended.map(Ending::Final),
        },
        Err(error) => Ok(Ending::Undecodable(error)),
    };
    conclude(job, ending);
}

async fn run_listeners(station: &Station, job: Box<Job>, listeners: &[Erased<(), ()>]) {
    let started: Result<Vec<_>, _> =
        listeners.iter().map(|listener| listener.start(&job.envelope.payload, job.meta(), ())).collect();
    let started = match started {
        Ok(started) => started,
        Err(error) => return job.settle(Ending::Undecodable(error), None),
    };
    let mut ending = Ok(Ending::Done);
    for (listener, ended) in
        join_all(started.into_iter().map(|one| supervise(station, one))).await.into_iter().enumerate()
    {
        match ended {
            Ok(()) => {}
            Err(Cut::Aborted) => ending = Err(Cut::Aborted),
            Err(Cut::Failed(error)) => {
                station.tally.listener_failed();
                let (topic, id, error) = (station.topic(), job.id(), describe(&error));
                tracing::warn!(%topic, %id, listener, ?error, "listener failed");
            }
        }
    }
    conclude(job, ending);
}

async fn run_manual(station: &Station, job: Box<Job>, handler: &Erased<Ack, ()>) {
    let (ack, mut ack_used) = Ack::wired();
    let mut handler = match handler.start(&job.envelope.payload, job.meta(), ack) {
        Ok(started) => Some(Box::pin(panics::catch_async(started))),
        Err(error) => return job.settle(Ending::Undecodable(error), None),
    };
    let mut cut = std::pin::pin!(cut_off(station, deadline(station)));
    let mut ack_is_out = true;
    let used = loop {
        tokio::select! {
            biased;
            used = &mut ack_used, if ack_is_out => match used {
                Ok(used) => break Ok(used),
                Err(_) => ack_is_out = false,
            },
            Some(ended) = futures::future::OptionFuture::from(handler.as_mut()) => {
                handler = None;
                if let Err(cut) = unpack(ended) {
                    break Err(cut);
                }
            }
            cut = &mut cut => break Err(cut),
        }
        if !ack_is_out && handler.is_none() {
            return job.conclude(Ending::Unacked, None);
        }
    };
    // An Ack that was used at the last moment still decides.
    ack_used.close();
    match used.or_else(|cut| ack_used.try_recv().map_err(|_| cut)) {
        Ok(Used { ending, confirm }) => job.conclude(ending, Some(confirm)),
        Err(cut) => {
            drop(handler);
            return conclude(job, Err(cut));
        }
    }
    if let Some(handler) = handler
        && let Some(Err(Cut::Failed(error))) =
            station.shared.aborting.run_until_cancelled(handler).await.map(unpack)
    {
        tracing::warn!(error = ?describe(&error), "handler failed after using its Ack");
    }
}
