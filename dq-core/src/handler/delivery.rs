//! What a handler is given.

use std::ops::Deref;

use super::Meta;

/// A due message. It derefs to its payload, so its own methods are only these few.
///
/// A handler is an ordinary function, and a test can call it with no queue:
///
/// ```
/// use dq_core::{Delivery, HandlerResult, Meta, Outcome};
///
/// async fn poll_payment(order: Delivery<u64>) -> HandlerResult {
///     Ok(if order.meta().renewals() < 2 { Outcome::renew() } else { Outcome::done() })
/// }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
/// assert_eq!(poll_payment(Delivery::new(17)).await?, Outcome::renew());
/// let third_time = Delivery::with_meta(17, Meta::new("orders", "17").with_renewals(2));
/// assert_eq!(poll_payment(third_time).await?, Outcome::done());
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Delivery<T> {
    payload: T,
    meta: Meta,
}

impl<T> Delivery<T> {
    /// A first attempt, for testing a handler.
    pub fn new(payload: T) -> Self {
        Self::with_meta(payload, Meta::new("test", "test"))
    }

    /// A delivery from its parts, for testing a handler.
    pub fn with_meta(payload: T, meta: Meta) -> Self {
        Self { payload, meta }
    }

    /// Everything about the delivery other than its payload.
    pub fn meta(&self) -> &Meta {
        &self.meta
    }

    /// Takes the payload.
    pub fn into_payload(self) -> T {
        self.payload
    }
}

impl<T> Deref for Delivery<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.payload
    }
}
