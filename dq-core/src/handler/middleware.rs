//! Code that runs around handlers.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, vec};

use futures::FutureExt;

use super::{HandlerResult, Meta, Outcome, Started};
use crate::{Failure, panics};

#[derive(Clone)]
pub(crate) struct Middleware(Arc<dyn Fn(Meta, Next) -> Started<Outcome> + Send + Sync>);

impl Middleware {
    pub(crate) fn new<M, Fut>(middleware: M) -> Self
    where
        M: FnOnce(Meta, Next) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = HandlerResult> + Send + 'static,
    {
        Self(Arc::new(move |meta, next| Box::pin(middleware.clone()(meta, next))))
    }
}

/// What middleware is told of one call of a handler.
pub(crate) struct Call {
    pub meta: Meta,
    pub others: Vec<Meta>,
    pub failure: Option<Failure>,
}

impl From<Meta> for Call {
    fn from(meta: Meta) -> Self {
        Self { meta, others: Vec::new(), failure: None }
    }
}

impl Call {
    /// `middleware` is outermost first.
    pub(crate) fn through(self, middleware: Vec<Middleware>, handler: Started<Outcome>) -> Next {
        Next { call: Box::new(self), middleware: middleware.into_iter(), handler }
    }
}

/// The rest of a delivery, as [middleware](crate::WorkerBuilder::around) is given it: inner middleware, and then the
/// handler. If it is dropped, the handler does not run, and the middleware's own result decides.
///
/// | the handler | what [`run`](Self::run) gives | a result that middleware puts in its place |
/// | --- | --- | --- |
/// | ordinary | its result | holds |
/// | manual | what its [`Ack`](crate::Ack) decided, once the handler has ended; or its error | holds unless the `Ack` was used |
/// | batch | its result. One result each counts as a success | holds for all its messages |
/// | listener | its result, for each listener apart | an error is logged, and anything else is a success |
/// | final | its result | parks the message |
///
/// ```
/// use dq_core::{HandlerResult, Meta, Next, Outcome, Panicked, ResultExt};
///
/// async fn no_second_panic(_: Meta, next: Next) -> HandlerResult {
///     match next.run().await {
///         Err(error) if error.is::<Panicked>() => Err(error).permanent(),
///         result => result,
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let next = Next::new(async { panic!("out of range") });
/// assert!(no_second_panic(Meta::new("orders", 17), next).await.is_permanent());
/// # }
/// ```
#[must_use = "the handler does not run until `run` is awaited"]
pub struct Next {
    call: Box<Call>,
    middleware: vec::IntoIter<Middleware>,
    handler: Started<Outcome>,
}

impl Next {
    /// One that runs `handler`, for testing middleware.
    pub fn new(handler: impl Future<Output = HandlerResult> + Send + 'static) -> Self {
        Call::from(Meta::new("test", "test")).through(Vec::new(), Box::pin(handler))
    }

    /// Runs it. A panic comes back as the error [`Panicked`], and the route's timeout as [`TimedOut`].
    pub async fn run(mut self) -> HandlerResult {
        match self.middleware.next() {
            Some(Middleware(inner)) => catch_panic(async { inner(self.call.meta.clone(), self).await }).await,
            None => catch_panic(self.handler).await,
        }
    }

    /// In a batch, the deliveries after the first.
    pub fn others(&self) -> &[Meta] {
        &self.call.others
    }

    /// Why dq gave up on the message, if the handler is a [final](crate::HandlerRoute::on_final) one.
    pub fn failure(&self) -> Option<&Failure> {
        self.call.failure.as_ref()
    }
}

impl fmt::Debug for Next {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").field("meta", &self.call.meta).finish_non_exhaustive()
    }
}

/// The error of a handler that panicked, or of inner middleware that did. [`Next`] has an example.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Panicked(String);

/// The error of a handler that was dropped at its route's `timeout`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("timed out after {0:?}")]
pub struct TimedOut(pub(crate) Duration);

pub(crate) fn catch_panic<O>(
    work: impl Future<Output = HandlerResult<O>>,
) -> impl Future<Output = HandlerResult<O>> {
    panics::catch_async(work).map(|ended| ended.unwrap_or_else(|panic| Err(Panicked(panic).into())))
}
