//! Calling a handler of any kind. Each is decoded for and then [supervised](Caller::supervise) in the same way; the
//! kinds differ only in what they are given and in what their result means.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{OptionFuture, join_all};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::handler::{Erased, FinalHandler, Handlers, Started, Used, describe, ending_of};
use crate::policy::Ending;
use crate::worker::counters::Counters;
use crate::{Ack, Failure, Meta, panics};

/// What ends a handler from outside.
pub(in crate::worker) struct Limits {
    pub timeout: Option<Duration>,
    /// Cancelled when a shutdown's grace is over.
    pub aborting: CancellationToken,
    /// Whether a handler that is aborted gives its message back.
    pub hand_back: bool,
}

pub(super) struct Caller {
    pub handlers: Handlers,
    pub on_final: Option<FinalHandler>,
    pub limits: Limits,
    pub counters: Arc<Counters>,
}

/// What a call came to.
pub(super) enum Answer {
    Ended(Ending),
    Acked(Box<Acked>),
    /// It was aborted, and its message is to wait for the lease's end.
    Abandoned,
}

/// A manual handler has used its `Ack`.
pub(super) struct Acked {
    pub used: Used,
    /// Unless it has ended.
    pub handler: Option<Started<()>>,
}

/// Why a handler gave no result.
enum NoResult {
    Undecodable(String),
    /// It returned an error, panicked or timed out.
    Failed(anyhow::Error),
    Aborted,
}

impl From<String> for NoResult {
    fn from(decoding_error: String) -> Self {
        Self::Undecodable(decoding_error)
    }
}

impl Caller {
    /// Calls the route's handler, or its final handler if there is a `failure` to tell.
    pub(super) async fn call(&self, payload: &[u8], meta: Meta, failure: Option<Box<Failure>>) -> Answer {
        // All but the usual kind are boxed, so that they do not add to the size of every task.
        let result = match (failure.zip(self.on_final.as_ref()), &self.handlers) {
            (None, Handlers::Automatic(handler)) => match handler.start(payload, meta, ()) {
                Ok(started) => self.supervise(started).await.map(|outcome| Answer::Ended(outcome.ending())),
                Err(error) => Err(error.into()),
            },
            (None, Handlers::Manual(handler)) => Box::pin(self.call_manual(handler, payload, meta)).await,
            (None, Handlers::Listeners(all)) => Box::pin(self.call_listeners(all, payload, meta)).await,
            (Some((failure, handler)), _) => {
                Box::pin(self.call_final(handler, payload, meta, *failure)).await
            }
        };
        result.unwrap_or_else(|why| match why {
            NoResult::Undecodable(error) => Answer::Ended(Ending::Undecodable(error)),
            // Walking an error's causes runs the application's code too.
            NoResult::Failed(error) => {
                Answer::Ended(panics::catch(|| ending_of(&error)).unwrap_or_else(Ending::failed))
            }
            NoResult::Aborted if self.limits.hand_back => Answer::Ended(Ending::HandedBack),
            NoResult::Aborted => Answer::Abandoned,
        })
    }

    /// Runs a handler until it ends, panics, times out or is aborted. It has been dropped when this returns.
    async fn supervise<O>(&self, handler: impl Future<Output = anyhow::Result<O>>) -> Result<O, NoResult> {
        let Limits { timeout, aborting, .. } = &self.limits;
        let deadline = timeout.map(|timeout| (Instant::now() + timeout, timeout));
        let cut_off = async {
            let Some((deadline, timeout)) = deadline else {
                aborting.cancelled().await;
                return NoResult::Aborted;
            };
            match Box::pin(aborting.run_until_cancelled(sleep_until(deadline))).await {
                Some(()) => NoResult::Failed(anyhow::anyhow!("timed out after {timeout:?}")),
                None => NoResult::Aborted,
            }
        };
        tokio::select! {
            biased;
            ended = panics::catch_async(handler) => flatten(ended).map_err(NoResult::Failed),
            why = cut_off => Err(why),
        }
    }

    async fn call_final(
        &self,
        handler: &FinalHandler,
        payload: &[u8],
        meta: Meta,
        failure: Failure,
    ) -> Result<Answer, NoResult> {
        match self.supervise(handler.start(payload, meta, failure)?).await {
            Err(NoResult::Failed(error)) => Ok(Answer::Ended(Ending::FinalFailed(describe(&error)))),
            ended => Ok(Answer::Ended(Ending::Final(ended?))),
        }
    }

    async fn call_listeners(
        &self,
        listeners: &[Erased<(), ()>],
        payload: &[u8],
        meta: Meta,
    ) -> Result<Answer, NoResult> {
        let started = listeners.iter().map(|listener| listener.start(payload, meta.clone(), ()));
        let started = started.collect::<Result<Vec<_>, _>>()?;
        let ended = join_all(started.into_iter().map(|one| self.supervise(one))).await;
        let mut answer = Ok(Answer::Ended(Ending::Done));
        for (listener, ended) in ended.into_iter().enumerate() {
            match ended {
                Ok(()) => {}
                Err(NoResult::Failed(error)) => {
                    self.counters.listener_failed();
                    let (topic, id, error) = (meta.topic(), meta.id(), describe(&error));
                    tracing::warn!(%topic, %id, listener, ?error, "listener failed");
                }
                Err(why) => answer = Err(why),
            }
        }
        answer
    }

    async fn call_manual(
        &self,
        handler: &Erased<Ack, ()>,
        payload: &[u8],
        meta: Meta,
    ) -> Result<Answer, NoResult> {
        let (ack, mut ack_used) = Ack::wired();
        let mut handler = Some(handler.start(payload, meta, ack)?);
        let used = self.supervise(until_acked(&mut handler, &mut ack_used)).await;
        // An Ack that was used at the last moment still decides.
        ack_used.close();
        Ok(match used.or_else(|why| ack_used.try_recv().map(Some).map_err(|_| why))? {
            Some(used) => Answer::Acked(Box::new(Acked { used, handler })),
            None => Answer::Ended(Ending::Unacked),
        })
    }

    /// Lets a manual handler go on. It has no timeout any more, since its message is settled.
    pub(super) async fn run_after_ack(&self, handler: Option<Started<()>>) {
        let Some(handler) = handler else { return };
        let ended = self.limits.aborting.run_until_cancelled(panics::catch_async(handler)).await;
        if let Some(Err(error)) = ended.map(flatten) {
            tracing::warn!(error = ?describe(&error), "handler failed after using its Ack");
        }
    }
}

/// Runs a manual handler until it fails or its `Ack` is used. `None` if it has succeeded and the `Ack` was dropped.
async fn until_acked(
    handler: &mut Option<Started<()>>,
    ack: &mut oneshot::Receiver<Used>,
) -> anyhow::Result<Option<Used>> {
    let mut is_ack_out = true;
    while is_ack_out || handler.is_some() {
        tokio::select! {
            biased;
            used = &mut *ack, if is_ack_out => match used {
                Ok(used) => return Ok(Some(used)),
                Err(_) => is_ack_out = false,
            },
            Some(ended) = OptionFuture::from(handler.as_mut().map(panics::catch_async)) => {
                *handler = None;
                flatten(ended)?;
            }
        }
    }
    Ok(None)
}

/// A panic counts as an error.
fn flatten<O>(ended: Result<anyhow::Result<O>, String>) -> anyhow::Result<O> {
    ended.unwrap_or_else(|panic| Err(anyhow::Error::msg(panic)))
}
