//! Finds out whether a pattern has captured only a part of a number.
//!
//! A line is searched for whole numerals of each form that programs print. A capture that starts or
//! ends inside one has left a part behind. That part does no harm if it is all zeros, as in
//! `0m2.5s`, or if another group has captured it.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};

use crate::table::{Decimal, units};

/// How far from a capture a numeral can reach.
const REACH: usize = 48;

/// How sure it is that the capture and its neighbour are one number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Certainty {
    Sure,
    /// The sign between them also separates fields, and does so if the pattern asks for it.
    UnlessSpelled,
    /// Only a space lies between them.
    Doubtful,
}

/// A place where a capture cuts a number in two.
#[derive(Debug)]
pub struct Cut {
    pub whole: Range<usize>,
    /// The position of the sign or digit that the capture stops short of.
    pub joint: usize,
    pub certainty: Certainty,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Plain,
    /// Commas that also stand around it make it a list of numbers.
    Commas,
    DecimalComma,
    Spaces,
    Radix,
    NoNumber,
}

struct Form {
    regex: Regex,
    certainty: Certainty,
    kind: Kind,
}

static FORMS: LazyLock<Vec<Form>> = LazyLock::new(|| {
    use Certainty::{Doubtful, Sure, UnlessSpelled};
    let forms = [
        // 1.234.567
        (r"\d+(?:\.\d+){2,}(?:,\d+)?", UnlessSpelled, Kind::Plain),
        // 1.5e+03, 1.5D+03, 1.5 x 10^3, 1.5, .5
        (r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?|[dDQ][-+])\d+|\d+\.\d*[dD]\d+", Sure, Kind::Plain),
        (
            r"\d+(?:\.\d+)? ?(?:[x*]|×|·) ?10(?:(?:\^|\*\*)[-+]?\d+|⁻|²|³|⁴|⁵|⁶|⁹)",
            Sure,
            Kind::Plain,
        ),
        (r"\d*\.\d+", Sure, Kind::Plain),
        // How Microsoft's C library prints what is no number: 1.#INF, 1.#QNAN
        (r"1\.#(?:INF|IND|[QS]NAN)", Sure, Kind::NoNumber),
        // 1m2.5s, 1h30m, 1m 02s
        (
            r"(?:\d+d)?\d+h\d+m(?:\d+(?:\.\d+)?s)?|\d+d\d+[hm]|\d+(?:d|h|m|min)\d+(?:\.\d+)?s|\d+s\d+ms",
            Sure,
            Kind::Plain,
        ),
        (
            r"(?:\d+ ?h(?:r|ours?)? )?[0-5]?\d ?m(?:in(?:utes?)?)? [0-5]?\d(?:\.\d+)? ?s(?:ec(?:ond)?s?)?\b|\d+ ?h(?:r|ours?)? [0-5]?\d ?m(?:in(?:utes?)?)?\b",
            UnlessSpelled,
            Kind::Plain,
        ),
        // 1 hour, 2 minutes and 3 seconds
        (
            r"(?:\d+ (?:day|hour|minute)s?(?:,| and|, and) )+\d+(?:\.\d+)? (?:hours?|minutes?|s(?:ec(?:ond)?s?)?)\b",
            UnlessSpelled,
            Kind::Plain,
        ),
        (r"\d+[mh][0-5]\d\b|\d+s \d{1,3}ms", UnlessSpelled, Kind::Plain),
        // 1:02.5, 2-01:30:00
        (r"\d+ days?, \d+:\d\d:\d\d(?:\.\d+)?", Sure, Kind::Plain),
        (r"\d+(?::[0-5]\d)?:0\d\.\d+", Sure, Kind::Plain),
        (r"(?:\d+-)?\d+(?::[0-5]\d){1,2}(?:\.\d+)?", UnlessSpelled, Kind::Plain),
        // 1,234.5, 12,34,567, 1.234,5, 1_234, 1'234, 1 234
        (r"[1-9]\d{0,2}(?:,\d{2,3})*,\d{3}(?:\.\d+)?", UnlessSpelled, Kind::Commas),
        (r"\d+(?:\.\d{3})*,\d+(?:[eE][-+]\d+)?", UnlessSpelled, Kind::DecimalComma),
        (
            r"\d{1,4}(?:(?:[_']|’|\xC2\xA0|\xE2\x80[\x89\xAF])\d{2,4})+(?:[.,]\d+)?",
            UnlessSpelled,
            Kind::Plain,
        ),
        (r"[1-9]\d{0,2}(?: \d{3})+(?:[.,]\d+)?", Doubtful, Kind::Spaces),
        (r"0[xX][0-9a-fA-F]+|0b[01]+|0o[0-7]+", Sure, Kind::Radix),
    ];
    let compile = |(source, certainty, kind)| {
        let regex = RegexBuilder::new(source).unicode(false).build().expect("the form is valid");
        Form { regex, certainty, kind }
    };
    forms.into_iter().map(compile).collect()
});

/// A captured number in its line.
pub struct Capture<'a> {
    pub line: &'a str,
    pub span: Range<usize>,
    /// What the whole pattern has matched.
    pub matched: Range<usize>,
    /// Whether any group that the table uses has captured this position.
    pub is_captured: &'a dyn Fn(usize) -> bool,
    pub decimal: Option<Decimal>,
    /// The unit of the metric that takes it.
    pub unit: Option<&'a str>,
}

impl Capture<'_> {
    /// Every place where it may cut a number, with a part of that number lost.
    pub fn cuts(&self) -> Vec<Cut> {
        let mut cuts = Vec::new();
        if self.stands_apart() || !self.number().iter().any(u8::is_ascii_digit) {
            return cuts;
        }
        let (before, after) = (self.before(), self.after());
        let runs_on_left = ends_in_digit(before) && starts_with_digit(self.number());
        let runs_on_right = ends_in_digit(self.number()) && starts_with_digit(after);
        if runs_on_left {
            cuts.extend(self.cut_at(self.span.start - 1, Certainty::Sure));
        } else {
            cuts.extend(self.lost_sign());
            cuts.extend(self.inside_numeral(self.span.start));
        }
        if runs_on_right {
            cuts.extend(self.cut_at(self.span.end, Certainty::UnlessSpelled));
        } else {
            cuts.extend(self.lost_multiplier());
            cuts.extend(self.inside_numeral(self.span.end));
        }
        cuts
    }

    fn before(&self) -> &[u8] {
        &self.line.as_bytes()[..self.span.start]
    }

    fn number(&self) -> &[u8] {
        &self.line.as_bytes()[self.span.clone()]
    }

    fn after(&self) -> &[u8] {
        &self.line.as_bytes()[self.span.end..]
    }

    /// The usual case, in which no form can reach past either end.
    fn stands_apart(&self) -> bool {
        let is_free_on_left = match self.before() {
            [] | [b' '] | [.., b'\t' | b'=' | b'(' | b'|'] => true,
            [.., b'0'..=b'9', b' '] => leading_digits(self.number()) != 3,
            [.., last, b' '] if b"dehmnrsx*,".contains(last) => {
                let before = self.before();
                !before[before.len().saturating_sub(16)..].iter().any(u8::is_ascii_digit)
            }
            [.., b' '] => true,
            _ => false,
        };
        let is_free_on_right = match self.after() {
            [] | [b' '] | [b'\t' | b')' | b'|', ..] => true,
            [b' ', rest @ ..] if starts_with_digit(rest) => leading_digits(rest) != 3,
            [b' ', next, ..] => next.is_ascii() && !b"bdhmtx*".contains(next),
            _ => false,
        };
        is_free_on_left && is_free_on_right
    }

    fn cut_at(&self, joint: usize, certainty: Certainty) -> Option<Cut> {
        let whole = self.span.start.min(joint)..self.span.end.max(joint + 1);
        if (self.is_captured)(joint) { None } else { Some(Cut { whole, joint, certainty }) }
    }

    /// As `5` out of `-5`, but not out of `node-5` or `1-5`.
    fn lost_sign(&self) -> Option<Cut> {
        let before = self.line.get(..self.span.start)?;
        let rest = before.strip_suffix(['-', '\u{2212}', '\u{2013}'])?;
        let is_dash = rest.ends_with(|c: char| c.is_alphanumeric() || "-_)]%".contains(c));
        let is_number = matches!(self.number(), [b'0'..=b'9' | b'.', ..]);
        if is_dash || !is_number || !self.number().iter().any(is_significant) {
            return None;
        }
        self.cut_at(rest.len(), Certainty::UnlessSpelled)
    }

    /// As `12.3` out of `12.3k`, unless the metric's unit starts with that letter.
    fn lost_multiplier(&self) -> Option<Cut> {
        let after = self.line.get(self.span.end..)?;
        let spaced = after.strip_prefix(' ').unwrap_or(after);
        let word = spaced.split(|c: char| !c.is_ascii_alphanumeric()).next()?;
        // After a space, a single letter may be anything. Bytes come in whole numbers.
        let is_near = spaced.len() == after.len() || word.len() > 2;
        let is_billions = word == "B" && self.number().contains(&b'.');
        let is_stated = self.unit.is_some_and(|unit| {
            unit.to_lowercase().starts_with(&word[..word.len().min(1)].to_lowercase())
        });
        if !ends_in_digit(self.number())
            || !is_near
            || !(units::is_multiplier(word) || is_billions)
            || is_stated
        {
            return None;
        }
        let cut = self.cut_at(self.line.len() - spaced.len(), Certainty::UnlessSpelled)?;
        Some(Cut { whole: self.span.start..cut.joint + word.len(), ..cut })
    }

    /// The first form of numeral that goes on across `edge`, one of the capture's ends.
    fn inside_numeral(&self, edge: usize) -> Option<Cut> {
        let bytes = self.line.as_bytes();
        let (from, to) = (edge.saturating_sub(REACH), bytes.len().min(edge + REACH));
        let is_start = edge == self.span.start;
        let beyond = if is_start { &bytes[from..edge] } else { &bytes[edge..to] };
        if !beyond.iter().any(|byte| byte.is_ascii_hexdigit() || *byte == b'.') {
            return None;
        }
        for form in FORMS.iter() {
            let mut found = form.regex.find_iter(&bytes[from..to]);
            let Some(found) = found.find(|it| from + it.start() < edge && edge < from + it.end())
            else {
                continue;
            };
            let whole = from + found.start()..from + found.end();
            let lost = if is_start { whole.start..edge } else { edge..whole.end };
            let Some(certainty) = self.certainty(form, &whole, &lost) else { continue };
            if self.matters(form.kind, &whole, &lost) {
                let is_sign = |at: &usize| bytes[*at] != b' ' || form.kind == Kind::Spaces;
                let mut signs = lost.filter(is_sign);
                let joint = if is_start { signs.next_back() } else { signs.next() };
                return Some(Cut { whole, joint: joint?, certainty });
            }
        }
        None
    }

    /// Nothing, if what stands around the numeral shows that it is none.
    fn certainty(
        &self,
        form: &Form,
        whole: &Range<usize>,
        lost: &Range<usize>,
    ) -> Option<Certainty> {
        let bytes = self.line.as_bytes();
        let (before, numeral, after) =
            (&bytes[..whole.start], &bytes[whole.clone()], &bytes[whole.end..]);
        let goes_on = matches!(after, [b'0'..=b'9', ..] | [b',' | b'.', b'0'..=b'9', ..]);
        let is_in_word =
            matches!(before, [.., last] if last.is_ascii_alphanumeric() || b"._".contains(last));
        let is_in_list = goes_on || matches!(before, [.., b'0'..=b'9', b',']);
        let is_possible = match form.kind {
            Kind::Commas => !is_in_list && !before.ends_with(b","),
            Kind::DecimalComma => {
                !is_in_list && !before.ends_with(b",") && self.decimal != Some(Decimal::Point)
            }
            Kind::Spaces => !is_in_list && !self.matched.contains(&lost.start),
            Kind::Plain | Kind::Radix => !starts_with_digit(after),
            Kind::NoNumber => true,
        };
        if !is_possible {
            None
        } else if is_in_word {
            // `run_1_234` and `gpu0:12.5` are names, but `rate1.5` still ends in one number.
            let is_decimal = form.certainty == Certainty::Sure && numeral.contains(&b'.');
            let is_name = numeral.contains(&b':') || numeral.starts_with(b".");
            (is_decimal && !is_name).then_some(Certainty::UnlessSpelled)
        } else if form.kind == Kind::Spaces && numeral.windows(2).any(|pair| pair == b" 0") {
            Some(Certainty::Sure)
        } else {
            Some(form.certainty)
        }
    }

    /// Whether the capture has another value for lack of the part that is lost.
    fn matters(&self, kind: Kind, whole: &Range<usize>, lost: &Range<usize>) -> bool {
        let bytes = self.line.as_bytes();
        if kind == Kind::NoNumber {
            return true;
        } else if kind == Kind::Radix {
            let digits = bytes[whole.start + 2..whole.end].iter().skip_while(|it| **it == b'0');
            let value: Vec<u8> = digits.copied().collect();
            return !value.is_empty() && (value.len() > 1 || value != self.number());
        }
        let mut left_behind = lost.clone().filter(|at| !(self.is_captured)(*at));
        let is_after = lost.start == self.span.end;
        let has_point = bytes[whole.start..lost.start].contains(&b'.');
        // Zeros count where they give the digits before them their size: `1,000` and `1:00`.
        let is_scaled = is_after
            && !has_point
            && !b".eEdDhms".contains(&bytes[lost.start])
            && self.number().iter().any(is_significant);
        if &bytes[lost.clone()] == b"." && !is_after {
            return !(self.is_captured)(lost.start);
        }
        // `5` out of `0.5` or `0e5` is wrong, though only a zero is lost.
        let is_fraction = !is_after && matches!(self.before(), [.., b'.' | b',' | b'e' | b'E']);
        left_behind.any(|at| {
            is_significant(&bytes[at]) || (is_scaled || is_fraction) && bytes[at].is_ascii_digit()
        })
    }
}

fn is_significant(byte: &u8) -> bool {
    (b'1'..=b'9').contains(byte)
}

fn leading_digits(bytes: &[u8]) -> usize {
    bytes.iter().take_while(|byte| byte.is_ascii_digit()).count()
}

fn starts_with_digit(bytes: &[u8]) -> bool {
    bytes.first().is_some_and(u8::is_ascii_digit)
}

fn ends_in_digit(bytes: &[u8]) -> bool {
    bytes.last().is_some_and(u8::is_ascii_digit)
}
