//! A quick test that rules out most of the lines that a pattern cannot match.

use memchr::memmem::Finder;
use regex_syntax::hir::{Class, Hir, HirKind};

#[derive(Debug)]
pub struct Sieve {
    /// For a pattern that starts with `^`: the bytes that can be a line's first after white space.
    first_bytes: Option<[bool; 256]>,
    /// The longest text that every match has.
    literal: Option<Finder<'static>>,
}

impl Sieve {
    /// `tree` is the pattern's ASCII form, if it has one.
    pub fn new(tree: Option<&Hir>) -> Sieve {
        let Some(tree) = tree else { return Sieve { first_bytes: None, literal: None } };
        let mut first_bytes = [false; 256];
        let can_be_blank = add_first_bytes(tree, &mut first_bytes);
        let is_anchored =
            tree.properties().look_set_prefix().contains(regex_syntax::hir::Look::Start);
        let literal = Some(longest_literal(tree)).filter(|literal| !literal.is_empty());
        Sieve {
            first_bytes: (is_anchored && !can_be_blank).then_some(first_bytes),
            literal: literal.map(|literal| Finder::new(literal).into_owned()),
        }
    }

    /// A text in every match, if there is one that is long enough to be rare.
    pub fn needle(&self) -> Option<&Finder<'static>> {
        self.literal.as_ref().filter(|literal| literal.needle().trim_ascii().len() >= 3)
    }

    /// False only if the pattern cannot match this line, which must be ASCII.
    pub fn passes(&self, line: &str) -> bool {
        if let Some(first_bytes) = &self.first_bytes {
            let first = line.trim_ascii_start().bytes().next();
            if !first.is_some_and(|byte| first_bytes[usize::from(byte)]) {
                return false;
            }
        }
        self.literal.as_ref().is_none_or(|literal| literal.find(line.as_bytes()).is_some())
    }
}

/// Marks the bytes that can come first after white space, and says whether a match can have none.
fn add_first_bytes(tree: &Hir, first: &mut [bool; 256]) -> bool {
    match tree.kind() {
        HirKind::Empty | HirKind::Look(_) => true,
        HirKind::Literal(literal) => match literal.0.trim_ascii_start().first() {
            Some(byte) => {
                first[usize::from(*byte)] = true;
                false
            }
            None => true,
        },
        HirKind::Class(Class::Bytes(class)) => {
            let mut has_space = false;
            for byte in class.ranges().iter().flat_map(|range| range.start()..=range.end()) {
                first[usize::from(byte)] = true;
                has_space |= byte.is_ascii_whitespace();
            }
            has_space
        }
        HirKind::Class(Class::Unicode(_)) => {
            first.fill(true);
            true
        }
        HirKind::Repetition(repeated) => add_first_bytes(&repeated.sub, first) || repeated.min == 0,
        HirKind::Capture(group) => add_first_bytes(&group.sub, first),
        HirKind::Concat(parts) => parts.iter().all(|part| add_first_bytes(part, first)),
        HirKind::Alternation(choices) => {
            let blank = choices.iter().filter(|choice| add_first_bytes(choice, first));
            blank.count() > 0
        }
    }
}

fn longest_literal(tree: &Hir) -> &[u8] {
    match tree.kind() {
        HirKind::Literal(literal) => &literal.0,
        HirKind::Capture(group) => longest_literal(&group.sub),
        HirKind::Concat(parts) => parts
            .iter()
            .map(longest_literal)
            .max_by_key(|literal| literal.len())
            .unwrap_or_default(),
        _ => &[],
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use crate::error::Place;
    use crate::table::Pattern;

    fn pattern(source: &str) -> Pattern {
        Pattern::new(source, &Place::whole("test", source)).unwrap()
    }

    #[test]
    fn lines_of_another_kind_are_ruled_out() {
        assert!(!pattern(r"^\s*(?<size>\d+)\s+(?<v>\S+)").may_match("NCCL INFO 5", true));
        assert!(!pattern(r"(?<v>\S+) GB/s").may_match("took 5 ms", true));
    }

    const PIECES: [&str; 14] = [
        "^",
        "$",
        r"\s*",
        r"\d+",
        "a",
        " b",
        "(a|1)?",
        r"(?:\S+| )",
        ".",
        "|",
        "(?i)A",
        r"\b",
        "(ab)*",
        "[ 1]",
    ];

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn no_line_that_matches_is_ruled_out(
            pieces in prop::collection::vec(prop::sample::select(&PIECES[..]), 1..5),
            lines in prop::collection::vec("[ \t\x0bab1]{0,5}", 30),
        ) {
            for pattern in [pattern(&pieces.concat()), pattern(&format!("^{}", pieces.concat()))] {
                for line in lines.iter().filter(|line| pattern.is_match(line)) {
                    prop_assert!(pattern.may_match(line, true), "{} on {line:?}", pattern.source());
                }
            }
        }
    }
}
