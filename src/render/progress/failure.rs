//! How a failed step is told.

use console::style;

use crate::exec::Failure;
use crate::render::Tone;
use crate::{files, process, text};

const TAIL_LINES: usize = 12;

/// The cause, the command, and the end and path of each log. If the step has failed in this way before,
/// only the cause's first line and the paths.
pub fn describe(failure: &Failure, is_new: bool) -> String {
    let mut lines = vec![headline(failure)];
    if !is_new {
        return [lines, logs(failure, 0)].concat().join("\n");
    }
    for line in failure.error.to_string().lines().skip(1) {
        lines.push(format!("  {}", text::printable(line)));
    }
    let command = text::shorten(failure.command.as_deref().unwrap_or_default(), 2000);
    for (index, line) in command.lines().enumerate() {
        let margin = if index == 0 { "command:" } else { "        " };
        lines.push(format!("  {margin} {}", text::printable(line)));
    }
    lines.extend(logs(failure, TAIL_LINES));
    lines.join("\n")
}

pub fn in_one_line(failure: &Failure) -> String {
    let columns = console::Term::stderr().size().1;
    console::truncate_str(&headline(failure), usize::from(columns).saturating_sub(3), "…")
        .into_owned()
}

fn headline(failure: &Failure) -> String {
    let cause = failure.error.to_string();
    let cause = text::printable(cause.lines().next().unwrap_or_default());
    let label = text::printable(&failure.label.to_string());
    format!("{label}: {} {cause}", Tone::Bad.on_stderr("failed:"))
}

/// The path of each log that has any text, and its last `count` lines.
fn logs(failure: &Failure, count: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for path in &failure.logs {
        let tail = process::tail(path, count.max(1));
        if !tail.is_empty() {
            lines.push(format!("  log: {}", files::shown(path)));
        }
        for line in tail.iter().take(count) {
            lines.push(format!("  {} {line}", style("│").for_stderr().dim()));
        }
    }
    if let Some(path) = failure.logs.first().filter(|_| lines.is_empty()) {
        lines.push(format!("  log: {} (empty)", files::shown(path)));
    }
    lines
}
