//! Splits a line into numbers, their units, words and signs.

use std::sync::LazyLock;

use regex::Regex;

use super::names::is_unit;
use crate::table::number::{self, Number};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TokenKind {
    Number,
    Unit,
    Word,
    Sign,
}

#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub kind: TokenKind,
    pub text: &'a str,
    pub start: usize,
    /// The bytes of white space before it.
    pub gap: usize,
}

impl Token<'_> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }
}

/// Digits with all that joins them, a word, or a sign. What is joined may be no number: a time of
/// day, a version or a shape.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let digits = r"(?:\B-)?\d+(?:(?:[.,:-]|[eE][-+]|[a-zA-Z]+)\d+)*";
    Regex::new(&format!(r"{digits}|[\p{{L}}_]\w*(?:[./#-]\w+)*|\S")).expect("the pattern is valid")
});

/// `Sequential read` or `MSET (10 keys)` is one word, so that labels of any length line up.
static LABEL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^\s*(\p{L}[\w-]*(?: \p{L}[\w-]*)*(?: \([^()]* [^()]*\))?)(?::|\s\s)")
        .expect("the pattern is valid")
});

pub fn split(line: &str) -> Vec<Token<'_>> {
    let label = LABEL.captures(line).and_then(|found| found.get(1));
    let mut tokens = Vec::<Token>::new();
    let mut next = label.or_else(|| TOKEN.find(line));
    while let Some(found) = next {
        let (text, start, last) = (found.as_str(), found.start(), tokens.last());
        let gap = start - last.map_or(0, Token::end);
        let can_be_unit = last.is_some_and(|last| last.kind == TokenKind::Number)
            && !line[found.end()..].starts_with([':', '=']);
        let kind = match text {
            "%" if can_be_unit => TokenKind::Unit,
            _ if !text.contains(char::is_alphanumeric) => TokenKind::Sign,
            _ if number::read(text, None) != Number::Text => TokenKind::Number,
            _ if can_be_unit && (gap == 0 || is_unit(text)) => TokenKind::Unit,
            _ => TokenKind::Word,
        };
        tokens.push(Token { kind, text, start, gap });
        next = TOKEN.find_at(line, found.end());
    }
    tokens
}
