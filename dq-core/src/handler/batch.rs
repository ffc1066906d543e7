//! Handlers that take several deliveries a call.

use std::sync::Arc;

use super::erased::decoded;
use super::{Delivery, HandlerResult, Meta, Outcome, Started};
use crate::message::Decoder;
use crate::settings::Batching;

/// What a [batch handler](crate::Topic::handle_batch) that did not fail as a whole wants for its messages.
///
/// `()` or an [`Outcome`] converts to the same for all. A `Vec` of [`HandlerResult`]s converts to one each, in the
/// order of the deliveries; if its length is wrong, they all fail.
#[derive(Debug)]
#[must_use = "it has no effect unless the handler returns it"]
pub struct BatchOutcome(pub(crate) Results);

#[derive(Debug)]
pub(crate) enum Results {
    ForAll(Outcome),
    OneEach(Vec<HandlerResult>),
}

impl From<()> for BatchOutcome {
    fn from((): ()) -> Self {
        Outcome::done().into()
    }
}

impl From<Outcome> for BatchOutcome {
    fn from(outcome: Outcome) -> Self {
        Self(Results::ForAll(outcome))
    }
}

impl<O: Into<Outcome>> From<Vec<HandlerResult<O>>> for BatchOutcome {
    fn from(results: Vec<HandlerResult<O>>) -> Self {
        Self(Results::OneEach(results.into_iter().map(|result| result.map(Into::into)).collect()))
    }
}

/// How each payload's decoding went, and a call with those that it worked for.
type StartedBatch = (Vec<Result<(), String>>, Started<BatchOutcome>);

type Start = dyn Fn(Vec<(&[u8], Meta)>) -> StartedBatch + Send + Sync;

/// A batch handler with its types erased.
pub(crate) struct BatchHandler {
    pub batching: Batching,
    start: Box<Start>,
}

impl BatchHandler {
    pub(super) fn new<T, H, Fut, O>(batching: Batching, decode: Decoder<T>, handler: H) -> Self
    where
        T: Send + 'static,
        H: FnOnce(Vec<Delivery<T>>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = anyhow::Result<O>> + Send + 'static,
        O: Into<BatchOutcome>,
    {
        let handler = Arc::new(handler);
        let start = move |messages: Vec<(&[u8], Meta)>| -> StartedBatch {
            let (mut batch, handler) = (Vec::with_capacity(messages.len()), handler.clone());
            let add = |(bytes, meta)| {
                decoded(|| decode(bytes)).map(|payload| batch.push(Delivery::with_meta(payload, meta)))
            };
            let decodings = messages.into_iter().map(add).collect();
            (decodings, Box::pin(async move { H::clone(&handler)(batch).await.map(Into::into) }))
        };
        Self { batching, start: Box::new(start) }
    }

    pub(crate) fn start(&self, messages: Vec<(&[u8], Meta)>) -> StartedBatch {
        (self.start)(messages)
    }
}
