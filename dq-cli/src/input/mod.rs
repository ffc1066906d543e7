//! Reading user input: times, limits, filters, text files and variables.

mod config;
mod durations;
mod filters;
mod time;

use std::env::{self, VarError};
use std::io::Read;

pub(crate) use self::config::Config;
pub(crate) use self::durations::{Debounce, RetryAfter, parse_expiry, parse_list};
pub(crate) use self::filters::Filters;
pub(crate) use self::time::Due;
use crate::exit::Misuse;

/// The text of a file as UTF-8, without its byte-order mark. Bytes that are not UTF-8 pass, for the reader to refuse.
pub(crate) fn text(file: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file)
}

/// An environment variable. An empty one counts as unset.
pub(crate) fn variable(name: &str) -> Result<Option<String>, Misuse> {
    match env::var(name) {
        Ok(value) => Ok(Some(value).filter(|value| !value.is_empty())),
        Err(VarError::NotPresent) => Ok(None),
        Err(VarError::NotUnicode(_)) => Err(Misuse(format!("{name} is not UTF-8"))),
    }
}

/// A limit on concurrency. The queue checks it too, but only after a schema may have been created.
pub(crate) fn parse_limit(text: &str) -> Result<u32, &'static str> {
    match text.trim().parse() {
        Ok(0) => Err("a limit of zero would never start a message; pause instead"),
        Ok(limit @ ..=1_000_000) => Ok(limit),
        _ => Err("it must be a whole number from 1 to 1000000"),
    }
}

pub(crate) fn parse_header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("a header is written NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}
