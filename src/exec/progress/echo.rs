//! Passes a step's output on to the user as it comes, for `--verbose`.

use std::sync::Mutex;

use super::notice::Notice;
use crate::exec::Engine;
use crate::{limits, secrets, text};

pub struct Echo<'a> {
    engine: &'a Engine<'a>,
    label: String,
    /// The start of a line whose end has not come yet.
    unfinished: Mutex<Vec<u8>>,
}

impl<'a> Echo<'a> {
    pub fn new(engine: &'a Engine, label: &str) -> Echo<'a> {
        Echo { engine, label: label.to_owned(), unfinished: Mutex::default() }
    }

    pub fn add(&self, output: &[u8]) {
        if !self.engine.resolver.options.verbose {
            return;
        }
        let mut unfinished = self.unfinished.lock().unwrap();
        unfinished.extend_from_slice(output);
        let mut end = memchr::memrchr2(b'\n', b'\r', &unfinished).map_or(0, |at| at + 1);
        if unfinished.len() - end > limits::LINE_BYTES {
            end = unfinished.len();
        }
        self.print(unfinished.drain(..end).as_slice());
    }

    /// Prints a last line that has no end.
    pub fn flush(&self) {
        self.print(&std::mem::take(&mut *self.unfinished.lock().unwrap()));
    }

    fn print(&self, output: &[u8]) {
        if output.is_empty() {
            return;
        }
        let mut lines = Vec::new();
        for line in secrets::mask(&String::from_utf8_lossy(output)).split(['\n', '\r']) {
            if !line.trim().is_empty() {
                lines.push(text::printable(&format!("{} | {line}", self.label)));
            }
        }
        if !lines.is_empty() {
            self.engine.observer.notice(Notice::Printed(lines.join("\n")));
        }
    }
}
