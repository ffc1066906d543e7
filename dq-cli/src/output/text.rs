//! Making text fit to show.

use std::fmt::Write;
use std::time::Duration;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Whether a terminal would act on it rather than show it. All such characters are in the basic plane.
pub(super) fn is_obeyed(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out control characters, and bytes that are not UTF-8.
pub(crate) fn escape(bytes: &(impl AsRef<[u8]> + ?Sized)) -> String {
    let mut text = String::with_capacity(bytes.as_ref().len());
    for chunk in bytes.as_ref().utf8_chunks() {
        for c in chunk.valid().chars() {
            if is_obeyed(c) { text.extend(c.escape_default()) } else { text.push(c) }
        }
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// The start of a text that may be too long for a table.
pub(crate) fn excerpt(bytes: &[u8], most_chars: usize) -> String {
    // Enough for one character more than fits, however wide they are.
    let mut text = escape(&bytes[..bytes.len().min(4 * (most_chars + 1))]);
    if let Some((end, _)) = text.char_indices().nth(most_chars) {
        text.replace_range(end.., "…");
    }
    text
}

/// As much of a text as fits in `width` columns. It ends between words, unless that would lose much.
pub(super) fn cut(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.into();
    }
    let mut used = 0;
    let overflows = |c: char| {
        used += c.width().unwrap_or(0);
        used >= width
    };
    let end = text.find(overflows).unwrap_or(text.len());
    let between_words = text[..text.ceil_char_boundary(end + 1)].rfind(' ').filter(|&space| space + 16 > end);
    format!("{}…", text[..between_words.unwrap_or(end)].trim_end())
}

/// A number a second, with a decimal while it is small.
pub(crate) fn rate(per_second: f64) -> String {
    format!("{per_second:.*}", usize::from(per_second > 0.0 && per_second < 9.95))
}

/// Such as `0.4ms`, `12ms` or `3.0s`.
pub(crate) fn duration(duration: Duration) -> String {
    match duration.as_secs_f64() {
        seconds @ ..0.9995 => format!("{}ms", rate(seconds * 1000.0)),
        seconds => format!("{}s", rate(seconds)),
    }
}

/// Pairs as `a=1, b=2`.
pub(crate) fn pairs<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    pairs.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_terminal_would_obey_is_spelled_out() {
        assert_eq!(escape("é\u{1b}[2J\n\u{9b}\u{202e}\"订"), r#"é\u{1b}[2J\n\u{9b}\u{202e}"订"#);
        assert_eq!(escape(b"a\xff\xfeb"), r"a\xff\xfeb");
    }

    #[test]
    fn an_excerpt_ends_between_characters_and_says_so() {
        assert_eq!(excerpt("😀".repeat(9).as_bytes(), 3), "😀😀😀…");
        assert_eq!(excerpt("😀".repeat(3).as_bytes(), 3), "😀😀😀");
    }
}
