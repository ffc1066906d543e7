//! Everything that is printed: tables for people, JSON Lines for programs, and notes on standard error.

mod json;
mod log;
mod passwords;
mod table;
pub(crate) mod text;
mod values;

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

pub(crate) use self::log::Log;
pub(crate) use self::table::{Row, Table};
pub(crate) use self::values::{Grouping, Millis, Payload, Span};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Text,
    Json,
}

impl Format {
    /// Prints the one result of a command.
    pub(crate) fn report(self, object: &impl Serialize, sentence: impl Display) -> Result<(), Unwritten> {
        match self {
            Self::Text => print(format!("{}\n", text::escape(&sentence.to_string())).as_bytes()),
            Self::Json => print_objects(&[object]),
        }
    }
}

/// Prints objects as JSON Lines, whatever the format.
pub(crate) fn print_objects(objects: &[impl Serialize]) -> Result<(), Unwritten> {
    let mut lines = Vec::new();
    objects.iter().try_for_each(|object| json::append(&mut lines, object))?;
    print(&lines)
}

/// Writes whole lines to standard output, and flushes them.
pub(crate) fn print(lines: &[u8]) -> Result<(), Unwritten> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(lines).and_then(|()| stdout.flush()).map_err(Unwritten)
}

/// Writes a line to standard error, if that is still open.
pub(crate) fn note(message: impl Display) {
    let line = format!("{}\n", text::escape(&passwords::hide_passwords(&message.to_string())));
    let _ = io::stderr().write_all(line.as_bytes());
}

/// A bar, or a spinner if the total is unknown. It is drawn only when standard error is a terminal.
pub(crate) fn progress_bar(total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (ProgressBar::new(total), "{wide_bar} {percent}%, {eta} left {msg}"),
        None => (ProgressBar::no_length(), "{spinner} {msg}"),
    };
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar
}

/// Standard output refused a write.
#[derive(Debug)]
pub(crate) struct Unwritten(pub io::Error);

impl Unwritten {
    /// As `head` does when it has had enough, which is no failure.
    pub(crate) fn reader_left(&self) -> bool {
        self.0.kind() == io::ErrorKind::BrokenPipe
    }
}

impl Display for Unwritten {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot write to standard output: {}", self.0)
    }
}

impl std::error::Error for Unwritten {}
