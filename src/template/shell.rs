//! Puts values into a shell script so that they stay text.
//!
//! A small lexer follows bash's quoting through the recipe's own text, and each value is written in
//! the way that suits the place where it stands.

use std::borrow::Cow;

use itertools::Itertools;

use super::Piece;
use super::functions::Raw;
use crate::error::{Error, Result};

#[rustfmt::skip]
const KEYWORDS: [&str; 17] = [
    "case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for", "function", "if", "in",
    "select", "then", "time", "until", "while",
];

/// Builtins that have no program of their name, or one that behaves differently.
#[rustfmt::skip]
const BUILTINS: [&str; 35] = [
    ".", ":", "alias", "bg", "builtin", "cd", "command", "declare", "eval", "exec", "exit", "export",
    "fg", "getopts", "hash", "jobs", "kill", "let", "local", "popd", "pushd", "pwd", "read",
    "readonly", "return", "set", "shift", "shopt", "source", "trap", "type", "ulimit", "umask",
    "unset", "wait",
];

fn is_ordinary(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_-./:+@%=,".contains(c)
}

fn is_name(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn is_assignment(word: &str) -> bool {
    word.split_once('=').is_some_and(|(name, _)| is_name(name.trim_end_matches('+')))
}

fn single_quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// `text` as one word of a command line, in quotes only where it needs them.
pub fn quote(text: &str) -> Cow<'_, str> {
    let is_plain = !text.is_empty() && text.chars().all(is_ordinary);
    if is_plain { text.into() } else { single_quoted(text).into() }
}

/// A command line that a shell reads as `words`.
pub fn join<S: AsRef<str>>(words: impl IntoIterator<Item = S>) -> String {
    words.into_iter().map(|word| quote(word.as_ref()).into_owned()).join(" ")
}

/// The words of a script that is one plain command, and so needs no shell.
pub fn plain_words(script: &str) -> Option<Vec<String>> {
    let script = script.trim_matches([' ', '\t', '\n']);
    let mut quote = None;
    for c in script.chars() {
        match (quote, c) {
            (None, '\'' | '"') => quote = Some(c),
            (None, c) if is_ordinary(c) || c == ' ' => {}
            (None, _) | (Some('"'), '$' | '`' | '\\') => return None,
            (Some(open), c) if open == c => quote = None,
            (Some(_), _) => {}
        }
    }
    let words = shlex::split(script)?;
    let first = words.first()?.as_str();
    let needs_shell =
        is_assignment(first) || KEYWORDS.contains(&first) || BUILTINS.contains(&first);
    (!needs_shell).then_some(words)
}

pub(super) fn assemble(pieces: &[Piece]) -> Result<String> {
    let mut script = Script::default();
    for (index, piece) in pieces.iter().enumerate() {
        match piece {
            Piece::Text(text) => script.push_code(text),
            Piece::Value(value, place) => match value.downcast_object_ref::<Raw>() {
                Some(raw) => script.push_code(&raw.0),
                None => {
                    let next = match pieces.get(index + 1) {
                        Some(Piece::Text(text)) => text,
                        _ => "",
                    };
                    super::words(value)
                        .and_then(|words| script.push_value(&words, next))
                        .map_err(|error| error.at(place))?;
                }
            },
        }
    }
    Ok(script.text)
}

#[derive(Clone, Copy, PartialEq)]
enum Quoting {
    /// Unquoted, inside `( )` or `$( )`.
    Group,
    Single,
    Double,
    /// `$'...'`
    Escapes,
    Comment,
    Backticks,
    /// `$(( ))`, `(( ))` or `$[ ]`: one entry for each bracket that is open.
    Arithmetic,
    /// `${ }`
    Expansion,
    HereDocument,
    /// After syntax that this lexer cannot follow.
    Unknown,
}

#[derive(Default)]
struct Script {
    text: String,
    /// Empty when unquoted at the top level.
    contexts: Vec<Quoting>,
    /// The last character was a backslash that acts on the next.
    escaped: bool,
    /// The last character was a `$` that acts on the next.
    dollar: bool,
    /// Inside `[[ ]]`, where bash evaluates even quoted subscripts.
    in_test: bool,
    /// Where the unquoted word that is being read starts.
    word_start: usize,
    /// Where each `<<` on this line ends.
    announced: Vec<usize>,
    /// The lines that will end the open here-documents.
    delimiters: Vec<String>,
}

impl Script {
    fn push_code(&mut self, code: &str) {
        for c in code.chars() {
            self.read(c);
            self.text.push(c);
        }
    }

    fn read(&mut self, c: char) {
        use Quoting::*;
        let dollar = std::mem::take(&mut self.dollar);
        if std::mem::take(&mut self.escaped) {
            return;
        }
        let context = self.contexts.last().copied().unwrap_or(Group);
        match (context, c) {
            (HereDocument, '\n') => self.end_document_line(),
            (Comment, '\n') => {
                self.contexts.pop();
                self.end_word(c);
            }
            (Single | Escapes, '\'') | (Double, '"') | (Backticks, '`') | (Expansion, '}') => {
                self.contexts.pop();
            }
            (Arithmetic, ')' | ']') => drop(self.contexts.pop()),
            (Single | Comment | HereDocument | Unknown, _) => {}
            (_, '\\') => self.escaped = true,
            (Escapes | Backticks, _) => {}
            (_, '$') => self.dollar = !dollar,
            (_, '`') => self.contexts.push(Backticks),
            (_, '{') if dollar => self.contexts.push(Expansion),
            (_, '[') if dollar => self.contexts.push(Arithmetic),
            (Arithmetic, '(' | '[') => self.contexts.push(Arithmetic),
            (Group, '(') if self.text.ends_with('(') && self.word_start == self.text.len() => {
                self.contexts.pop();
                self.contexts.extend([Arithmetic, Arithmetic]);
            }
            (_, '(') if dollar || context == Group => {
                self.contexts.push(Group);
                self.word_start = self.text.len() + 1;
            }
            (Double, _) => {}
            (_, '"') => self.contexts.push(Double),
            // Whether this is a quote depends on the expansion's operator.
            (Expansion, '\'') if self.contexts.contains(&Double) => self.contexts.push(Unknown),
            (_, '\'') => self.contexts.push(if dollar { Escapes } else { Single }),
            (Group, '#') if self.word_start == self.text.len() => self.contexts.push(Comment),
            (Group, ' ' | '\t' | '\n' | ';' | '&' | '|' | '<' | '>' | ')') => self.end_word(c),
            _ => {}
        }
    }

    fn end_word(&mut self, c: char) {
        match &self.text[self.word_start..] {
            "[[" => self.in_test = true,
            "]]" => self.in_test = false,
            // The `)` of a pattern would seem to close the group.
            "case" if self.contexts.iter().any(|context| *context != Quoting::Group) => {
                return self.contexts.push(Quoting::Unknown);
            }
            _ => {}
        }
        let follows_break = self.word_start == self.text.len();
        self.word_start = self.text.len() + 1;
        match c {
            // What follows `$(...)` continues its word, so a `#` there opens no comment.
            ')' if self.contexts.pop().is_some() => self.word_start -= 1,
            '<' if self.text.ends_with("<<") && follows_break => drop(self.announced.pop()),
            '<' if self.text.ends_with('<') && follows_break => {
                self.announced.push(self.word_start)
            }
            '\n' if !self.announced.is_empty() => {
                for start in std::mem::take(&mut self.announced) {
                    let rest = self.text[start..].trim_start_matches('-');
                    let word = shlex::Shlex::new(rest).next().unwrap_or_default();
                    let word =
                        word.split([';', '|', '&', '<', '>', ')']).next().unwrap_or_default();
                    self.delimiters.push(word.to_owned());
                }
                self.contexts.push(Quoting::HereDocument);
            }
            _ => {}
        }
    }

    fn end_document_line(&mut self) {
        let line = self.text.rsplit('\n').next().unwrap_or_default();
        if self.delimiters.first().is_some_and(|end| end == line.trim_start_matches('\t')) {
            self.delimiters.remove(0);
        }
        if self.delimiters.is_empty() {
            self.contexts.pop();
            self.word_start = self.text.len() + 1;
        }
    }

    /// Adds a value, which the text `next` will follow.
    fn push_value(&mut self, words: &[String], next: &str) -> Result<()> {
        let joined = words.join(" ");
        if joined.contains('\0') {
            return Err(Error::usage("a command cannot hold a NUL character"));
        }
        if let Some(place) = self.hazard(&joined) {
            let is_harmless = |c| is_ordinary(c) || c == ' ' && place == "in a here-document";
            if joined.chars().all(is_harmless) && !self.delimiters.contains(&joined) {
                self.push_code(&joined);
                return Ok(());
            }
            let shown = crate::text::shorten(&joined, 60);
            return Err(Error::usage(format!("the value `{shown}` cannot be quoted safely {place}")).help(
                "pass it through `env`, `stdin` or `write`, or mark it `| raw` if it is meant as code",
            ));
        }
        // Without a quote between them, the value would lengthen the name in `$name`.
        let after_name = self.text.rsplit_once('$').is_some_and(|(_, rest)| is_name(rest));
        let written = match self.contexts.last() {
            Some(Quoting::Single) => joined.replace('\'', r"'\''"),
            Some(Quoting::Escapes) => joined.replace('\\', r"\\").replace('\'', r"\'"),
            Some(Quoting::Comment) => joined.replace('\n', " "),
            Some(Quoting::Double) if joined.chars().all(is_ordinary) && !after_name => joined,
            Some(Quoting::Double) => format!("\"{}\"", single_quoted(&joined)),
            _ => {
                let so_far = &self.text[self.word_start..];
                let needs_quotes = |word: &str| {
                    after_name
                        // A number that touches a redirection would be its file descriptor.
                        || next.starts_with(['<', '>'])
                        || KEYWORDS.contains(&word)
                        || is_name(so_far) && is_assignment(word) && self.starts_command()
                        || so_far.contains('{') && (word.contains(',') || word.contains(".."))
                        || self.in_test && word.starts_with(['-', '='])
                };
                let write = |word: &String| {
                    if needs_quotes(word) { single_quoted(word) } else { quote(word).into_owned() }
                };
                words.iter().map(write).join(" ")
            }
        };
        self.text.push_str(&written);
        Ok(())
    }

    /// Whether the word being read may be a command's first. In doubt, it is.
    fn starts_command(&self) -> bool {
        let before = self.text[..self.word_start].trim_end_matches([' ', '\t']);
        let last = before.rsplit([' ', '\t']).next().unwrap_or_default();
        let is_argument = !last.is_empty() && last.chars().all(is_ordinary);
        !is_argument || is_assignment(last) || KEYWORDS.contains(&last)
    }

    /// Says where `value` would stand, if no quoting can protect it there.
    fn hazard(&self, value: &str) -> Option<&'static str> {
        let enclosing = self.contexts.iter().rev().find_map(|context| match context {
            Quoting::Backticks => Some("between backticks"),
            Quoting::Arithmetic => Some("in shell arithmetic"),
            Quoting::Expansion => Some("inside `${ }`"),
            Quoting::HereDocument => Some("in a here-document"),
            Quoting::Unknown => Some("after this shell syntax"),
            _ => None,
        });
        let in_subscript = self.text[self.word_start.min(self.text.len())..]
            .split_once('[')
            .is_some_and(|(name, rest)| !name.is_empty() && is_name(name) && !rest.contains(']'));
        enclosing
            .or((self.escaped || self.dollar).then_some("straight after `\\` or `$`"))
            .or((self.in_test && value.contains('[')).then_some("inside `[[ ]]`"))
            .or(in_subscript.then_some("in an array subscript"))
    }
}
