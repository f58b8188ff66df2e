//! Text for people: aligned, wrapped to the terminal, and coloured only on one.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use serde::Serialize;
use textwrap::core::display_width;
use textwrap::{Options, WordSplitter};

use crate::base::environment::Environment;
use crate::base::text::printable;

const INDENT: usize = 2;
const GAP: usize = 2;
/// No column is squeezed below this, even if the table then overflows.
const NARROWEST: usize = 12;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Strong,
    Dim,
    Good,
    Warning,
    Bad,
}

impl Tone {
    pub fn on(self, text: impl AsRef<str>) -> Cell {
        Cell {
            text: printable(text.as_ref()).into_owned(),
            tone: self,
        }
    }

    fn style(self) -> Style {
        match self {
            Tone::Plain => Style::new(),
            Tone::Strong => Style::new().bold(),
            Tone::Dim => Style::new().dimmed(),
            Tone::Good => AnsiColor::Green.on_default(),
            Tone::Warning => AnsiColor::Yellow.on_default(),
            Tone::Bad => AnsiColor::Red.on_default(),
        }
    }
}

/// Text that is safe to show, whoever wrote it.
#[derive(Clone, Debug, Default)]
pub struct Cell {
    text: String,
    tone: Tone,
}

impl<T: AsRef<str>> From<T> for Cell {
    fn from(text: T) -> Self {
        Tone::Plain.on(text)
    }
}

/// A report that is put together, then printed at once.
pub struct Page {
    /// `None` for a pipe, where each row stays on one line.
    width: Option<usize>,
    colour: bool,
    text: String,
}

impl Page {
    pub fn for_stdout(environment: &Environment) -> Self {
        let stdout = io::stdout();
        let asked = environment
            .var("COLUMNS")
            .and_then(|text| text.parse().ok());
        let measured = || Some(terminal_size::terminal_size_of(&stdout)?.0.0.into());
        Self {
            width: asked.filter(|&columns| columns > 0).or_else(measured),
            colour: stdout.is_terminal()
                && environment.var("NO_COLOR").is_none()
                && environment.var("TERM") != Some("dumb"),
            text: String::new(),
        }
    }

    pub fn heading(&mut self, text: &str) {
        self.gap();
        self.line(Tone::Strong.on(text));
    }

    /// An empty line, except at the top.
    pub fn gap(&mut self) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
    }

    pub fn line(&mut self, cell: impl Into<Cell>) {
        self.rows(0, &[[cell.into()]]);
    }

    /// Indented columns. The widest ones wrap until the table fits.
    pub fn table<const N: usize>(&mut self, rows: impl IntoIterator<Item = [Cell; N]>) {
        self.rows(INDENT, &rows.into_iter().collect::<Vec<_>>());
    }

    fn rows<const N: usize>(&mut self, indent: usize, rows: &[[Cell; N]]) {
        let mut widths: [usize; N] = std::array::from_fn(|column| {
            let cells = rows.iter().map(|row| display_width(&row[column].text));
            cells.max().unwrap_or_default()
        });
        if let Some(width) = self.width {
            squeeze(&mut widths, width.saturating_sub(indent + GAP * (N - 1)));
        }
        for row in rows {
            let wrapped: [_; N] = std::array::from_fn(|column| {
                let options = Options::new(widths[column].max(1));
                textwrap::wrap(
                    &row[column].text,
                    options.word_splitter(WordSplitter::NoHyphenation),
                )
            });
            for index in 0..wrapped.iter().map(Vec::len).max().unwrap_or_default() {
                let mut line = " ".repeat(indent);
                for column in 0..N {
                    let piece = wrapped[column].get(index).map_or("", AsRef::as_ref);
                    let style = match self.colour && !piece.is_empty() {
                        true => row[column].tone.style(),
                        false => Style::new(),
                    };
                    let padding = widths[column].saturating_sub(display_width(piece)) + GAP;
                    line += &format!("{style}{piece}{style:#}{}", " ".repeat(padding));
                }
                self.text.extend([line.trim_end(), "\n"]);
            }
        }
    }

    pub fn print(self) -> Result<()> {
        print(&self.text)
    }
}

/// Lowers the widest columns to one common width, the largest with which all fit in `room`.
fn squeeze(widths: &mut [usize], room: usize) {
    let fits = |limit: &usize| widths.iter().map(|width| width.min(limit)).sum::<usize>() <= room;
    let widest = widths.iter().copied().max().unwrap_or_default();
    let limit = (NARROWEST..=widest.min(room)).rev().find(fits);
    for width in widths {
        *width = limit.unwrap_or(NARROWEST).min(*width);
    }
}

/// Prints `report` as JSON, or as `show` lays it out.
pub fn print_report<T: Serialize>(
    report: &T,
    show: impl FnOnce(&T, &mut Page, &Environment),
    as_json: bool,
    environment: &Environment,
) -> Result<()> {
    if as_json {
        return print_json(report);
    }
    let mut page = Page::for_stdout(environment);
    show(report, &mut page, environment);
    page.print()
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(&(serde_json::to_string_pretty(value)? + "\n"))
}

/// A reader that stops early, as `head` does, is no error.
pub fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to stdout"),
    }
}

/// A path, or text that starts with one, relative to the start directory or to `~` if it lies there.
pub fn short_path(path: impl AsRef<Path>, environment: &Environment) -> String {
    let path = path.as_ref();
    let short = match (
        path.strip_prefix(&environment.cwd),
        path.strip_prefix(&environment.home),
    ) {
        (Ok(below), _) if !below.as_os_str().is_empty() => below.to_owned(),
        (_, Ok(below)) => Path::new("~").join(below),
        _ => path.to_owned(),
    };
    short.to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rendered(width: Option<usize>, colour: bool, rows: &[[&str; 2]]) -> String {
        let text = String::new();
        let mut page = Page {
            width,
            colour,
            text,
        };
        page.table(
            rows.iter()
                .map(|[left, right]| [Tone::Bad.on(left), right.into()]),
        );
        page.text
    }

    #[test]
    fn columns_line_up_by_display_width() {
        let text = rendered(None, false, &[["日本", "a"], ["x", "b\x1b"]]);
        assert_eq!(text, "  日本  a\n  x     b\\u{1b}\n");
    }

    #[test]
    fn the_widest_column_wraps_to_fit() {
        let text = rendered(Some(24), false, &[["key", "one two three four five six"]]);
        assert_eq!(text, "  key  one two three\n       four five six\n");
    }

    #[test]
    fn colour_does_not_shift_columns() {
        let text = rendered(None, true, &[["a", "b"], ["ccc", "d"]]);
        assert_eq!(text, "  \x1b[31ma\x1b[0m    b\n  \x1b[31mccc\x1b[0m  d\n");
    }
}
