//! Turns a command's result into an error message and an exit status.

use std::fmt;
use std::process::ExitCode;

use crate::output::{Unwritten, note};

const FAILED: u8 = 1;
const MISUSE: u8 = 2;

/// The arguments or the configuration are wrong, and nothing was done.
#[derive(Debug)]
pub(crate) struct Misuse(pub String);

impl fmt::Display for Misuse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Misuse {}

pub(crate) fn after(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    if error.downcast_ref().is_some_and(Unwritten::reader_left) {
        return ExitCode::SUCCESS;
    }
    note(format_args!("error: {}", describe(&error)));
    let misuse = error.is::<Misuse>() || matches!(error.downcast_ref(), Some(dq_core::Error::Invalid { .. }));
    ExitCode::from(if misuse { MISUSE } else { FAILED })
}

/// The error and its causes, without those that an outer message has already quoted. dq's errors all name theirs.
fn describe(error: &anyhow::Error) -> String {
    let last = error.chain().position(|cause| cause.is::<dq_core::Error>()).unwrap_or(usize::MAX);
    error.chain().skip(1).take(last).map(ToString::to_string).fold(error.to_string(), |text, cause| {
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}

pub(crate) fn after_parsing(refusal: &clap::Error) -> ExitCode {
    if !refusal.use_stderr() {
        return after(refusal.print().map_err(|error| Unwritten(error).into()));
    }
    // It quotes arguments, and a misplaced one may be a URL with a password.
    refusal.render().to_string().lines().for_each(note);
    ExitCode::from(MISUSE)
}
