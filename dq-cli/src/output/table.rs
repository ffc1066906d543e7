//! Listings of any length, a page at a time.

use std::marker::PhantomData;
use std::time::SystemTime;

use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use super::{Format, Unwritten, json, print, text};

/// An item of a listing: an object in JSON, or a line of a table.
pub(crate) trait Row: Serialize {
    const HEADINGS: &[&str];

    /// One cell per heading.
    fn cells(&self, now: SystemTime) -> Vec<String>;
}

/// Keeps nothing but the widths of its columns, which grow when a later page needs more.
pub(crate) struct Table<R> {
    format: Format,
    widths: Vec<usize>,
    rows: PhantomData<fn(R)>,
}

impl<R: Row> Table<R> {
    pub(crate) fn new(format: Format) -> Self {
        Self { format, widths: Vec::new(), rows: PhantomData }
    }

    /// Prints a page, after the headings if it is the first.
    pub(crate) fn print(&mut self, page: &[R], now: SystemTime) -> Result<(), Unwritten> {
        let mut lines = Vec::new();
        match self.format {
            Format::Json => page.iter().try_for_each(|row| json::append(&mut lines, row))?,
            Format::Text => lines = self.align(page, now).into_bytes(),
        }
        print(&lines)
    }

    fn align(&mut self, page: &[R], now: SystemTime) -> String {
        let headings = self.widths.is_empty().then(|| R::HEADINGS.iter().map(text::escape).collect());
        let cells = page.iter().map(|row| row.cells(now).iter().map(text::escape).collect());
        let rows: Vec<Vec<String>> = headings.into_iter().chain(cells).collect();
        self.widths.resize(R::HEADINGS.len(), 0);
        for row in &rows {
            self.widths.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.width().max(*width));
        }
        let mut lines = String::new();
        for (last, others) in rows.iter().filter_map(|row| row.split_last()) {
            for (cell, width) in others.iter().zip(&self.widths) {
                lines.push_str(cell);
                lines.extend(std::iter::repeat_n(' ', width - cell.width() + 2));
            }
            if last.is_empty() {
                lines.truncate(lines.trim_end_matches(' ').len());
            }
            lines.push_str(last);
            lines.push('\n');
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Row for [&'static str; 2] {
        const HEADINGS: &[&str] = &["ID", "NOTE"];

        fn cells(&self, _: SystemTime) -> Vec<String> {
            self.map(String::from).into()
        }
    }

    #[test]
    fn columns_line_up_by_their_width_on_screen_and_across_pages() {
        let (mut table, now) = (Table::new(Format::Text), SystemTime::now());
        assert_eq!(table.align(&[["订单", "a\tb"], ["1", ""]], now), "ID    NOTE\n订单  a\\tb\n1\n");
        assert_eq!(table.align(&[["2", "c "]], now), "2     c \n");
    }
}
