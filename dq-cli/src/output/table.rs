//! Listings of any length, a page at a time.

use std::marker::PhantomData;
use std::time::SystemTime;

use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use super::{Format, Unwritten, print, print_objects, text};

const GAP: usize = 2;
/// Cut any shorter, a text would say too little.
const NARROWEST_TEXT: usize = 24;
/// An error starts with its context, and names its cause last.
const NARROWEST_ERROR: usize = 50;

/// An item of a listing: an object in JSON, or a line of a table.
pub(crate) trait Row: Serialize {
    const HEADINGS: &[&str];
    /// The columns that are left out for as long as all their cells are empty.
    const OPTIONAL: &[&str] = &[];
    /// The columns of free text, which may be cut. Names never are, since people copy them.
    const TEXTS: &[&str] = &[];

    /// One cell per heading.
    fn cells(&self, now: SystemTime) -> Vec<String>;
}

/// Keeps nothing but the widths of its columns, which grow when a later page needs more.
///
/// To fit the screen it cuts texts. If that is not enough, the last columns move to indented lines under each row.
pub(crate) struct Table<R> {
    format: Format,
    screen: usize,
    /// By heading: its widest cell so far, or zero if it is left out.
    widest: Vec<usize>,
    /// The headings of the first line, as last printed.
    shown: Vec<usize>,
    rows: PhantomData<fn(R)>,
}

impl<R: Row> Table<R> {
    /// As wide as the terminal, or 80 columns if the output goes elsewhere.
    pub(crate) fn new(format: Format) -> Self {
        let terminal = terminal_size::terminal_size_of(std::io::stdout());
        Self::of_width(format, terminal.map_or(80, |(width, _)| usize::from(width.0).max(40)))
    }

    pub(crate) fn of_width(format: Format, screen: usize) -> Self {
        Self { format, screen, widest: vec![0; R::HEADINGS.len()], shown: Vec::new(), rows: PhantomData }
    }

    /// Prints a page, after the headings if it is the first or changes them.
    pub(crate) fn print(&mut self, page: &[R], now: SystemTime) -> Result<(), Unwritten> {
        match self.format {
            Format::Json => print_objects(page),
            Format::Text => print(self.align(page, now).as_bytes()),
        }
    }

    fn align(&mut self, page: &[R], now: SystemTime) -> String {
        let rows: Vec<Vec<_>> =
            page.iter().map(|row| row.cells(now).iter().map(text::escape).collect()).collect();
        for (column, heading) in R::HEADINGS.iter().enumerate() {
            let widest = rows.iter().map(|row| row[column].width()).fold(self.widest[column], usize::max);
            if widest > 0 || !R::OPTIONAL.contains(heading) {
                self.widest[column] = widest.max(heading.len());
            }
        }
        let (mut first_line, mut below) =
            (Vec::from_iter((0..self.widest.len()).filter(|&at| self.widest[at] > 0)), Vec::new());
        let widths = loop {
            match self.fit(&first_line) {
                Some(widths) => break widths,
                None => below.extend(first_line.pop()),
            }
        };
        below.reverse();

        let mut lines = String::new();
        if first_line != self.shown {
            lines += &line(first_line.iter().map(|&column| R::HEADINGS[column].into()), &widths);
            self.shown = first_line;
        }
        for row in &rows {
            let cell = |(&column, &width): (&usize, &usize)| match row[column].as_str() {
                "" if R::OPTIONAL.contains(&R::HEADINGS[column]) => "-".into(),
                cell => text::cut(cell, width),
            };
            lines += &line(self.shown.iter().zip(&widths).map(cell), &widths);
            lines += &self.lines_below(row, &below);
        }
        lines
    }

    /// The widths of these columns, if they fit on a line. The first always does.
    fn fit(&self, columns: &[usize]) -> Option<Vec<usize>> {
        let least = |&column: &usize| match R::HEADINGS[column] {
            "ERROR" => self.widest[column].min(NARROWEST_ERROR),
            heading if R::TEXTS.contains(&heading) => self.widest[column].min(NARROWEST_TEXT),
            _ => self.widest[column],
        };
        let mut widths: Vec<_> = columns.iter().map(least).collect();
        let needed = widths.iter().map(|width| width + GAP).sum::<usize>().saturating_sub(GAP);
        let mut spare = self.screen.checked_sub(needed).or((columns.len() == 1).then_some(0))?;
        for (width, &column) in widths.iter_mut().zip(columns) {
            let more = spare.min(self.widest[column] - *width);
            (*width, spare) = (*width + more, spare - more);
        }
        Some(widths)
    }

    /// Such as `  error: no such order`, with as many on a line as fit whole.
    fn lines_below(&self, row: &[String], columns: &[usize]) -> String {
        let mut lines: Vec<String> = Vec::new();
        for &column in columns.iter().filter(|&&column| !row[column].is_empty()) {
            let (heading, cell) = (R::HEADINGS[column], &row[column]);
            let item = format!("  {}: {cell}", heading.to_lowercase());
            match lines.last_mut() {
                Some(last) if last.width() + item.width() <= self.screen => *last += &item,
                _ if R::TEXTS.contains(&heading) => lines.push(text::cut(&item, self.screen)),
                _ => lines.push(item),
            }
        }
        lines.into_iter().map(|line| line + "\n").collect()
    }
}

fn line(cells: impl Iterator<Item = String>, widths: &[usize]) -> String {
    let (mut line, mut padding) = (String::new(), 0);
    for (cell, width) in cells.zip(widths) {
        if !cell.is_empty() {
            line.extend(std::iter::repeat_n(' ', std::mem::take(&mut padding)));
            line += &cell;
        }
        padding += width.saturating_sub(cell.width()) + GAP;
    }
    line + "\n"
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
        let (mut table, now) = (Table::of_width(Format::Text, 80), SystemTime::now());
        assert_eq!(table.align(&[["订单", "a\tb"], ["1", ""]], now), "ID    NOTE\n订单  a\\tb\n1\n");
        assert_eq!(table.align(&[["2", "c "]], now), "2     c \n");
    }

    impl Row for [&'static str; 3] {
        const HEADINGS: &[&str] = &["ID", "GROUP", "NOTE"];
        const OPTIONAL: &[&str] = &["GROUP"];
        const TEXTS: &[&str] = &["NOTE"];

        fn cells(&self, _: SystemTime) -> Vec<String> {
            self.map(String::from).into()
        }
    }

    #[test]
    fn an_optional_column_comes_with_its_first_value_and_stays() {
        let (mut table, now) = (Table::of_width(Format::Text, 80), SystemTime::now());
        assert_eq!(table.align(&[["1", "", "a"]], now), "ID  NOTE\n1   a\n");
        assert_eq!(table.align(&[["2", "g", "b"]], now), "ID  GROUP  NOTE\n2   g      b\n");
        assert_eq!(table.align(&[["3", "", "c"]], now), "3   -      c\n");
    }

    #[test]
    fn texts_are_cut_between_words_and_then_moved_but_names_stay_whole() {
        let note = "the mailbox of this customer is full since Monday";
        let shown = |row| Table::of_width(Format::Text, 40).align(&[row], SystemTime::now());
        assert_eq!(shown(["1", "g", note]), "ID  GROUP  NOTE\n1   g      the mailbox of this customer…\n");
        assert_eq!(
            shown(["order-1234567890", "g", note]),
            "ID                GROUP\norder-1234567890  g\n  note: the mailbox of this customer is…\n"
        );
        let long = "0123456789012345678901234567890123456789x";
        assert_eq!(shown([long, "g", "a"]), format!("ID\n{long}\n  group: g  note: a\n"));
    }
}
