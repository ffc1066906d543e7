//! JSON Lines that are safe on a terminal.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

use super::Unwritten;
use super::text::is_obeyed;

pub(super) fn append(lines: &mut Vec<u8>, object: &impl Serialize) -> Result<(), Unwritten> {
    let mut serializer = Serializer::with_formatter(&mut *lines, Inert);
    object.serialize(&mut serializer).map_err(|error| Unwritten(error.into()))?;
    lines.push(b'\n');
    Ok(())
}

/// JSON itself escapes only the control characters below the space.
struct Inert;

impl Formatter for Inert {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, to: &mut W, mut text: &str) -> io::Result<()> {
        while let Some((at, c)) = text.char_indices().find(|&(_, c)| is_obeyed(c)) {
            write!(to, "{}\\u{:04x}", &text[..at], u32::from(c))?;
            text = &text[at + c.len_utf8()..];
        }
        to.write_all(text.as_bytes())
    }
}
