//! Acknowledging by hand.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::oneshot;

use super::mark::{describe, is_permanent, retry_delay};
use super::{HandlerResult, Outcome, ending_of};
use crate::policy::Ending;
use crate::{Error, Result};

/// Acknowledges, renews or fails one delivery. It comes from [`Topic::handle_manual`](crate::Topic::handle_manual).
///
/// It may move to another task, and holds the lease and the slot until it is used or dropped. Once it is used, it
/// decides, whatever the handler goes on to return. Until then an error, a panic, the timeout or a shutdown decides as
/// usual. If it is dropped and the handler succeeds, the route's [`Unacked`](crate::Unacked) setting decides.
///
/// Its methods return once the store has confirmed, or with [`Error::LeaseLost`] if it was too late.
///
/// ```
/// use dq_core::{Ack, Acked, Delivery, HandlerResult, Outcome};
///
/// async fn archive(_order: Delivery<u64>, ack: Ack) -> HandlerResult<()> {
///     ack.done().await?;
///     Ok(())
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
/// let (ack, probe) = Ack::probe();
/// archive(Delivery::new(17), ack).await?;
/// assert_eq!(probe.acked(), Some(&Acked::With(Outcome::done())));
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "a message whose Ack is dropped counts as unacked"]
pub struct Ack(Wiring);

#[derive(Debug)]
enum Wiring {
    /// The result is the decision as middleware sees it.
    Worker(oneshot::Sender<(Used, HandlerResult)>),
    Probe(AckProbe),
}

/// An `Ack`'s decision, and where to confirm it.
#[derive(Debug)]
pub(crate) struct Used {
    pub ending: Ending,
    pub confirm: oneshot::Sender<Result<()>>,
}

impl Ack {
    pub(crate) fn wired() -> (Self, oneshot::Receiver<(Used, HandlerResult)>) {
        let (sender, receiver) = oneshot::channel();
        (Self(Wiring::Worker(sender)), receiver)
    }

    /// An `Ack` that always succeeds, and a way to see how it was used, for testing a handler.
    pub fn probe() -> (Self, AckProbe) {
        let probe = AckProbe(Arc::default());
        (Self(Wiring::Probe(probe.clone())), probe)
    }

    /// Answers [`Outcome::done`].
    pub async fn done(self) -> Result<()> {
        self.with(Outcome::done()).await
    }

    /// Answers [`Outcome::finish`].
    pub async fn finish(self) -> Result<()> {
        self.with(Outcome::finish()).await
    }

    /// Answers [`Outcome::renew`].
    pub async fn renew(self) -> Result<()> {
        self.with(Outcome::renew()).await
    }

    /// Answers [`Outcome::renew_after`].
    pub async fn renew_after(self, delay: Duration) -> Result<()> {
        self.with(Outcome::renew_after(delay)).await
    }

    /// Answers [`Outcome::hand_back`].
    pub async fn hand_back(self) -> Result<()> {
        self.with(Outcome::hand_back()).await
    }

    /// Answers any outcome.
    pub async fn with(self, outcome: Outcome) -> Result<()> {
        self.decide(Ok(outcome)).await
    }

    /// Fails the delivery, as returning `error` from an ordinary handler would.
    pub async fn fail(self, error: impl Into<anyhow::Error>) -> Result<()> {
        self.decide(Err(error.into())).await
    }

    async fn decide(self, result: HandlerResult) -> Result<()> {
        match self.0 {
            Wiring::Probe(probe) => {
                probe.0.get_or_init(|| match result {
                    Ok(outcome) => Acked::With(outcome),
                    Err(error) => Acked::Failed {
                        error: describe(&error),
                        permanent: is_permanent(&error),
                        retry_after: retry_delay(&error),
                    },
                });
                Ok(())
            }
            Wiring::Worker(worker) => {
                let (confirm, confirmation) = oneshot::channel();
                let ending = result.as_ref().map_or_else(ending_of, Outcome::ending);
                worker.send((Used { ending, confirm }, result)).map_err(|_| Error::LeaseLost)?;
                confirmation.await.unwrap_or(Err(Error::LeaseLost))
            }
        }
    }
}

/// Shows a test how an [`Ack`] was used.
#[derive(Clone, Debug)]
pub struct AckProbe(Arc<OnceLock<Acked>>);

impl AckProbe {
    /// How it was used, if it has been.
    pub fn acked(&self) -> Option<&Acked> {
        self.0.get()
    }
}

/// How an [`Ack`] was used.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Acked {
    /// With an outcome.
    With(Outcome),
    /// With [`Ack::fail`].
    ///
    /// ```
    /// use dq_core::{Ack, Acked, ResultExt};
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
    /// let (ack, probe) = Ack::probe();
    /// ack.fail("lots".parse::<u64>().permanent().unwrap_err()).await?;
    /// assert!(matches!(probe.acked(), Some(Acked::Failed { permanent: true, .. })));
    /// # Ok(()) }
    /// ```
    #[non_exhaustive]
    Failed {
        /// The error, with its causes.
        error: String,
        /// Whether it was marked [`permanent`](crate::ResultExt::permanent).
        permanent: bool,
        /// The delay that [`retry_after`](crate::ResultExt::retry_after) marked it with.
        retry_after: Option<Duration>,
    },
}
