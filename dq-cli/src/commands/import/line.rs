//! One line of an import.

use dq_core::{Error, ExportLine, SendLine};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::output::text::excerpt;

pub(super) enum Line {
    Plain(Box<SendLine>),
    Export(Box<ExportLine>),
}

/// What tells the lines of other commands from plain ones.
#[derive(Deserialize)]
struct Telltales {
    export: Option<IgnoredAny>,
    due_ms: Option<IgnoredAny>,
    attempt: Option<IgnoredAny>,
}

impl Line {
    /// `None` for a blank line.
    pub(super) fn parse(bytes: &[u8]) -> Result<Option<Self>, String> {
        let text = str::from_utf8(bytes).map_err(|_| "it is not UTF-8; save the file as UTF-8")?;
        // Files that were joined have a byte-order mark at the start of each.
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.is_empty() {
            return Ok(None);
        }
        let error = match text.parse() {
            Ok(line) => return Ok(Some(Self::Plain(Box::new(line)))),
            Err(error) => error,
        };
        match serde_json::from_str(text) {
            Ok(Telltales { export: Some(_), .. }) if text.starts_with('{') => {
                text.parse().map(|line| Some(Self::Export(Box::new(line)))).map_err(describe)
            }
            Ok(Telltales { due_ms: Some(_), attempt: Some(_), .. }) => {
                Err("it is from a listing, which leaves things out; copy a topic with `dq export`".into())
            }
            _ if text.contains("}\r{") => Err(describe(error) + "; lines must end in LF or CRLF, not CR"),
            _ => Err(describe(error)),
        }
    }
}

fn describe(error: Error) -> String {
    let text = match error {
        Error::Invalid { what: "message", why, .. } => why,
        other => other.to_string(),
    };
    excerpt(text.as_bytes(), 200)
}
