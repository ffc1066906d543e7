//! How numbers, times and stored text are shown.

use std::fmt::{self, Display};
use std::time::{Duration, SystemTime};

use askama::filters::HtmlSafe;
use dq_core::Count;
use dq_core::store::Timestamp;

pub(super) fn millis(time: SystemTime) -> u64 {
    Timestamp::from(time).as_millis()
}

/// A `<time>` in UTC, which the script rewrites in the reader's zone, or as its distance from now.
#[derive(Clone, Copy)]
pub(super) struct Time {
    time: SystemTime,
    style: &'static str,
}

impl Time {
    pub(super) fn absolute(time: SystemTime) -> Self {
        Self { time, style: "absolute" }
    }

    pub(super) fn relative(time: SystemTime) -> Self {
        Self { time, style: "relative" }
    }

    /// With its milliseconds and its zone, and its distance from now.
    pub(super) fn in_full(time: SystemTime) -> Self {
        Self { time, style: "full" }
    }
}

impl Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // jiff's range ends a day before dq's.
        let time = jiff::Timestamp::try_from(self.time).unwrap_or(jiff::Timestamp::MAX);
        write!(
            f,
            r#"<time datetime="{time:.3}" title="{time:.3}" data-style="{}">{time:.0}</time>"#,
            self.style
        )
    }
}

impl HtmlSafe for Time {}

/// Such as `1,200`.
pub(super) fn number(number: impl Display) -> String {
    let mut digits = number.to_string();
    for at in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(at, ',');
    }
    digits
}

/// Such as `20,000+` where counting stopped.
pub(super) fn count(count: Count) -> String {
    number(count.get()) + if count.is_exact() { "" } else { "+" }
}

pub(super) fn sum(counts: impl IntoIterator<Item = Count>) -> Count {
    counts.into_iter().fold(Count::default(), |sum, count| {
        partial(sum.get().saturating_add(count.get()), sum.is_exact() && count.is_exact())
    })
}

pub(super) fn partial(count: u64, is_exact: bool) -> Count {
    if is_exact { Count::Exactly(count) } else { Count::AtLeast(count) }
}

/// Such as `1 message` or `at least 1,200 messages`.
pub(super) fn messages(count: Count) -> String {
    let (bound, plural) =
        (if count.is_exact() { "" } else { "at least " }, if count.get() == 1 { "" } else { "s" });
    format!("{bound}{} message{plural}", number(count.get()))
}

/// With a decimal while it is small.
pub(super) fn rate(value: f64) -> String {
    if value > 0.0 && value < 9.95 { format!("{value:.1}") } else { number(value.round() as u64) }
}

/// Such as `0.4 ms`, `12 s` or `3.5 h`.
pub(super) fn duration(duration: Duration) -> String {
    let units = [(172_800.0, 86_400.0, "days"), (7200.0, 3600.0, "h"), (120.0, 60.0, "min"), (1.0, 1.0, "s")];
    let seconds = duration.as_secs_f64();
    let (_, size, unit) =
        units.into_iter().find(|(least, ..)| seconds >= *least).unwrap_or((0.0, 0.001, "ms"));
    format!("{} {unit}", rate(seconds / size).trim_end_matches(".0"))
}

/// The start of some bytes, with those that are not printable text spelled out.
pub(super) fn excerpt(bytes: &[u8], most_chars: usize) -> String {
    let mut text = String::new();
    // Enough for one character more than fits, however wide they are.
    for chunk in bytes[..bytes.len().min(4 * (most_chars + 1))].utf8_chunks() {
        for c in chunk.valid().chars() {
            if c.is_control() && !c.is_ascii_whitespace() {
                text.extend(c.escape_default())
            } else {
                text.push(c)
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    if let Some((end, _)) = text.char_indices().nth(most_chars) {
        text.replace_range(end.., "…");
    }
    text
}

/// A short label. Its tone is a class of the style sheet.
pub(super) struct Badge {
    pub text: String,
    pub tone: &'static str,
}

impl Badge {
    pub(super) fn new(text: impl Display, tone: &'static str) -> Self {
        Self { text: text.to_string(), tone }
    }

    pub(super) fn plain(text: impl Display) -> Self {
        Self::new(text, "plain")
    }
}

impl Display for Badge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = askama::filters::escape(&self.text, askama::filters::Html).map_err(|_| fmt::Error)?;
        write!(f, r#"<span class="badge {}">{text}</span>"#, self.tone)
    }
}

impl HtmlSafe for Badge {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_durations_are_short() {
        assert_eq!([7, 999, 1000, 12_345_678].map(number), ["7", "999", "1,000", "12,345,678"]);
        let shown =
            [0, 400, 12_000, 1_500_000, 119_000_000, 600_000_000].map(Duration::from_micros).map(duration);
        assert_eq!(shown, ["0 ms", "0.4 ms", "12 ms", "1.5 s", "119 s", "10 min"]);
    }

    #[test]
    fn an_excerpt_shows_every_byte_and_ends_between_characters() {
        assert_eq!(excerpt(b"a\xff\0\nb", 20), "a\\xff\\u{0}\nb");
        assert_eq!(excerpt("😀".repeat(9).as_bytes(), 3), "😀😀😀…");
    }
}
