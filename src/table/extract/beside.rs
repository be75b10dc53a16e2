//! What stands beside a captured number, and shows that the capture alone is not the figure.

use std::sync::LazyLock;

use regex::Regex;

use crate::table::{Pattern, units};

/// Signs that some locales put between thousands: apostrophes, and spaces that do not break.
const RARE_SEPARATORS: [&str; 5] = ["'", "\u{2019}", "\u{a0}", "\u{202f}", "\u{2009}"];

/// A captured number in its line.
pub struct Capture<'t> {
    pub before: &'t [u8],
    pub number: &'t [u8],
    pub after: &'t [u8],
}

fn digits(bytes: &[u8]) -> usize {
    bytes.iter().take_while(|byte| byte.is_ascii_digit()).count()
}

impl Capture<'_> {
    /// Whether it follows a digit.
    pub fn is_run_on(&self) -> bool {
        digits(self.number) > 0 && self.before.last().is_some_and(u8::is_ascii_digit)
    }

    /// As `234.5` out of `1,234.5`, or `5` out of `-5`.
    pub fn lacks_its_start(&self) -> bool {
        let leading = digits(self.number);
        let is_separator = |sign: &&str| {
            let rest = self.before.strip_suffix(sign.as_bytes());
            rest.and_then(<[u8]>::last).is_some_and(u8::is_ascii_digit)
        };
        leading > 0
            && match self.before {
                [.., b'0'..=b'9', b','] => leading == 3 || leading == self.number.len(),
                [.., b'0'..=b'9', b'.' | b'e'] | [.., b'0'..=b'9', b'e' | b'E', b'+' | b'-'] => {
                    true
                }
                [b'-'] | [.., b' ' | b'=' | b':', b'-'] => true,
                before => {
                    before.ends_with("\u{2212}".as_bytes())
                        || leading == 3 && RARE_SEPARATORS.iter().any(is_separator)
                }
            }
    }

    /// As `1` out of `1e+06`, or `12.3` out of `12.3k`.
    pub fn lacks_its_end(&self) -> bool {
        let is_whole = || digits(self.number) == self.number.len();
        let is_separator =
            |sign: &&str| self.after.strip_prefix(sign.as_bytes()).map(digits) == Some(3);
        self.number.last().is_some_and(u8::is_ascii_digit)
            && match self.after {
                [] | [b' ', ..] => false,
                [b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => true,
                [b'e' | b'E', b'0'..=b'9', ..] => true,
                [b'k' | b'K' | b'M' | b'G', rest @ ..] => {
                    !rest.first().is_some_and(u8::is_ascii_alphabetic)
                }
                [b'.', b'0'..=b'9', ..] => is_whole(),
                [b',', b'0'..=b'9', ..] => is_whole() && !self.before.ends_with(b","),
                _ => is_whole() && RARE_SEPARATORS.iter().any(is_separator),
            }
    }

    /// The word that follows it, unless that is the label of something else, and the gap before it.
    pub fn next_word(&self) -> Option<(&str, usize)> {
        let rest = self.after.trim_ascii_start();
        let is_part = |byte: &&u8| byte.is_ascii_alphabetic() || **byte == b'/' || !byte.is_ascii();
        let (word, end) = rest.split_at(rest.iter().take_while(is_part).count());
        // `min` is less often minutes than the least of something.
        if word.is_empty() || word == b"min" || matches!(end, [b':' | b'=' | b'_', ..]) {
            return None;
        }
        Some((str::from_utf8(word).ok()?, self.after.len() - rest.len()))
    }
}

/// Watches the unit that follows a number, where the pattern does not capture it.
pub struct UnitWatch {
    /// The metric's.
    stated: Option<String>,
    /// The first that the log had.
    first: Option<String>,
}

impl UnitWatch {
    pub fn new(stated: Option<String>) -> UnitWatch {
        UnitWatch { stated, first: None }
    }

    /// How `word` conflicts with the metric or with an earlier line, if it does. A pattern that
    /// spells it out overrules the metric, as for a program that prints MB and means MiB.
    pub fn conflict(&mut self, word: &str, pattern: &Pattern) -> Option<String> {
        if self.first.as_deref() == Some(word) || !units::is_known(word) {
            return None;
        }
        let differs = |other: &&String| units::factor(word, other).is_some_and(|by| by != 1.0);
        if let Some(first) = self.first.as_ref().filter(differs) {
            return Some(format!("an earlier line has {first}"));
        }
        self.first.get_or_insert_with(|| word.to_owned());
        let stated = self.stated.as_ref().filter(differs).filter(|_| !spells_out(pattern, word));
        stated.map(|stated| format!("the metric is in {stated}"))
    }
}

fn spells_out(pattern: &Pattern, unit: &str) -> bool {
    static SYNTAX: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\\[a-zA-Z]|<\w+>").expect("the pattern is valid"));
    let text = SYNTAX.replace_all(pattern.source(), " ").replace('\\', "");
    text.split(|c: char| !c.is_alphabetic() && c != '/').any(|word| word == unit)
}
