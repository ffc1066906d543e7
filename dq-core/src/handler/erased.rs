//! Handlers with their types erased, so that one worker can run them all.

use futures::future::BoxFuture;

use super::{Ack, BatchHandler, Delivery, Meta, Middleware, Outcome};
use crate::message::Decoder;
use crate::{BoxError, Failure, Final, panics};

/// A handler that has its payload, and has not run yet.
pub(crate) type Started<O> = BoxFuture<'static, anyhow::Result<O>>;

type Start<X, O> = dyn Fn(&[u8], Meta, X) -> Result<Started<O>, BoxError> + Send + Sync;

/// A handler that takes `X` beside its delivery, and answers `O`.
pub(crate) struct Erased<X, O>(Box<Start<X, O>>);

impl<X: Send + 'static, O: 'static> Erased<X, O> {
    pub(super) fn new<T, H, Fut, A>(decode: Decoder<T>, handler: H) -> Self
    where
        T: Send + 'static,
        H: FnOnce(Delivery<T>, X) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = anyhow::Result<A>> + Send + 'static,
        A: Into<O>,
    {
        Self(Box::new(move |bytes, meta, extra| {
            let (delivery, handler) = (Delivery::with_meta(decode(bytes)?, meta), handler.clone());
            Ok(Box::pin(async move { handler(delivery, extra).await.map(Into::into) }))
        }))
    }

    /// Decodes the payload, or says why it cannot.
    pub(crate) fn start(&self, payload: &[u8], meta: Meta, extra: X) -> Result<Started<O>, String> {
        decoded(|| (self.0)(payload, meta, extra))
    }
}

pub(super) fn decoded<T>(decode: impl FnOnce() -> Result<T, BoxError>) -> Result<T, String> {
    match panics::catch(decode) {
        Ok(decoded) => decoded.map_err(|error| format!("cannot decode the payload: {error}")),
        Err(panic) => Err(format!("the codec {panic}")),
    }
}

/// What a route runs.
pub(crate) enum Handlers {
    Automatic(Erased<(), Outcome>),
    Manual(Erased<Ack, ()>),
    Batch(BatchHandler),
    Listeners(Vec<Listener>),
}

pub(crate) struct Listener {
    pub handler: Erased<(), Outcome>,
    /// That of the route that brought it, since routes on one channel merge.
    pub middleware: Vec<Middleware>,
}

pub(crate) type FinalHandler = Erased<Failure, Final>;
