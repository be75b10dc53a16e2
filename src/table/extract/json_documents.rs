//! Finds the JSON documents among other text, in one pass. What lies inside a broken document is
//! never taken for a whole one.

use serde::de::IgnoredAny;

/// Deeper JSON than this is no program's result, and walking it could overflow the stack.
const DEEPEST: usize = 128;

pub(super) enum FoundDocument<'t> {
    Whole(&'t str),
    Broken(Broken<'t>),
}

pub(super) struct Broken<'t> {
    pub text: &'t str,
    /// The position of the fault in the log.
    pub at: usize,
    pub cause: &'static str,
    /// It starts a line as a document with members does, or its own start is missing.
    pub is_surely_json: bool,
}

pub(super) struct Documents<'t> {
    log: &'t str,
    position: usize,
    /// What stood before the latest document on its line, less any earlier document.
    pub label: &'t str,
    /// Where the text starts that has not been searched for the end of a document.
    searched: usize,
}

impl<'t> Documents<'t> {
    pub fn new(log: &'t str) -> Documents<'t> {
        Documents { log, position: 0, label: "", searched: 0 }
    }

    /// A line before `end` that closes an object which nothing has opened.
    fn stray_end(&mut self, end: usize) -> Option<Broken<'t>> {
        let from = self.searched.max(self.position).min(end);
        self.searched = from;
        for line in self.log[from..end].split_inclusive('\n') {
            let at = self.searched;
            self.searched = at + line.len();
            if line.ends_with("}\n") && line.contains("\":") {
                let cause = "its start is missing";
                return Some(Broken { text: line, at, cause, is_surely_json: false });
            }
        }
        None
    }

    /// What starts at `start`, unless it is a bracket in ordinary text. Moves on past it.
    fn read(&mut self, start: usize, opens_line: bool) -> Option<FoundDocument<'t>> {
        let rest = &self.log[start..];
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
        if let Err(error) = values.next()? {
            return self.broken(start, opens_line, &error).map(FoundDocument::Broken);
        }
        let (text, after) = rest.split_at(values.byte_offset());
        self.position = start + text.len();
        let broken = |cause, is_surely_json| {
            Some(FoundDocument::Broken(Broken { text, at: start, cause, is_surely_json }))
        };
        let has_objects = has_members(text);
        let ends_line = after.trim_start_matches([' ', '\t']).starts_with('\n');
        // Not the `[1]` of a note such as `[1] starting`.
        let is_document = text.starts_with('{') || has_objects || opens_line && ends_line;
        if !is_document {
            self.position = start + text.find('{').unwrap_or(text.len());
            return None;
        }
        let is_member = self.label.ends_with("\":") && after.trim_start().starts_with([',', '}']);
        let is_last_item =
            !self.label.contains(['[', '{']) && after.trim_start().starts_with([']', '}']);
        if is_member || is_last_item {
            broken("its start is missing", has_objects)
        } else if text.len() > 2 * DEEPEST && extent(text).depth > DEEPEST {
            broken("it is nested too deeply", true)
        } else {
            Some(FoundDocument::Whole(text))
        }
    }

    fn broken(
        &mut self,
        start: usize,
        opens_line: bool,
        error: &serde_json::Error,
    ) -> Option<Broken<'t>> {
        let rest = &self.log[start..];
        let earlier_lines = rest.split_inclusive('\n').take(error.line().saturating_sub(1));
        let line: usize = earlier_lines.map(str::len).sum();
        let fault = rest.floor_char_boundary((line + error.column()).saturating_sub(1));
        if !is_like_json(rest) && !rest[1..fault.max(1)].contains('{') {
            self.position = start + fault.max(1);
            return None;
        }
        let length = extent(rest).length.max(fault);
        self.position = start + length;
        let is_cut_off = error.is_eof() || rest[fault..].starts_with('\n');
        let cause = if is_cut_off { "it is cut off" } else { "JSON does not allow this" };
        Some(Broken {
            text: &rest[..length],
            at: start + fault,
            cause,
            is_surely_json: opens_line && has_members(rest),
        })
    }
}

impl<'t> Iterator for Documents<'t> {
    type Item = FoundDocument<'t>;

    fn next(&mut self) -> Option<FoundDocument<'t>> {
        let mut label_start = self.position;
        let mut is_at_line_start = self.position == 0;
        loop {
            let from = self.position;
            let start = memchr::memchr2(b'{', b'[', &self.log.as_bytes()[from..]);
            if let Some(broken) = self.stray_end(start.map_or(self.log.len(), |at| from + at)) {
                self.label = "";
                return Some(FoundDocument::Broken(broken));
            }
            let start = from + start?;
            if let Some(end) = memchr::memrchr(b'\n', &self.log.as_bytes()[from..start]) {
                (label_start, is_at_line_start) = (from + end + 1, true);
            }
            let nearest = self.log.floor_char_boundary(start.saturating_sub(200));
            self.label = self.log[label_start.max(nearest)..start].trim();
            if let Some(found) = self.read(start, is_at_line_start && self.label.is_empty()) {
                return Some(found);
            }
        }
    }
}

/// Whether the text starts as an object with members does, or as a list of such.
fn has_members(text: &str) -> bool {
    let text = text.strip_prefix('[').unwrap_or(text).trim_start();
    text.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"'))
}

/// Also true of what Python and JavaScript print for their objects.
fn is_like_json(text: &str) -> bool {
    let text = text.strip_prefix('[').unwrap_or(text).trim_start();
    let Some(inside) = text.strip_prefix('{').map(str::trim_start) else { return false };
    let after_name = inside.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
    inside.is_empty() || inside.starts_with(['"', '\'']) || after_name.starts_with(':')
}

struct Extent {
    length: usize,
    depth: usize,
}

/// How far a document reaches that may be broken: to its closing bracket, or else to a line that
/// does not go on from the one before.
fn extent(text: &str) -> Extent {
    let (mut open, mut depth) = (0usize, 0);
    let (mut is_in_string, mut is_escaped, mut last_sign) = (false, false, b' ');
    for (position, byte) in text.bytes().enumerate() {
        match byte {
            b'\n' => {
                let next = &text[position + 1..];
                let is_due = b",[{:".contains(&last_sign) && next.starts_with(['{', '[']);
                if !is_due && !next.starts_with([' ', '\t', '"', ',', '}', ']', '\n']) {
                    return Extent { length: position, depth };
                }
                is_in_string = false;
            }
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = is_in_string,
            b'"' => is_in_string = !is_in_string,
            _ if is_in_string => {}
            b'{' | b'[' => {
                open += 1;
                depth = depth.max(open);
            }
            b'}' | b']' if open <= 1 => return Extent { length: position + 1, depth },
            b'}' | b']' => open -= 1,
            _ => {}
        }
        if !byte.is_ascii_whitespace() {
            last_sign = byte;
        }
    }
    Extent { length: text.len(), depth }
}
