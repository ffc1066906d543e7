//! Listings of any length, a page at a time.

use std::marker::PhantomData;
use std::time::SystemTime;

use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use super::{Format, Unwritten, json, print, text};

/// An item of a listing: an object in JSON, or a line of a table.
pub(crate) trait Row: Serialize {
    const HEADINGS: &[&str];
    /// The columns that are left out for as long as all their cells are empty.
    const OPTIONAL: &[&str] = &[];

    /// One cell per heading.
    fn cells(&self, now: SystemTime) -> Vec<String>;
}

/// Keeps nothing but its columns and their widths, which grow when a later page needs more.
pub(crate) struct Table<R> {
    format: Format,
    /// Those that are shown, as indexes of the headings.
    columns: Vec<usize>,
    widths: Vec<usize>,
    rows: PhantomData<fn(R)>,
}

impl<R: Row> Table<R> {
    pub(crate) fn new(format: Format) -> Self {
        Self { format, columns: Vec::new(), widths: Vec::new(), rows: PhantomData }
    }

    /// Prints a page, after the headings if it is the first or adds a column.
    pub(crate) fn print(&mut self, page: &[R], now: SystemTime) -> Result<(), Unwritten> {
        let mut lines = Vec::new();
        match self.format {
            Format::Json => page.iter().try_for_each(|row| json::append(&mut lines, row))?,
            Format::Text => lines = self.align(page, now).into_bytes(),
        }
        print(&lines)
    }

    fn align(&mut self, page: &[R], now: SystemTime) -> String {
        let cells: Vec<_> = page.iter().map(|row| row.cells(now)).collect();
        let is_needed = |&column: &usize| {
            self.columns.contains(&column)
                || !R::OPTIONAL.contains(&R::HEADINGS[column])
                || cells.iter().any(|row| !row[column].is_empty())
        };
        let columns: Vec<_> = (0..R::HEADINGS.len()).filter(is_needed).collect();
        let mut rows: Vec<Vec<String>> = Vec::new();
        if columns != self.columns {
            rows.push(columns.iter().map(|&column| R::HEADINGS[column].into()).collect());
            (self.widths, self.columns) = (vec![0; columns.len()], columns);
        }
        let cell = |row: &[String], column: usize| match row[column].as_str() {
            "" if R::OPTIONAL.contains(&R::HEADINGS[column]) => "-".into(),
            cell => text::escape(cell),
        };
        rows.extend(cells.iter().map(|row| self.columns.iter().map(|&column| cell(row, column)).collect()));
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

    impl Row for [&'static str; 3] {
        const HEADINGS: &[&str] = &["ID", "GROUP", "NOTE"];
        const OPTIONAL: &[&str] = &["GROUP"];

        fn cells(&self, _: SystemTime) -> Vec<String> {
            self.map(String::from).into()
        }
    }

    #[test]
    fn an_optional_column_comes_with_its_first_value_and_stays() {
        let (mut table, now) = (Table::new(Format::Text), SystemTime::now());
        assert_eq!(table.align(&[["1", "", "a"]], now), "ID  NOTE\n1   a\n");
        assert_eq!(table.align(&[["2", "g", "b"]], now), "ID  GROUP  NOTE\n2   g      b\n");
        assert_eq!(table.align(&[["3", "", "c"]], now), "3   -      c\n");
    }
}
