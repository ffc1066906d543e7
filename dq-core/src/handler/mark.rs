//! Errors that say how they should be retried.

use std::fmt;
use std::time::Duration;

use crate::policy::Ending;

/// Marks the error of any `Result` for a handler to return. The mark survives `.context()`, and the outermost wins.
///
/// ```
/// use std::time::Duration;
/// use anyhow::Context;
/// use dq_core::{Delivery, HandlerResult, ResultExt};
///
/// async fn charge(amount: Delivery<String>) -> HandlerResult<()> {
///     let cents: u64 = amount.parse::<u64>().permanent().context("reading the amount")?;
///     call_the_bank(cents).await.retry_after(Duration::from_mins(5))
/// }
/// # async fn call_the_bank(_: u64) -> std::io::Result<()> { Ok(()) }
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let result = charge(Delivery::new("lots".into())).await;
/// assert!(result.is_permanent());
/// # }
/// ```
pub trait ResultExt<T>: sealed::Sealed {
    /// Trying again will not help: the message goes straight to the final handler, or is parked.
    fn permanent(self) -> anyhow::Result<T>;

    /// Retry after `delay` rather than the route's back-off. It uses a retry all the same.
    fn retry_after(self, delay: Duration) -> anyhow::Result<T>;

    /// Whether this is an error marked [`permanent`](Self::permanent), for testing a handler.
    fn is_permanent(&self) -> bool
    where
        Self: std::borrow::Borrow<anyhow::Result<T>>,
    {
        matches!(self.borrow().as_ref().err().and_then(mark_of), Some(Mark::Permanent))
    }

    /// The delay that [`retry_after`](Self::retry_after) marked this error with, for testing a handler.
    fn retry_delay(&self) -> Option<Duration>
    where
        Self: std::borrow::Borrow<anyhow::Result<T>>,
    {
        match self.borrow().as_ref().err().and_then(mark_of)? {
            Mark::RetryAfter(delay) => Some(delay),
            Mark::Permanent => None,
        }
    }
}

mod sealed {
    pub trait Sealed {}

    impl<T, E> Sealed for Result<T, E> {}
}

impl<T, E: Into<anyhow::Error>> ResultExt<T> for Result<T, E> {
    fn permanent(self) -> anyhow::Result<T> {
        self.map_err(|error| Marked(Mark::Permanent, error.into()).into())
    }

    fn retry_after(self, delay: Duration) -> anyhow::Result<T> {
        self.map_err(|error| Marked(Mark::RetryAfter(delay), error.into()).into())
    }
}

#[derive(Clone, Copy, Debug)]
enum Mark {
    Permanent,
    RetryAfter(Duration),
}

/// Reads exactly as the error inside it does.
#[derive(Debug)]
struct Marked(Mark, anyhow::Error);

impl fmt::Display for Marked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.1)
    }
}

impl std::error::Error for Marked {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.1.source()
    }
}

fn mark_of(error: &anyhow::Error) -> Option<Mark> {
    error.chain().find_map(|cause| cause.downcast_ref::<Marked>()).map(|marked| marked.0)
}

pub(crate) fn ending_of(error: &anyhow::Error) -> Ending {
    let text = format!("{error:#}");
    match mark_of(error) {
        None => Ending::failed(text),
        Some(Mark::Permanent) => Ending::FailedPermanently(text),
        Some(Mark::RetryAfter(delay)) => Ending::Failed { error: text, retry_after: Some(delay) },
    }
}

#[cfg(test)]
mod tests {
    use anyhow::{Context, anyhow};

    use super::*;

    #[test]
    fn a_mark_survives_context_and_leaves_the_text_alone() {
        let marked = Err::<(), _>(anyhow!("root")).context("inner").permanent().context("outer");
        assert_eq!(
            ending_of(marked.as_ref().unwrap_err()),
            Ending::FailedPermanently("outer: inner: root".into())
        );

        let remarked = marked.retry_after(Duration::from_secs(1));
        assert_eq!((remarked.is_permanent(), remarked.retry_delay()), (false, Some(Duration::from_secs(1))));
    }
}
