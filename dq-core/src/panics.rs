//! Turns a panic in code that users supply into text.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use futures::FutureExt;

use crate::BoxError;

pub(crate) fn catch<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(describe)
}

/// A codec's panic counts as its error.
pub(crate) fn in_codec<T>(work: impl FnOnce() -> Result<T, BoxError>) -> Result<T, BoxError> {
    catch(work).unwrap_or_else(|panic| Err(format!("the codec {panic}").into()))
}

pub(crate) fn catch_async<F: Future>(work: F) -> impl Future<Output = Result<F::Output, String>> {
    AssertUnwindSafe(work).catch_unwind().map(|result| result.map_err(describe))
}

fn describe(panic: Box<dyn Any + Send>) -> String {
    let text =
        panic.downcast_ref::<&str>().copied().or_else(|| panic.downcast_ref::<String>().map(String::as_str));
    text.map_or_else(|| "panicked".to_owned(), |text| format!("panicked: {text}"))
}
