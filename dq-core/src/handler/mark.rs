//! Errors that say how they should be retried.

use std::fmt;
use std::time::Duration;

use crate::policy::Ending;

/// Marks the error of any `Result` for a handler to return. The mark survives `.context()`, and the outermost wins.
///
/// A marked error reads as before, and `downcast_ref` and `chain` still find an error of your own type. For that, the
/// mark on such an error is a layer of context, whose text `{:#}` shows as well; dq's logs and parked messages have it
/// once. A mark is lost if the error is then put inside another type, such as a `Box<dyn Error>`, so mark it after that.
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
        self.borrow().as_ref().is_err_and(is_permanent)
    }

    /// The delay that [`retry_after`](Self::retry_after) marked this error with, for testing a handler.
    fn retry_delay(&self) -> Option<Duration>
    where
        Self: std::borrow::Borrow<anyhow::Result<T>>,
    {
        self.borrow().as_ref().err().and_then(retry_delay)
    }
}

mod sealed {
    pub trait Sealed {}

    impl<T, E> Sealed for Result<T, E> {}
}

impl<T, E: Into<anyhow::Error>> ResultExt<T> for Result<T, E> {
    fn permanent(self) -> anyhow::Result<T> {
        self.map_err(|error| Mark::Permanent.put_on(error.into()))
    }

    fn retry_after(self, delay: Duration) -> anyhow::Result<T> {
        self.map_err(|error| Mark::RetryAfter(delay).put_on(error.into()))
    }
}

#[derive(Clone, Copy, Debug)]
enum Mark {
    Permanent,
    RetryAfter(Duration),
}

impl Mark {
    fn put_on(self, mut error: anyhow::Error) -> anyhow::Error {
        if let Some(marked) = error.downcast_mut::<Marked>() {
            marked.mark = self;
            return error;
        }
        let marked = Marked { mark: self, message: error.to_string() };
        // anyhow prints every layer, so a layer is added only where there is a type or a cause to keep.
        let is_only_text = error.source().is_none() && (error.is::<String>() || error.is::<&str>());
        if is_only_text { anyhow::Error::msg(marked) } else { error.context(marked) }
    }
}

/// A mark, which is displayed as the error that it wraps.
#[derive(Debug)]
struct Marked {
    mark: Mark,
    message: String,
}

impl fmt::Display for Marked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

fn mark_of(error: &anyhow::Error) -> Option<Mark> {
    error.downcast_ref::<Marked>().map(|marked| marked.mark)
}

pub(super) fn is_permanent(error: &anyhow::Error) -> bool {
    matches!(mark_of(error), Some(Mark::Permanent))
}

pub(super) fn retry_delay(error: &anyhow::Error) -> Option<Duration> {
    match mark_of(error)? {
        Mark::RetryAfter(delay) => Some(delay),
        Mark::Permanent => None,
    }
}

/// The error and its causes, without those that the text already ends in, as it does after a mark.
pub(crate) fn describe(error: &anyhow::Error) -> String {
    let append = |text: String, cause: String| {
        let is_repeat = text.strip_suffix(&cause).is_some_and(|rest| rest.is_empty() || rest.ends_with(": "));
        if is_repeat { text } else { format!("{text}: {cause}") }
    };
    // Formatting an error runs the application's code.
    let text = crate::panics::catch(|| {
        error.chain().skip(1).map(ToString::to_string).fold(error.to_string(), append)
    });
    crate::message::cut_error(text.unwrap_or_else(|panic| panic))
}

pub(crate) fn ending_of(error: &anyhow::Error) -> Ending {
    let text = describe(error);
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
        assert_eq!(describe(&remarked.unwrap_err()), "outer: inner: root");
    }

    #[test]
    fn a_mark_does_not_hide_the_error() {
        let original = "lots".parse::<u8>().unwrap_err();
        let failed = || Err::<(), _>(original.clone());
        for marked in [failed().permanent(), failed().retry_after(Duration::ZERO)] {
            assert_eq!(marked.as_ref().unwrap_err().to_string(), original.to_string());
            let error = marked.context("outer").unwrap_err();
            assert_eq!(error.downcast_ref(), Some(&original));
            assert_eq!(error.chain().find_map(|cause| cause.downcast_ref()), Some(&original));
        }
    }

    #[test]
    fn only_a_whole_repeated_cause_is_left_out() {
        assert_eq!(describe(&crate::Error::Encode("no".into()).into()), "cannot encode the payload: no");
        assert_eq!(describe(&anyhow!("7").context("order 17")), "order 17: 7");
    }
}
