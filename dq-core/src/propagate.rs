//! Carries trace context from a send to its deliveries.

use tracing::Span;

use crate::Headers;

/// Carries context, such as a W3C `traceparent`, from where a message is sent to where it is delivered.
///
/// Give one to [`QueueBuilder::propagator`](crate::QueueBuilder::propagator) in the sender and in the worker. dq
/// depends on no tracing SDK: with OpenTelemetry, each method is a call to the global text map propagator.
///
/// A panic in either method is logged, and the message goes on without its context.
///
/// ```
/// use dq_core::{Headers, Propagator, tracing};
///
/// tokio::task_local!(static TRACEPARENT: String);
///
/// struct Traceparent;
///
/// impl Propagator for Traceparent {
///     fn inject(&self, headers: &mut Headers) {
///         let _ = TRACEPARENT.try_with(|parent| headers.insert("traceparent", parent));
///     }
///
///     fn extract(&self, headers: &Headers, span: &tracing::Span) {
///         span.record("traceparent", headers.get("traceparent"));
///     }
/// }
///
/// let mut headers = Headers::default();
/// TRACEPARENT.sync_scope("00-4bf9…-01".into(), || Traceparent.inject(&mut headers));
/// assert_eq!(headers.get("traceparent"), Some("00-4bf9…-01"));
/// ```
pub trait Propagator: Send + Sync + 'static {
    /// Writes the current context into a new message's headers. It runs inside `send` and `broadcast`, in the
    /// caller's span. It does not run for `repeat`, whose occurrences outlive any trace.
    fn inject(&self, headers: &mut Headers);

    /// Attaches the context in `headers` to a delivery's span, which has not been entered yet. The span has an empty
    /// `traceparent` field to record into.
    fn extract(&self, headers: &Headers, span: &Span);
}
