//! The lines that indicatif keeps up to date in a terminal: one for each running task.

use std::fmt::Write;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use console::{Term, measure_text_width, truncate_str};
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressState, ProgressStyle};

use crate::{secrets, text};

/// Redrawing is work beside a measurement, so it is rare.
const TICK: Duration = Duration::from_secs(1);
const TASK_LINE: &str = "{spinner:.cyan} {prefix} ({elapsed})  {latest:.dim}";
/// The columns of a task's line besides its title and its latest output.
const FRAME_COLUMNS: usize = 11;
/// It ends with the cursor at the left edge. At the right edge the echo of a key, such as `^C`,
/// would start a new line, and an old frame would stay on the screen.
const LAST_LINE: &str = "{wide_msg}\x1b[1G";

pub struct Live {
    lines: MultiProgress,
    /// Counts the tasks for which there is no room.
    last_line: ProgressBar,
    task_style: ProgressStyle,
}

/// A task's line, until it is dropped.
pub struct Spinner {
    /// Only the next tick draws it, so that a slow terminal cannot hold up a step's output.
    latest: Arc<Mutex<String>>,
    bar: ProgressBar,
    lines: MultiProgress,
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is valid")
}

impl Live {
    /// None unless stderr is a terminal that can move its cursor.
    pub fn open() -> Option<Live> {
        let terminal = Term::buffered_stderr();
        if !terminal.is_term() || std::env::var_os("TERM").is_some_and(|name| name == "dumb") {
            return None;
        }
        let target = ProgressDrawTarget::term_like(Box::new(terminal));
        let lines = MultiProgress::with_draw_target(target);
        let last_line = lines.add(ProgressBar::hidden().with_style(style(LAST_LINE)));
        last_line.tick();
        Some(Live { lines, last_line, task_style: style(TASK_LINE).tick_chars("◐◓◑◒ ") })
    }

    /// How many tasks can have a line.
    pub fn room(&self) -> usize {
        let (rows, _) = Term::stderr().size();
        usize::from(rows / 2).max(1)
    }

    pub fn print(&self, text: &str) {
        let _ = self.lines.println(secrets::mask(text));
    }

    pub fn set_hidden(&self, tasks: usize) {
        let message = if tasks == 0 { String::new() } else { format!("  and {tasks} more") };
        if self.last_line.message() != message {
            self.last_line.set_message(message);
        }
    }

    pub fn add(&self, title: &str, elapsed: Duration, latest: &str) -> Spinner {
        let (_, columns) = Term::stderr().size();
        let columns = usize::from(columns).saturating_sub(FRAME_COLUMNS);
        let title = text::printable(&secrets::mask(title));
        let title = truncate_str(&title, columns, "…").into_owned();
        let columns_left = columns.saturating_sub(measure_text_width(&title));

        let latest = Arc::new(Mutex::new(latest.to_owned()));
        let shared = latest.clone();
        let write_latest = move |_: &ProgressState, out: &mut dyn Write| {
            let line = secrets::mask(shared.lock().unwrap().trim());
            let _ = out.write_str(&truncate_str(&line, columns_left, "…"));
        };
        let bar = ProgressBar::hidden()
            .with_style(self.task_style.clone().with_key("latest", write_latest))
            .with_prefix(title)
            .with_elapsed(elapsed);
        let bar = self.lines.insert_before(&self.last_line, bar);
        bar.tick();
        if crate::process::thread::can_start() {
            bar.enable_steady_tick(TICK);
        }
        Spinner { latest, bar, lines: self.lines.clone() }
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.last_line.finish_and_clear();
    }
}

impl Spinner {
    pub fn set_latest(&self, line: &str) {
        line.clone_into(&mut self.latest.lock().unwrap());
    }
}

impl Drop for Spinner {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
        self.lines.remove(&self.bar);
    }
}
