//! All that people and programs read: tables in each format, progress, verdicts and errors.

pub mod bisect;
pub mod compare;
pub mod export;
pub mod grid;
pub mod health;
pub mod history;
pub mod named;
mod overview;
mod pivot;
pub mod run;
pub mod runs;
pub mod spec;
mod tone;

mod json;
pub mod junit;
pub mod plan;
pub mod progress;
pub mod report;
pub mod tables;
pub mod verdict;

use std::io::{self, BufWriter, IsTerminal, Write};

use miette::{GraphicalReportHandler, GraphicalTheme};

use crate::error::{Context, Error, Problem, Result};
use crate::model::{Better, Metric};
use crate::secrets;
pub use tone::Tone;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Json,
    Markdown,
}

/// Writes to stdout. A reader that has gone, as `head` does, is no error.
pub fn to_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context(|| "cannot write to stdout".to_owned()),
    }
}

/// Writes a line to stderr, without secrets. If that fails, there is nowhere to say so.
pub fn say(text: impl AsRef<str>) {
    let _ = io::stderr().write_all(format!("{}\n", secrets::mask(text.as_ref())).as_bytes());
}

/// `higher is better`, if the metric says.
fn direction(metric: &Metric) -> Option<&'static str> {
    metric.better.map(|better| match better {
        Better::Higher => "higher is better",
        Better::Lower => "lower is better",
    })
}

pub fn warning(text: &str) -> String {
    format!("{} {}", Tone::Warn.on_stderr("warning:"), crate::text::printable(text))
}

pub fn show_error(error: &Error) {
    error.problems.iter().for_each(|problem| say(diagnostic(problem)));
}

pub fn diagnostic(problem: &Problem) -> String {
    let is_terminal = io::stderr().is_terminal();
    let theme = if console::colors_enabled_stderr() {
        GraphicalTheme::unicode()
    } else {
        GraphicalTheme::unicode_nocolor()
    };
    let width = console::Term::stderr()
        .size_checked()
        .map_or(100, |(_, columns)| usize::from(columns).max(20));
    let handler = GraphicalReportHandler::new_themed(theme)
        .with_width(width)
        .with_wrap_lines(is_terminal)
        .with_break_words(false);
    let mut problem = problem.clone();
    let masked = secrets::mask(&problem.message);
    problem.message = masked.lines().map(crate::text::printable).collect::<Vec<_>>().join("\n");
    // An excerpt of an enormous line would help nobody, and miette cannot lay it out.
    if let Some(place) = problem.place.take_if(|place| {
        let text = place.source.inner().as_bytes();
        let near = &text[place.range.start.saturating_sub(3000).min(text.len())
            ..text.len().min(place.range.end + 3000)];
        near.len() > 20_000 || near.split(|byte| *byte == b'\n').any(|line| line.len() > 2000)
    }) {
        problem.message += &format!(" ({})", place.location());
    }
    let mut text = String::new();
    if handler.render_report(&mut text, &problem).is_err() {
        return problem.message;
    }
    text.trim_end().to_owned()
}
