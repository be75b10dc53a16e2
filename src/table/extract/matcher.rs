//! Matches one pattern against lines, and gives its groups as fields.

use std::ops::Range;

use regex::bytes::{CaptureLocations, Regex};

use super::Field;
use super::lines::Line;
use super::numeral::{Capture, Certainty, Cut};
use super::rows::{Builder, Slot};
use super::unit_watch::unit_beside;
use crate::error::{Error, Result};
use crate::table::{Decimal, Pattern};

/// A pattern, with the places of its latest match.
pub(super) struct Matcher {
    pub pattern: Pattern,
    /// The ASCII and the Unicode form. A copy of a regex has its scratch space to itself.
    forms: [Option<(Regex, CaptureLocations)>; 2],
    latest: usize,
    groups: Vec<Group>,
    decimal: Option<Decimal>,
    /// For the first capture that may be a part of a number, or may be all of one.
    pub doubt: Option<String>,
}

struct Group {
    index: usize,
    slot: Slot,
    is_key: bool,
    /// Present if a metric reads the group.
    measured: Option<Measured>,
}

struct Measured {
    /// Takes the word that stands beside the number.
    word_slot: Slot,
    unit: Option<String>,
    /// The signs that the pattern has been seen to ask for, each with whether it follows the group.
    spelled: Vec<(u8, bool)>,
}

impl Matcher {
    pub fn new(pattern: &Pattern, builder: &Builder) -> Matcher {
        let mut groups = Vec::new();
        for (index, name) in pattern.regex(true).capture_names().enumerate() {
            let Some(slot) = name.and_then(|name| builder.slot(name)) else { continue };
            let measured = builder.word_slot(slot).map(|word_slot| Measured {
                word_slot,
                unit: builder.stated_unit(slot).map(String::from),
                spelled: Vec::new(),
            });
            groups.push(Group { index, slot, is_key: builder.is_key(slot), measured });
        }
        Matcher {
            pattern: pattern.clone(),
            forms: [None, None],
            latest: 0,
            groups,
            decimal: builder.extractor.decimal,
            doubt: None,
        }
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.groups.iter().map(|group| group.slot)
    }

    /// The text that matches: the line, or else what follows its prefix.
    pub fn find<'t>(&mut self, line: &Line<'t>) -> Result<Option<&'t str>> {
        self.latest = usize::from(!line.is_ascii);
        let Some(body) = line.body else {
            return Ok(self.search(line.text, 0).then_some(line.text));
        };
        if !self.search(line.text, 0) {
            return Ok(self.search(body, 0).then_some(body));
        }
        if line.log.is_saved {
            let with_prefix: Vec<_> = self.texts(line.text).collect();
            if self.search(body, 0) && !self.texts(body).eq(with_prefix) {
                let message =
                    "the pattern matches this line differently with and without its prefix";
                return Err(Error::failed(format!("{message}\n  {}", line.quoted())).help(
                    "set `prefix` to a pattern for what to cut off, or to '' if the program prints it",
                ));
            }
            self.search(line.text, 0);
        }
        Ok(Some(line.text))
    }

    /// Moves on to the next match in the same text, if there is one.
    pub fn find_next(&mut self, text: &str) -> bool {
        let matched = self.matched();
        !matched.is_empty() && matched.end < text.len() && self.search(text, matched.end)
    }

    fn search(&mut self, text: &str, start: usize) -> bool {
        let (regex, places) = self.forms[self.latest].get_or_insert_with(|| {
            let regex = self.pattern.regex(self.latest == 0);
            (regex.clone(), regex.capture_locations())
        });
        let text = text.as_bytes();
        // Most lines fail sooner without captures, but few of those that have passed a needle fail.
        let is_likely = self.pattern.is_anchored() && self.pattern.needle().is_some();
        (is_likely || regex.is_match_at(text, start))
            && regex.captures_read_at(places, text, start).is_some()
    }

    pub fn matched(&self) -> Range<usize> {
        self.span(0).unwrap_or_default()
    }

    fn span(&self, index: usize) -> Option<Range<usize>> {
        let (start, end) = self.forms[self.latest].as_ref()?.1.get(index)?;
        Some(start..end)
    }

    fn text_of<'t>(&self, group: &Group, text: &'t str) -> Option<&'t str> {
        Some(text.get(self.span(group.index)?)?.trim_ascii())
    }

    /// What each of the groups in `slots` has captured.
    pub fn texts<'t>(&self, text: &'t str) -> impl Iterator<Item = Option<&'t str>> {
        self.groups.iter().map(move |group| self.text_of(group, text))
    }

    /// What the groups that are keys have captured.
    pub fn keys(&self, text: &str) -> Vec<String> {
        let keys = self.groups.iter().filter(|group| group.is_key);
        keys.map(|group| self.text_of(group, text).unwrap_or_default().to_owned()).collect()
    }

    /// Gives each field of the latest match to `put`.
    pub fn fields<'t>(
        &mut self,
        line: &Line,
        text: &'t str,
        put: &mut impl FnMut(Slot, Field<'t>),
    ) {
        for position in 0..self.groups.len() {
            let group = &self.groups[position];
            let slot = group.slot;
            let Some(captured) = self.text_of(group, text) else {
                put(slot, Field::missing());
                continue;
            };
            let Some(measured) = &group.measured else {
                put(slot, Field::Text(captured.into()));
                continue;
            };
            let start = captured.as_ptr().addr() - text.as_ptr().addr();
            let span = start..start + captured.len();
            let word = unit_beside(text, &span, &|at| self.is_captured(at));
            put(measured.word_slot, Field::Text(word.into()));
            match self.check_number(position, line, text, span) {
                Ok(()) => put(slot, Field::Text(captured.into())),
                Err(error) => put(slot, Field::Refused(Box::new(error))),
            }
        }
    }

    fn is_captured(&self, position: usize) -> bool {
        let mut spans = self.groups.iter().filter_map(|group| self.span(group.index));
        spans.any(|span| span.contains(&position))
    }

    /// Refuses a capture that is only part of a number.
    fn check_number(
        &mut self,
        group: usize,
        line: &Line,
        text: &str,
        span: Range<usize>,
    ) -> Result<()> {
        let measured = self.groups[group].measured.as_ref();
        let capture = Capture {
            line: text,
            span: span.clone(),
            matched: self.matched(),
            is_captured: &|at| self.is_captured(at),
            decimal: self.decimal,
            unit: measured.and_then(|measured| measured.unit.as_deref()),
        };
        for cut in capture.cuts() {
            if cut.certainty == Certainty::UnlessSpelled && self.spells(group, text, &cut, &span) {
                continue;
            }
            let whole = String::from_utf8_lossy(&text.as_bytes()[cut.whole]);
            let taken = &text[span.clone()];
            if cut.certainty == Certainty::Doubtful {
                self.doubt.get_or_insert_with(|| {
                    format!(
                        "the pattern took `{taken}`, but `{whole}` may be one number; \
                         if it is several, let the pattern match them all: {}",
                        line.quoted()
                    )
                });
                continue;
            }
            let message =
                format!("the pattern took `{taken}`, which is only part of a number, `{whole}`");
            let help = match cut.certainty {
                Certainty::Sure => "capture all of it, as with \\S+",
                _ => "capture all of it, as with \\S+, or also match the separator next to it",
            };
            return Err(Error::failed(message).help(help).at(self.pattern.place()));
        }
        Ok(())
    }

    /// Whether the pattern asks for the sign at a cut, and so takes it for a separator. It does if
    /// it would match otherwise with another sign in that place.
    fn spells(&mut self, group: usize, text: &str, cut: &Cut, span: &Range<usize>) -> bool {
        let sign = (text.as_bytes()[cut.joint], cut.joint >= span.end);
        let (index, matched) = (self.groups[group].index, self.matched());
        let captured = self.span(index);
        let Some(measured) = &mut self.groups[group].measured else { return false };
        if !matched.contains(&cut.joint) {
            return false;
        } else if measured.spelled.contains(&sign) {
            return true;
        }
        let start = text.floor_char_boundary(cut.joint);
        let end = text.ceil_char_boundary(cut.joint + 1);
        let mut changed = text.as_bytes().to_vec();
        changed[start..end].fill(match sign.0 {
            b'a'..=b'z' => b'q',
            b'A'..=b'Z' | b'0'..=b'9' | b'_' => b'Q',
            _ => 1,
        });
        let found = self.pattern.regex(self.latest == 0).captures_at(&changed, matched.start);
        let is_spelled = found.is_none_or(|found| {
            found.get_match().range() != matched
                || found.get(index).map(|it| it.range()) != captured
        });
        if is_spelled {
            measured.spelled.push(sign);
        }
        is_spelled
    }
}
